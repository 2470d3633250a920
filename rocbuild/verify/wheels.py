"""Wheels as targets. Libraries and text are unpacked into a temporary folder, and the rest is only hashed."""

import configparser
import io
import os
import re
import shutil
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import (
    InvalidWheelFilename,
    canonicalize_name,
    canonicalize_version,
    parse_wheel_filename,
)

from rocbuild.base.files import errors_name
from rocbuild.errors import InputError
from rocbuild.findings import Finding
from rocbuild.verify.file_hashes import check_listing, damaged
from rocbuild.verify.package import MAX_FILES, Package, describe, is_library, is_text
from rocbuild.verify.wording import some
from rocbuild.wheels.distribution import read_member, wheel_errors

MAX_UNPACKED_BYTES = 16 << 30
MAX_RATIO = 100
RATIO_APPLIES_FROM = 64 << 20
_UNKNOWN_SCHEME = re.compile(r"[^/]+\.data/(?!(scripts|headers|data)/)")
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def check_archive(path: Path) -> None:
    """Refuse a wheel that would unpack outside its folder, or past the limits."""
    with wheel_errors(path), zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
    for info in entries:
        _installed_name(path, info.filename)
    _check_limits(path, entries)


def open_wheel(path: Path, site: Path, stack: ExitStack) -> Package:
    """Unpack the libraries below `site`, where those of wheels that are given together find each other."""
    with wheel_errors(path):
        archive = stack.enter_context(zipfile.ZipFile(path))
    entries = [info for info in archive.infolist() if not info.filename.endswith("/")]
    names = {info.filename: _installed_name(path, info.filename) for info in entries}
    members = {names[info.filename]: info for info in entries}
    binaries = {name: info for name, info in members.items() if is_library(name) or name.endswith(".kpack")}
    texts = {name: info for name, info in members.items() if is_text(name)}
    _check_limits(path, entries)
    folders = {name.partition("/")[0] for name in members}
    metadata = sorted(folder for folder in folders if folder.endswith(".dist-info"))
    if not metadata:
        raise InputError(f"{path} is not a wheel: it has no .dist-info folder.")
    for name, info in binaries.items():
        _unpack(path, archive, info, site / name)
    # Several checks search the Python, so each file is inflated once. On disk, its size does not matter.
    spool = stack.enter_context(tempfile.TemporaryFile(dir=site))  # noqa: SIM115

    @cache
    def spooled(name: str) -> tuple[int, int]:
        text, start = read_member(path, archive, texts[name]), spool.tell()
        with errors_name(site):
            spool.write(text)
            spool.flush()
        return len(text), start

    def read_text(name: str) -> bytes:
        return os.pread(spool.fileno(), *spooled(name))

    files = {name: partial(read_text, name) for name in texts}
    libraries = {name: site / name for name in binaries if is_library(name)}
    package = describe(path.name, libraries, files, metadata[0])

    @contextmanager
    def open_member(member: str) -> Iterator[BinaryIO]:
        if member not in names:
            raise FileNotFoundError(member)
        if (name := names[member]) in files:
            yield io.BytesIO(files[name]())
        else:
            with (
                wheel_errors(path),
                (site / name).open("rb") if name in binaries else archive.open(member) as file,
            ):
                yield cast(BinaryIO, file)

    findings = [*_check_form(path, package, metadata, [names[info.filename] for info in entries])]
    if record := package.metadata.text("RECORD"):
        findings += check_listing(path.name, record, open_member, names)
    try:  # Installers go by the file's name, which is often changed after the build.
        name, version, _, tags = parse_wheel_filename(path.name)
    except InvalidWheelFilename as error:
        if path.suffix == ".whl":
            message = f"Installers refuse a wheel of this name: {error}."
            fix = "Name it NAME-VERSION-PYTHON-ABI-PLATFORM.whl again."
            findings.append(Finding("wheel-damaged", "error", message, fix))
        return replace(package, findings=tuple(findings))
    if (name, canonicalize_version(version)) != (
        canonicalize_name(package.name),
        canonicalize_version(package.version),
    ):
        findings.append(damaged(f"{path.name} is named wrongly: it holds {package.name} {package.version}."))
    return replace(package, tags=tags, findings=tuple(findings))


def _check_form(wheel: Path, package: Package, metadata: list[str], names: list[str]) -> Iterator[Finding]:
    """What makes installers refuse a wheel, or install something else than was checked."""
    own = package.metadata
    if len(metadata) > 1:
        yield damaged(f"{wheel.name} has several metadata folders: {some(metadata)}.")
    if absent := [name for name in ("METADATA", "WHEEL", "RECORD") if not own.text(name).strip()]:
        yield damaged(f"{wheel.name} has no {some(absent)} in {metadata[0]}.")
    elif not (package.name and package.version and "wheel-version: 1." in own.text("WHEEL").lower()):
        yield damaged(f"The metadata of {wheel.name} lacks its name, its version or a known Wheel-Version.")
    elif not canonicalize_name(metadata[0]).startswith(canonicalize_name(package.name)):
        yield damaged(f"{wheel.name} holds {package.name}, but keeps its metadata in {metadata[0]}.")
    try:
        _ = [*map(Requirement, own.core.get("requires_dist", ())), own.entry_points]
    except (InvalidRequirement, configparser.Error) as error:
        reason = " ".join(str(error).split("\n")[:2]).strip()
        yield damaged(f"A requirement or an entry point of {wheel.name} does not parse: {reason}")
    folders = {name.rpartition("/")[0] for name in names}
    if repeated := [name for name, times in Counter(names).items() if times > 1 or name in folders]:
        yield damaged(f"{wheel.name} holds two files for one place: {some(repeated)}.")
    if astray := list(filter(_UNKNOWN_SCHEME.match, names)):
        yield damaged(f"{wheel.name} holds files for no place that installers know: {some(astray)}.")
    if own.text("top_level.txt").strip() and all(".dist-info/" in name for name in names):
        yield damaged(f"{wheel.name} holds nothing but its metadata.")


def _installed_name(wheel: Path, name: str) -> str:
    parts = PurePosixPath(name).parts
    if name.startswith("/") or ".." in PurePosixPath(name.replace("\\", "/")).parts:
        raise InputError(f"{wheel} holds a path that escapes the archive: {name}")
    moved = len(parts) > 2 and parts[0].endswith(".data") and parts[1] in ("platlib", "purelib")
    return "/".join(parts[2:] if moved else parts)


def _check_limits(wheel: Path, entries: list[zipfile.ZipInfo]) -> None:
    if len(entries) > MAX_FILES:
        raise InputError(f"{wheel} holds more than the limit of {MAX_FILES:,} files.")
    # zipfile stops at the size that an entry declares, so the declared sizes are true bounds.
    size = sum(info.file_size for info in entries)
    if size > min(MAX_UNPACKED_BYTES, max(RATIO_APPLIES_FROM, MAX_RATIO * wheel.stat().st_size)):
        raise InputError(
            f"{wheel} would expand to {size >> 20:,} MB, past the limit of "
            f"{MAX_UNPACKED_BYTES >> 30} GB or {MAX_RATIO} times its size."
        )
    for info in entries:
        if info.compress_type not in _METHODS or info.flag_bits & 1:
            raise InputError(f"{wheel}: {info.filename} is encrypted, or neither stored nor deflated.")


def _unpack(wheel: Path, archive: zipfile.ZipFile, info: zipfile.ZipInfo, destination: Path) -> None:
    try:
        with wheel_errors(wheel), errors_name(destination):
            destination.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(info) as source, destination.open("xb") as copy:
                shutil.copyfileobj(source, copy, 1 << 20)
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(
            f"{info.filename} in {wheel.name} collides with a file from the same or another wheel.",
            fix="Verify one build at a time, or compare two with --against.",
        ) from error
