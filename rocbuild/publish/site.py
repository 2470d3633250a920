"""A static package index (PEP 503) over a folder of wheels: one index for each ROCm, torch and arch."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from pathlib import Path
from urllib.parse import quote

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from rocbuild.catalog.record import BuildRecord
from rocbuild.errors import InputError
from rocbuild.findings import Finding
from rocbuild.store import atomic_write
from rocbuild.wheels.distribution import Distribution

_PAGE = "index.html"
_GENERATOR = '<meta name="generator" content="rocbuild">'


@dataclass(frozen=True)
class IndexSite:
    indexes: Mapping[str, Sequence[Distribution]]
    """Each index's path below the folder, with its wheels."""
    findings: tuple[Finding, ...]


def write_site(folder: Path) -> IndexSite:
    """Write pages that link to the wheels where they lie, and remove the pages that are out of date."""
    site = _survey(folder)
    pages = dict(_pages(folder, site.indexes))
    for path in pages:
        if path.exists() and not _is_generated(path):
            raise InputError(
                f"{path} was not written by rocbuild.", fix="Move it away, or use another folder."
            )
    for path, text in pages.items():
        atomic_write(path, text.encode())
    for path in sorted(folder.rglob(_PAGE), key=lambda path: -len(path.parts)):
        if path not in pages and _is_generated(path):
            path.unlink()
            with suppress(OSError):  # stops at the first folder that is not empty
                for parent in path.relative_to(folder).parents[:-1]:
                    (folder / parent).rmdir()
    return site


def arch_name(target_id: str) -> str:
    """A target id as a name that file systems, URLs and artifact stores all accept."""
    spelled = re.sub(r":(\w+)([+-])", lambda m: f"-{m[1]}-{'on' if m[2] == '+' else 'off'}", target_id)
    return plain_name(spelled)


def plain_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+|^\.+|^$", "_", text)


def _survey(folder: Path) -> IndexSite:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    indexes: dict[str, dict[str, Distribution]] = {}
    findings = []
    for path in sorted(folder.rglob("*.whl")):
        if any(part.startswith(".") for part in path.relative_to(folder).parts):
            continue  # a build's unfinished work, or what macOS adds to a copy
        try:
            parse_wheel_filename(path.name)
        except InvalidWheelFilename as error:
            raise InputError(f"{path} is not a wheel: {error}.") from error
        wheel = Distribution.in_wheel(path)
        if wheel.record is None or not wheel.record.archs:
            message = f"{path.name} is left out: no build record says which ROCm, torch and archs it is for."
            findings.append(Finding("record-missing", "warning", message, "Build it with rocbuild."))
            continue
        for index in _index_paths(wheel.record):
            twin = indexes.setdefault(index, {}).setdefault(path.name, wheel)
            if twin.sha256 != wheel.sha256:
                raise InputError(f"{twin.path} and {path} differ, but share a name.", fix="Remove one.")
    if not indexes:
        raise InputError(f"{folder} holds no wheel that rocbuild built.", findings=findings)
    return IndexSite({index: list(indexes[index].values()) for index in sorted(indexes)}, tuple(findings))


def _index_paths(record: BuildRecord) -> list[str]:
    # pip takes the highest version it sees, so a wheel that lacks extensions must not sit beside a whole one.
    variant = ("-partial" if record.partial else "") + ("-debug" if record.debug else "")
    pair = f"rocm{plain_name(record.toolchain.rocm)}/torch{plain_name(record.toolchain.torch or '-none')}"
    return [f"{pair}/{arch_name(arch)}{variant}" for arch in record.archs]


def _pages(folder: Path, indexes: Mapping[str, Sequence[Distribution]]) -> Iterator[tuple[Path, str]]:
    """A page comes after those that it links to, so a site that is being served has no dead link."""
    for index, wheels in indexes.items():
        projects = sorted({wheel.key for wheel in wheels})
        for project in projects:
            place = folder / index / project
            links = [_wheel_link(wheel, place) for wheel in wheels if wheel.key == project]
            yield place / _PAGE, _html(f"Links for {project}", links)
        yield folder / index / _PAGE, _html(index, map(_folder_link, projects))
    yield folder / _PAGE, _html("Package indexes by ROCm, torch and arch", map(_folder_link, indexes))


def _wheel_link(wheel: Distribution, place: Path) -> str:
    url = f"{quote(os.fsencode(os.path.relpath(wheel.path, place)))}#sha256={wheel.sha256}"
    pythons = wheel.core.get("requires_python")
    python = f' data-requires-python="{escape(pythons)}"' if pythons else ""
    return f'<a href="{url}"{python}>{escape(wheel.path.name)}</a>'


def _folder_link(name: str) -> str:
    return f'<a href="{quote(name)}/">{escape(name)}</a>'


def _html(title: str, links: Iterable[str]) -> str:
    head = f'<meta charset="utf-8">{_GENERATOR}<meta name="pypi:repository-version" content="1.0">'
    body = "".join(f"{link}<br>\n" for link in links)
    return (
        f'<!DOCTYPE html>\n<html lang="en">\n<head>{head}<title>{escape(title)}</title></head>\n'
        f"<body>\n<h1>{escape(title)}</h1>\n{body}</body>\n</html>\n"
    )


def _is_generated(page: Path) -> bool:
    return page.is_file() and _GENERATOR.encode() in page.read_bytes()
