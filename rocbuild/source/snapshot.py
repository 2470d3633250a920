"""A local folder as it was at one moment, so that what is saved later cannot reach a build under way."""

import fcntl
import hashlib
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import finalize

from rocbuild.base.files import flock
from rocbuild.errors import UnavailableError
from rocbuild.source.digest import tree_digest
from rocbuild.source.tree import SourceFiles, list_folder
from rocbuild.store import Store

_AREA = "snapshots"
_TRIES = 3


class _ChangedError(Exception):
    pass


@dataclass(eq=False)
class Snapshot:
    """Stays in the cache while this object lives, and then until the folder's next snapshot is taken."""

    root: Path
    listing: SourceFiles
    digest: str


def take_snapshot(folder: Path, store: Store) -> Snapshot:
    for _ in range(_TRIES):
        with suppress(_ChangedError, FileNotFoundError):
            return _take(folder, store)
    raise UnavailableError(
        f"The files in {folder} keep changing while they are read.", fix="Stop whatever writes there."
    )


def _take(folder: Path, store: Store) -> Snapshot:
    listing = list_folder(folder)
    if not listing.files:
        raise UnavailableError(f"The source folder {folder} is empty.")
    digest = tree_digest(folder, listing.files, store)
    origin = hashlib.sha256(bytes(folder)).hexdigest()[:12]
    name = f"{origin}-{digest[:24]}"

    def fill(copy: Path) -> None:
        for file in listing.files:
            (copy / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / file, copy / file)
        if tree_digest(copy, listing.files) != digest:
            raise _ChangedError

    snapshot = Snapshot(store.path(_AREA, name), listing, digest)
    with store.lock(_AREA, origin):
        store.ensure(_AREA, name, fill)
        held = os.open(store.stamp(_AREA, name), os.O_RDONLY | os.O_CREAT, 0o666)
        finalize(snapshot, os.close, held)
        fcntl.flock(held, fcntl.LOCK_SH)
        for earlier in snapshot.root.parent.glob(f"{origin}-*"):
            unused = flock(store.stamp(_AREA, earlier.name), fcntl.LOCK_EX | fcntl.LOCK_NB)
            with suppress(BlockingIOError), unused:
                store.forget(_AREA, earlier.name)
    return snapshot
