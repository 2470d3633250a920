"""File operations that leave nothing half done."""

import fcntl
import hashlib
import os
import pickle
import shutil
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar, cast

T = TypeVar("T")


def atomic_write(path: Path, data: bytes) -> None:
    """Replace a file so that a reader sees the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with errors_name(path), temporary.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remembered(path: Path, compute: Callable[[], T]) -> T:
    """A result that is kept in a file. One that is damaged, or cannot be written, only costs time."""
    with suppress(OSError, zlib.error):
        return cast(T, pickle.loads(zlib.decompress(path.read_bytes())))
    result = compute()
    with suppress(OSError):
        atomic_write(path, zlib.compress(pickle.dumps(result), 1))
    return result


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def last_change(path: str, *, own: bool = True) -> int:
    """When the path last came to mean something else: by a new link or a moved folder on the way to it,
    or with `own` by a write to the file itself. In nanoseconds, and 0 if it leads nowhere."""
    times = [0]
    with suppress(OSError, ValueError):
        for each in (Path(path), *Path(path).parents):
            status = each.lstat()
            # A new entry in a folder sets both of its times, and moving it only one.
            if stat.S_ISLNK(status.st_mode) or status.st_ctime_ns != status.st_mtime_ns:
                times.append(status.st_ctime_ns)
        if own:
            times.append(Path(path).stat().st_ctime_ns)
    return max(times)


def remove(path: Path) -> None:
    """Delete a file, link or folder if it exists, read-only folders included."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(0o700)
        for child in list(path.iterdir()):
            remove(child)
        path.rmdir()


@contextmanager
def errors_name(path: Path) -> Iterator[None]:
    """Attach a path to system errors. A failed `write` names none, yet the user must know which disk."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


@contextmanager
def flock(path: Path, operation: int, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold a kernel lock, which ends with the process however that dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
        except BlockingIOError:
            if operation & fcntl.LOCK_NB:
                raise
            on_wait()
            fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)
