"""Opening a wheel that may be damaged, or made to do harm."""

import errno
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from rocbuild.errors import InputError

MAX_FILES = 200_000
MAX_UNPACKED_BYTES = 16 << 30
MAX_RATIO = 100
RATIO_APPLIES_FROM = 64 << 20
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_WHEELS_FAULT = (errno.EACCES, errno.EINVAL, errno.EISDIR, errno.ENAMETOOLONG, errno.ENOENT)


@contextmanager
def open_archive(wheel: Path) -> Iterator[zipfile.ZipFile]:
    """Refuses a wheel that would unpack outside its folder, or past the limits."""
    with wheel_errors(wheel):
        archive = zipfile.ZipFile(wheel)
    with archive:
        entries = archive.infolist()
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
            if info.filename.startswith("/") or ".." in info.filename.replace("\\", "/").split("/"):
                raise InputError(f"{wheel} holds a path that escapes the archive: {info.filename}")
            if info.compress_type not in _METHODS or info.flag_bits & 1:
                raise InputError(f"{wheel}: {info.filename} is encrypted, or neither stored nor deflated.")
        yield archive


def installed_name(member: str) -> str:
    """Where an installer puts a member, relative to the site folder."""
    parts = PurePosixPath(member).parts
    moved = len(parts) > 2 and parts[0].endswith(".data") and parts[1] in ("platlib", "purelib")
    return "/".join(parts[2:] if moved else parts)


@contextmanager
def wheel_errors(wheel: Path) -> Iterator[None]:
    """Blame the wheel for what goes wrong in reading it."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"{wheel} is damaged, or is not a wheel: {error}.") from error
    except OSError as error:
        if error.errno not in _WHEELS_FAULT:
            raise
        raise InputError(f"Cannot read {wheel}: {error.strerror}.") from error
