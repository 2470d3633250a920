"""Content digests of local files, which read again only the files that changed."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rocbuild.errors import InputError
from rocbuild.store import Store, sha256_of

MAX_TREE_BYTES = 4 << 30

SETTLED_NS = 2 * 10**9
"""File clocks are coarse. A younger file could change again and keep its times, so it is not remembered."""


def tree_digest(root: Path, files: Sequence[str], store: Store | None = None) -> str:
    """Covers names, contents and the executable bit. Without a store, every file is read."""
    stats = {name: os.stat(f"{root}/{name}") for name in files}  # noqa: PTH116 - a third of pathlib's time
    if sum(stat.st_size for stat in stats.values()) > MAX_TREE_BYTES:
        raise InputError(
            f"{root} holds more than the limit of {MAX_TREE_BYTES >> 30} GB.",
            fix=f"Move data out of it. The largest file is {max(files, key=lambda n: stats[n].st_size)}.",
        )
    hashes = _hashes(root, stats, store) if store else {name: sha256_of(root / name) for name in files}
    lines = (f"{hashes[name]} {stat.st_mode & 0o100:o} {name}\0" for name, stat in stats.items())
    return hashlib.sha256(os.fsencode("".join(lines))).hexdigest()


def _hashes(root: Path, stats: dict[str, os.stat_result], store: Store) -> dict[str, str]:
    entry = f"{hashlib.sha256(bytes(root)).hexdigest()[:16]}.json"
    known: dict[str, str] = {}
    with suppress(OSError, ValueError, TypeError):
        known = dict(json.loads(store.read("digests", entry)))
    settled_before = time.time_ns() - SETTLED_NS
    hashes, remembered = {}, {}
    for name, stat in stats.items():
        # The change time catches an edit that keeps the size and restores the modification time.
        state = f"{stat.st_dev} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        hashes[name] = known.get(state) or sha256_of(root / name)
        if stat.st_ctime_ns < settled_before:
            remembered[state] = hashes[name]
    if remembered != known:
        with suppress(OSError):  # only the next run's speed depends on it
            store.write("digests", entry, json.dumps(remembered).encode())
    return hashes
