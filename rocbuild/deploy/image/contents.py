"""An environment's files as the image holds them: with nothing of the machine or the day, and in layers."""

import os
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from rocbuild.deploy.access import GUARD
from rocbuild.deploy.bundled_tools import BUNDLED_PYTHON
from rocbuild.deploy.image.layers import ROOT, Content, Link, Tree
from rocbuild.errors import InputError

OWN_LAYER_BYTES = 256 << 20
"""A package of this size gets a layer to itself, which later images share."""

_INSTALLERS_NOTES = ("direct_url.json", "uv_cache.json", "uv_build.json")


def environment_layers(venv: Path, files: Collection[str], series: str, added: Tree) -> list[Tree]:
    """The large packages, and then all the rest. The interpreter is expected at BUNDLED_PYTHON."""
    site = _site(series)
    packages: dict[str, dict[PurePosixPath, Content]] = defaultdict(dict)
    for name in map(PurePosixPath, files):
        if not (name.parent.suffix == ".dist-info" and name.name in _INSTALLERS_NOTES):
            package = name.relative_to(site).parts[0] if site in name.parents else ""
            packages[package][name] = _portable(venv, name)
    large = [name for name in sorted(packages) if name and _size(packages[name]) >= OWN_LAYER_BYTES]
    layers: list[Tree] = [packages.pop(name) for name in large]
    rest = {name: content for files in packages.values() for name, content in files.items()}
    return [*layers, {**rest, **added, **_interpreter(series)}]


def guard_files(series: str, prefix: str) -> Tree:
    """Python starts the guard itself, so that it holds under another entry point too."""
    site = _site(series)
    files: dict[PurePosixPath, Content] = {site / GUARD.name / path.name: path for path in GUARD.glob("*.py")}
    start = f"import {GUARD.name}; {GUARD.name}.install({prefix!a})\n"
    return files | {site / "rocbuild-guard.pth": start.encode()}


def _site(series: str) -> PurePosixPath:
    return PurePosixPath(f"lib/python{series}/site-packages")


def _portable(venv: Path, name: PurePosixPath) -> Content:
    content = venv / name
    if content.is_symlink():
        target = Path(os.path.normpath(content.parent / content.readlink()))
        if not target.is_relative_to(venv):
            raise InputError(
                f"{venv / name} is a link to {target}, which the image would not have.",
                fix="Remove it. If uv made it, install again without UV_LINK_MODE=symlink.",
            )
        return Link(os.path.relpath(target, venv / name.parent))
    if name.match("*.dist-info/RECORD"):
        notes = tuple(f"{name.parent.name}/{note},".encode() for note in _INSTALLERS_NOTES)
        lines = content.read_bytes().splitlines(keepends=True)
        return b"".join(line for line in lines if not line.startswith(notes))
    return content


def _interpreter(series: str) -> dict[PurePosixPath, Content]:
    settings = f"home = {ROOT / BUNDLED_PYTHON}/bin\ninclude-system-site-packages = false\n"
    link = Link(f"../{BUNDLED_PYTHON}/bin/python{series}")
    programs = {PurePosixPath(f"bin/python{suffix}"): link for suffix in ("", "3", series)}
    return {PurePosixPath("pyvenv.cfg"): settings.encode(), **programs}


def _size(tree: Tree) -> int:
    return sum(path.stat().st_size for path in tree.values() if isinstance(path, Path) and path.is_file())
