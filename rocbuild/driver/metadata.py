"""The engine's own wheel metadata, restated as the `[project]` table that scikit-build-core takes."""

import email.utils
import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.metadata import RawMetadata
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rocbuild.wheels.distribution import Distribution

_EXTRA = re.compile(r'(?:;| and) extra == "([^"]+)"$')
_SCRIPT_TABLES = {"console_scripts": "scripts", "gui_scripts": "gui-scripts"}


def project_table(dist_info: Path, version: str, pinned: Sequence[str]) -> dict[str, Any]:
    """`pinned` requirements take the place of whatever the engine asks of the same packages."""
    own = Distribution.in_folder(dist_info)
    metadata = own.core
    readme = {
        "text": metadata.get("description"),
        "content-type": metadata.get("description_content_type", "text/plain"),
    }
    home = {"Homepage": metadata["home_page"]} if "home_page" in metadata else {}
    table = {
        "name": metadata["name"],
        "version": version,
        "description": metadata.get("summary"),
        "readme": readme["text"] and readme,
        "requires-python": metadata.get("requires_python"),
        "license": metadata.get("license_expression")
        or (metadata.get("license") and {"text": metadata["license"]}),
        "license-files": [] if "license" in metadata else _license_files(dist_info / "licenses"),
        "authors": _people(metadata.get("author"), metadata.get("author_email")),
        "maintainers": _people(metadata.get("maintainer"), metadata.get("maintainer_email")),
        "keywords": metadata.get("keywords"),
        "classifiers": metadata.get("classifiers"),
        "urls": home | metadata.get("project_urls", {}),
        **_requirements(metadata, pinned),
        **_entry_points(own.entry_points),
    }
    return {key: value for key, value in table.items() if value}


def _license_files(folder: Path) -> list[str]:
    return sorted(glob.escape(str(path.relative_to(folder))) for path in folder.rglob("*") if path.is_file())


def _requirements(metadata: RawMetadata, pinned: Sequence[str]) -> dict[str, Any]:
    replaced = {canonicalize_name(Requirement(text).name) for text in pinned}
    always: list[str] = []
    extras: dict[str, list[str]] = {name: [] for name in metadata.get("provides_extra", ())}
    for need in map(Requirement, metadata.get("requires_dist", ())):
        if extra := _EXTRA.search(str(need)):
            extras.setdefault(extra[1], []).append(str(need)[: extra.start()])
        elif canonicalize_name(need.name) not in replaced:
            always.append(str(need))
    return {"dependencies": [*always, *pinned], "optional-dependencies": extras}


def _people(names: str | None, addresses: str | None) -> list[dict[str, str]]:
    people = [*([(names, "")] if names else []), *email.utils.getaddresses([addresses] if addresses else [])]
    return [
        {key: value for key, value in zip(("name", "email"), each, strict=True) if value} for each in people
    ]


def _entry_points(groups: dict[str, dict[str, str]]) -> dict[str, Any]:
    return {
        **{table: groups.pop(name, None) for name, table in _SCRIPT_TABLES.items()},
        "entry-points": groups,
    }
