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
from pathlib import Path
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
from rocbuild.verify.artifact import Artifact, below, is_library, is_text
from rocbuild.verify.file_hashes import check_listing, damaged
from rocbuild.verify.wording import some
from rocbuild.wheels.archive import installed_name, open_archive, wheel_errors
from rocbuild.wheels.distribution import read_member

_UNKNOWN_SCHEME = re.compile(r"[^/]+\.data/(?!(scripts|headers|data)/)")


def open_wheel(path: Path, site: Path, stack: ExitStack) -> Artifact:
    """Unpack the libraries below `site`, where those of wheels that are given together find each other."""
    archive = stack.enter_context(open_archive(path))
    entries = [info for info in archive.infolist() if not info.filename.endswith("/")]
    names = {info.filename: installed_name(info.filename) for info in entries}
    members = {names[info.filename]: info for info in entries}
    binaries = {name: info for name, info in members.items() if is_library(name) or name.endswith(".kpack")}
    texts = {name: info for name, info in members.items() if is_text(name)}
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
    artifact = Artifact(path.name, below(metadata[0], files), path, libraries, files)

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

    findings = [*_check_form(path, artifact, metadata, [names[info.filename] for info in entries])]
    if record := artifact.text("RECORD"):
        findings += check_listing(path.name, record, open_member, names)
    return replace(artifact, findings=(*findings, *_check_name(path, artifact)))


def _check_name(wheel: Path, artifact: Artifact) -> Iterator[Finding]:
    try:
        name, version, _, _ = parse_wheel_filename(wheel.name)
    except InvalidWheelFilename as error:
        if wheel.suffix == ".whl":
            message = f"Installers refuse a wheel of this name: {error}."
            fix = "Name it NAME-VERSION-PYTHON-ABI-PLATFORM.whl again."
            yield Finding("wheel-damaged", "error", message, fix)
        return
    if name != artifact.key or canonicalize_version(version) != canonicalize_version(artifact.version):
        yield damaged(f"{wheel.name} is named wrongly: it holds {artifact.name} {artifact.version}.")


def _check_form(wheel: Path, artifact: Artifact, metadata: list[str], names: list[str]) -> Iterator[Finding]:
    """What makes installers refuse a wheel, or install something else than was checked."""
    if len(metadata) > 1:
        yield damaged(f"{wheel.name} has several metadata folders: {some(metadata)}.")
    if absent := [name for name in ("METADATA", "WHEEL", "RECORD") if not artifact.text(name).strip()]:
        yield damaged(f"{wheel.name} has no {some(absent)} in {metadata[0]}.")
    elif not (artifact.name and artifact.version and "wheel-version: 1." in artifact.text("WHEEL").lower()):
        yield damaged(f"The metadata of {wheel.name} lacks its name, its version or a known Wheel-Version.")
    elif not canonicalize_name(metadata[0]).startswith(artifact.key):
        yield damaged(f"{wheel.name} holds {artifact.name}, but keeps its metadata in {metadata[0]}.")
    try:
        _ = [*map(Requirement, artifact.core.get("requires_dist", ())), artifact.entry_points]
    except (InvalidRequirement, configparser.Error) as error:
        reason = " ".join(str(error).split("\n")[:2]).strip()
        yield damaged(f"A requirement or an entry point of {wheel.name} does not parse: {reason}")
    folders = {name.rpartition("/")[0] for name in names}
    if repeated := [name for name, times in Counter(names).items() if times > 1 or name in folders]:
        yield damaged(f"{wheel.name} holds two files for one place: {some(repeated)}.")
    if astray := list(filter(_UNKNOWN_SCHEME.match, names)):
        yield damaged(f"{wheel.name} holds files for no place that installers know: {some(astray)}.")
    if artifact.text("top_level.txt").strip() and all(".dist-info/" in name for name in names):
        yield damaged(f"{wheel.name} holds nothing but its metadata.")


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
