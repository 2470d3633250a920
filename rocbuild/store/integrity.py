"""Noticing damage: a seal lists what an entry held when it was made.

As in git's index, a file is read again only if its size or times have changed. Files that were added later,
such as bytecode, are no damage.
"""

import json
import os
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rocbuild.base.files import atomic_write, remove

SETTLED_NS = 20_000_000
"""File clocks are coarse. A younger file could change again and keep its times, so they are not recorded."""

_Seal = dict[str, list[str]]
"""For each path below the entry: its state, and its content."""


def seal_of(entry: Path) -> Path:
    """Outside the entry, and in the cache that really holds it."""
    area = entry.parent.resolve()
    return area.parent / ".seals" / area.name / entry.name


def describe(folder: Path, known: _Seal | None = None) -> _Seal:
    return {name: _describe(f"{folder}{name}", (known or {}).get(name)) for name in _names(str(folder))}


def seal(entry: Path) -> None:
    """Take the entry as it is now for right."""
    known = _load(entry)
    if (listing := describe(entry, known)) != known:
        save(entry, listing)


def is_intact(entry: Path) -> bool:
    """An entry without a seal is not: nothing shows that it was ever finished."""
    known = _load(entry)
    found = {name: _describe(f"{entry}{name}", before) for name, before in (known or {}).items()}
    if not known or any(found[name][1] != known[name][1] for name in known):
        return False
    if found != known:  # It was copied, as when CI restores a cache.
        save(entry, found)
    return True


def remove_damaged_files(entry: Path) -> None:
    """For an entry that another program fills, and in which it makes again whatever is absent."""
    known = _load(entry)
    if known is None and seal_of(entry).exists():
        remove(entry)
    for name, before in (known or {}).items():
        if _describe(f"{entry}{name}", before)[1] != before[1]:
            with suppress(OSError):
                remove(Path(f"{entry}{name}"))


def _names(top: str) -> Iterator[str]:
    yield ""
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name != "__pycache__"]
        yield from (f"{folder[len(top) :]}/{name}" for name in (*folders, *files))


def _describe(path: str, before: list[str] | None) -> list[str]:
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode):
            link = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""  # noqa: PTH115
            return ["", f"{stat.S_IFMT(status.st_mode):o} {link}"]
        state = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        if before and before[0] == state:
            return before
        settled = status.st_ctime_ns < time.time_ns() - SETTLED_NS
        return [state if settled else "", f"{status.st_mode & 0o100:o} {status.st_size} {_checksum(path):x}"]
    except OSError:
        return ["", "absent"]


def _checksum(path: str) -> int:
    """Against accidents only, so the quickest will do."""
    checksum = 0
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - pathlib is slow for 10,000 headers
        while chunk := file.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _load(entry: Path) -> _Seal | None:
    try:
        listing: _Seal = json.loads(zlib.decompress(seal_of(entry).read_bytes()))  # zlib has a checksum
    except (OSError, ValueError, zlib.error):
        return None
    return listing


def save(entry: Path, listing: _Seal) -> None:
    try:
        atomic_write(seal_of(entry), zlib.compress(json.dumps(listing).encode(), 1))
    except OSError:  # A full or read-only cache can still be read, but an outdated seal must not stay.
        with suppress(OSError):
            remove(seal_of(entry))
