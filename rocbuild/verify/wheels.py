"""Wheels as targets. Only libraries are unpacked; the rest is read from the archive when it is needed."""

import shutil
import zipfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from rocbuild.base.errors import InputError
from rocbuild.binary.distribution import read_member, wheel_errors
from rocbuild.verify.package import MAX_FILES, Package, describe, is_library, is_text

MAX_UNPACKED_BYTES = 16 << 30
MAX_RATIO = 100
RATIO_APPLIES_FROM = 64 << 20
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def open_wheel(path: Path, site: Path, stack: ExitStack) -> Package:
    """Unpack the libraries below `site`, where those of wheels that are given together find each other."""
    with wheel_errors(path):
        archive = stack.enter_context(zipfile.ZipFile(path))
    entries = (info for info in archive.infolist() if not info.filename.endswith("/"))
    members = {_installed_name(path, info.filename): info for info in entries}
    binaries = {name: info for name, info in members.items() if is_library(name) or name.endswith(".kpack")}
    texts = {name: info for name, info in members.items() if is_text(name)}
    _check_limits(path, len(members), [*binaries.values(), *texts.values()])
    folders = {name.partition("/")[0] for name in texts}
    metadata = sorted(folder for folder in folders if folder.endswith(".dist-info"))
    if not metadata:
        raise InputError(f"{path} is not a wheel: it has no .dist-info folder.")
    for name, info in binaries.items():
        _unpack(path, archive, info, site / name)
    files = {name: partial(read_member, path, archive, info) for name, info in texts.items()}
    libraries = {name: site / name for name in binaries if is_library(name)}
    package = describe(path.name, libraries, files, metadata[0])
    # Installers go by the file's name, which is often changed after the build.
    named = path.stem.split("-")
    return replace(package, platforms=tuple(named[-1].split("."))) if len(named) >= 5 else package


def _installed_name(wheel: Path, name: str) -> str:
    parts = PurePosixPath(name).parts
    if name.startswith("/") or ".." in PurePosixPath(name.replace("\\", "/")).parts:
        raise InputError(f"{wheel} holds a path that escapes the archive: {name}")
    moved = len(parts) > 2 and parts[0].endswith(".data") and parts[1] in ("platlib", "purelib")
    return "/".join(parts[2:] if moved else parts)


def _check_limits(wheel: Path, entries: int, wanted: list[zipfile.ZipInfo]) -> None:
    if entries > MAX_FILES:
        raise InputError(f"{wheel} holds more than the limit of {MAX_FILES:,} files.")
    # zipfile stops at the size that an entry declares, so the declared sizes are true bounds.
    size = sum(info.file_size for info in wanted)
    if size > min(MAX_UNPACKED_BYTES, max(RATIO_APPLIES_FROM, MAX_RATIO * wheel.stat().st_size)):
        raise InputError(
            f"{wheel} would expand to {size >> 20:,} MB, past the limit of "
            f"{MAX_UNPACKED_BYTES >> 30} GB or {MAX_RATIO} times its size."
        )
    for info in wanted:
        if info.compress_type not in _METHODS or info.flag_bits & 1:
            raise InputError(f"{wheel}: {info.filename} is encrypted, or neither stored nor deflated.")


def _unpack(wheel: Path, archive: zipfile.ZipFile, info: zipfile.ZipInfo, destination: Path) -> None:
    try:
        with wheel_errors(wheel):
            destination.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(info) as source, destination.open("xb") as copy:
                shutil.copyfileobj(source, copy, 1 << 20)
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(
            f"{info.filename} in {wheel.name} collides with a file from the same or another wheel.",
            fix="Verify one build at a time, or compare two with --against.",
        ) from error
