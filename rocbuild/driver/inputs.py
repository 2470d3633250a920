"""What a build has used outside the cache, and whether that is still as it was."""

import os
import posixpath
import stat
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rocbuild.base.files import last_change
from rocbuild.driver.tracing import Access, Trace
from rocbuild.store import Store

_NOT_FILES = ("/proc/", "/sys/", "/dev/")

State = tuple[int, ...] | None


@dataclass(frozen=True)
class Observed:
    """Each path that was used, with the state in which it was found."""

    states: Mapping[Access, State]

    def still_hold(self) -> bool:
        return all(_state(access) == state for access, state in self.states.items())


class Inputs:
    def __init__(self, store: Store) -> None:
        # The cache's entries are known by their pins and seals.
        folders = (store.home, (store.home / "toolchains").resolve().parent)
        self._known = tuple(f"{folder}/" for folder in folders)
        self._started = time.time_ns()
        self._used: set[Access] = set()
        self._existed: set[tuple[str, bool]] = set()
        self.complete = True
        """False once something may have used more."""

    def add(self, trace: Trace | None) -> None:
        """Nothing shows what an unwatched program has read, or what a server would answer next time."""
        if trace is None or trace.connected:
            self.complete = False
            return
        self._used.update(access for access in trace.used if self.is_outside(access.path))
        self._existed.update(each for each in trace.existed if self.is_outside(each[0]))

    def is_outside(self, path: str) -> bool:
        folder = f"{posixpath.normpath(path)}/"
        return not folder.startswith(self._known) and (
            folder.startswith("/dev/shm/") or not folder.startswith(_NOT_FILES)
        )

    def observed(self) -> Observed | None:
        """None unless all inputs are known, and none has changed since the start."""
        states = {access: _state(access) for access in self._used}
        if not self.complete or any(_has_come_or_gone(*each) for each in self._existed):
            return None
        present = (each for each, state in states.items() if state is not None)
        times = (last_change(each.path, own=each.opened or not Path(each.path).is_dir()) for each in present)
        if any(moment > self._started for moment in times):
            return None
        return Observed(states)


def _has_come_or_gone(path: str, existed: bool) -> bool:
    return not os.path.lexists(path) if existed else Path(path).exists()


def _state(access: Access) -> State:
    try:
        status = os.stat(access.path)  # noqa: PTH116 - pathlib is slow for so many
    except (OSError, ValueError):
        return None
    if stat.S_ISDIR(status.st_mode) and not access.opened:
        return (status.st_dev, status.st_ino)
    return (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
