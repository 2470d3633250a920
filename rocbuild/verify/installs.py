"""Folders and installed distributions as targets, with the libraries that Python would really import."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote, urlsplit

from installer.records import RecordEntry

from rocbuild.base.schema import read_text
from rocbuild.binary.elf import FormatError, SectionType, open_library
from rocbuild.errors import InputError
from rocbuild.findings import Finding
from rocbuild.verify.artifact import Artifact, below, is_library, is_text
from rocbuild.verify.file_hashes import check_listing, damaged
from rocbuild.wheels.archive import MAX_FILES
from rocbuild.wheels.distribution import MAX_TEXT_BYTES, Distribution, read_file

_EXTENSION = re.compile(r"(.*?[^/.]+)(?:\.(abi3)|\.cpython-(\d+)[^/.]*)?\.so")
_MAPPED_PATH = re.compile(r"""['"]\w+['"]: ['"](/[^'"]+)['"]""")
_NOT_PACKAGES = ("tests", "test", "examples", "benchmarks", "docs", "tools")


def open_folder(folder: Path, python: str = "") -> list[Artifact]:
    metadata = sorted(folder.glob("*.dist-info")) or sorted(folder.glob("*.egg-info"))[:1]
    if len(metadata) > 1:
        return [open_distribution(each, python) for each in metadata]
    artifact = _artifact(str(folder), _walk(folder, folder), metadata[0] if metadata else Path(), python, ())
    return [_with_listing(artifact, folder)]


def open_distribution(metadata: Path, python: str) -> Artifact:
    site = metadata.parent
    listed = Distribution.in_folder(metadata).listed
    found = {name: site / name for name in listed if is_library(name) or is_text(name)}
    found |= _walk(metadata, site)
    unlisted: dict[str, Path] = {}
    for top in {name.partition("/")[0] for name in listed if name.count("/") == 1 and "/__init__.py" in name}:
        unlisted |= {name: path for name, path in _walk(site / top, site).items() if name not in found}
    if strays := [name for name in unlisted if is_library(name)]:
        owned = {name for other in site.glob("*.dist-info") for name in Distribution.in_folder(other).listed}
        strays = [name for name in strays if name not in owned]
    for package in _unlisted_packages(metadata, listed):
        found = _walk(package, package.parent) | found
    # What an earlier install left may be a package, which Python prefers to the module of its name.
    hiding = {f"{name.partition('.')[0]}/__init__.py" for name in listed if "/" in name}
    found |= {name: unlisted[name] for name in (*strays, *hiding & unlisted.keys())}
    present = {name: path for name, path in found.items() if is_library(name) or path.is_file()}
    return _with_listing(_artifact(metadata.stem, present, metadata, python, strays), site)


def _with_listing(artifact: Artifact, site: Path) -> Artifact:
    def open_file(name: str) -> BinaryIO:
        if not os.path.isfile(site / name):  # noqa: PTH113 (Path raises for a long name)
            raise FileNotFoundError(name)
        try:
            return (site / name).open("rb")
        except OSError as error:
            raise InputError(f"Cannot read {site / name}: {error.strerror}.") from error

    record, installer = (artifact.text(name).strip() for name in ("RECORD", "INSTALLER"))
    if installer == "conda":
        message = f"The files of {artifact.origin} were not compared with its RECORD: conda rewrites them."
        findings = [Finding("unchecked", "info", message)]
    elif not record and (installer in ("pip", "uv") or (artifact.record and not installer)):
        findings = [damaged(f"{artifact.origin} has lost its RECORD.")]
    elif not record and artifact.tags:
        findings = [
            Finding("unchecked", "info", f"{artifact.origin} has no RECORD to compare its files with.")
        ]
    else:
        findings = [*check_listing(artifact.origin, record, open_file, excuse=partial(_excuse, site))]
    return replace(artifact, findings=(*artifact.findings, *findings))


def _excuse(site: Path, entry: RecordEntry) -> str:
    """Why a sound install may differ from its RECORD in this file."""
    if entry.path.partition("/")[0] in _NOT_PACKAGES:
        return "other distributions write to the same folder"
    with suppress(FormatError), open_library(site / entry.path) as elf:
        if elf.data.size < (entry.size or 0) and not elf.of_type(SectionType.SYMTAB):
            return "stripped after the install, it seems"
    return ""


def _artifact(
    origin: str, found: Mapping[str, Path], metadata: Path, python: str, strays: Sequence[str]
) -> Artifact:
    libraries = {name: path for name, path in sorted(found.items()) if is_library(name)}
    unused = dict(_never_imported(libraries, python))
    notes = dict.fromkeys(strays, "is left from an earlier install or build, and Python can still import it")
    findings = tuple(
        Finding(
            "stale-library", "warning", f"{name} {note}.", "Delete the one that is out of date.", file=name
        )
        for name, note in (notes | unused).items()
    )
    # A library and the links to it are one library.
    distinct = {os.path.realpath(path): name for name, path in libraries.items() if name not in unused}
    files = {name: partial(read_file, path) for name, path in found.items() if is_text(name)}
    binaries = {name: libraries[name] for name in distinct.values()}
    return Artifact(origin, below(metadata.name, files), metadata, binaries, files, findings)


def _never_imported(libraries: Mapping[str, Path], python: str) -> Iterator[tuple[str, str]]:
    """Of several files for one module, Python takes the one for its own version, then abi3, then `.so`."""
    modules = defaultdict(list)
    for match in filter(None, map(_EXTENSION.fullmatch, libraries)):
        if python and match[3] not in (None, "".join(python.split(".")[:2])):
            yield match[0], f"is for another Python than {python}, so it is not imported and was not checked"
        else:
            modules[match[1]].append((0 if match[3] else 1 if match[2] else 2, match[0]))
    for files in modules.values():
        best, winner = min(files)
        for rank, name in files:
            if rank > best:
                yield name, f"is hidden by {winner}, which Python imports in its place"


def _unlisted_packages(metadata: Path, listed: set[str]) -> set[Path]:
    """Where an editable install points, whichever way its backend chose, or where one with no RECORD lies."""
    site = metadata.parent
    roots = [site] if metadata.suffix == ".egg-info" else []
    for name in listed:
        if name.startswith("__editable__") and name.endswith("finder.py"):
            return {Path(path) for path in _MAPPED_PATH.findall(_text(site / name)) if Path(path).is_dir()}
        if name.endswith(".pth"):
            roots += [Path(line) for line in _text(site / name).splitlines() if line.startswith("/")]
    if not roots and (project := _editable_project(metadata)):
        roots = [project, project / "src"]
    named = _text(metadata / "top_level.txt").split()
    if not (roots or listed):  # Debian and Fedora keep the list of files themselves.
        roots, named = [site], named or [metadata.stem.partition("-")[0]]
    packages = {marker.parent for root in roots for marker in root.glob("*/__init__.py")}
    return {each for each in packages if (each.name in named if named else each.name not in _NOT_PACKAGES)}


def _editable_project(metadata: Path) -> Path | None:
    try:
        origin = json.loads(_text(metadata / "direct_url.json"))
        return Path(unquote(urlsplit(origin["url"]).path)) if origin["dir_info"]["editable"] else None
    except (ValueError, LookupError, TypeError):
        return None


def _walk(folder: Path, base: Path) -> dict[str, Path]:
    found, seen = {}, 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        seen += len(names) + len(folders)
        if seen > MAX_FILES:
            raise InputError(f"{folder} holds more than the limit of {MAX_FILES:,} files.")
        for path in (Path(parent, name) for name in names):
            if is_library(path.name) or (is_text(str(path)) and path.is_file()):
                found[path.relative_to(base).as_posix()] = path
    return found


def _text(path: Path) -> str:
    return read_text(path, MAX_TEXT_BYTES) if path.is_file() else ""
