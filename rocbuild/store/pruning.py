"""Measuring the cache, and pruning it."""

import fcntl
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rocbuild.store.cache import Store


@dataclass(frozen=True)
class Entry:
    area: str
    name: str
    size: int
    """Bytes on disk."""
    last_used: float

    @property
    def unfinished(self) -> bool:
        return self.name.startswith(".") and self.name.endswith(".partial")


@dataclass(frozen=True)
class Pruned:
    removed: Sequence[Entry] = ()
    kept: Sequence[Entry] = ()
    busy: bool = False
    """Another rocbuild was using the cache, so nothing was removed."""


def entries(store: Store) -> list[Entry]:
    """Least recently used first."""
    if not store.usage_lock.exists():  # not a folder that rocbuild made
        return []
    areas = [area for area in store.home.iterdir() if area.is_dir() and not area.name.startswith(".")]
    areas = [area for area in areas if not area.is_symlink()]  # another cache's, and under its locks
    linked: set[tuple[int, int]] = set()
    found = [_measure(store, path, linked) for area in sorted(areas) for path in sorted(area.iterdir())]
    return sorted(found, key=lambda entry: entry.last_used)


def prune(
    store: Store, *, max_age: float = math.inf, max_size: float = math.inf, dry_run: bool = False
) -> Pruned:
    """Remove what killed runs left, what is unused for `max_age` seconds, then the oldest over `max_size`."""
    if not store.usage_lock.exists():
        return Pruned()
    with store.usage_lock.open("r+b") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return Pruned(kept=entries(store), busy=True)
        pruned = _choose(entries(store), max_age, max_size)
        if not dry_run:
            for entry in pruned.removed:
                store.forget(entry.area, entry.name)
        return pruned


def _choose(found: Sequence[Entry], max_age: float, max_size: float) -> Pruned:
    removed, kept = [], []
    size = sum(entry.size for entry in found)
    for entry in sorted(found, key=lambda entry: not entry.unfinished):
        if entry.unfinished or time.time() - entry.last_used >= max_age or size > max_size:
            removed.append(entry)
            size -= entry.size
        else:
            kept.append(entry)
    return Pruned(removed, kept)


def _measure(store: Store, path: Path, linked: set[tuple[int, int]]) -> Entry:
    area, now = path.parent.name, time.time()
    # Some entries, such as the compile cache, are used in place: there the newest file tells the last use.
    size, times = 0, [stat.st_mtime for stat in _stats(str(store.stamp(area, path.name)))]
    for stat in _stats(str(path)):
        times.append(stat.st_mtime)
        if (stat.st_dev, stat.st_ino) not in linked:
            size += stat.st_blocks * 512
        if stat.st_nlink > 1:
            linked.add((stat.st_dev, stat.st_ino))
    return Entry(area, path.name, size, max((when for when in times if when <= now), default=now))


def _stats(top: str) -> Iterator[os.stat_result]:
    below = (f"{folder}/{name}" for folder, folders, files in os.walk(top) for name in (*folders, *files))
    for path in (top, *(() if Path(top).is_symlink() else below)):
        with suppress(FileNotFoundError):  # a build is at work
            yield os.lstat(path)
