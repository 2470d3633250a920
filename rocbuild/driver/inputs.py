"""What a build has read outside the cache. The engine's scripts may read anything, so strace watches them."""

import codecs
import os
import posixpath
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rocbuild.base import process
from rocbuild.base.errors import UnavailableError
from rocbuild.base.progress import Progress
from rocbuild.store import Store
from rocbuild.toolchain.packages import ensure_tool

_TRACE = (
    *("--follow-forks", "--seccomp-bpf", "--quiet=all", "--decode-fds=path", "--string-limit=0"),
    *("--trace=%file,connect,fchdir", "--status=successful,failed", "--signal=none", "--verbose=connect"),
)
_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_CALL = re.compile(rb"(?m)^\d+ +(\w+)\((.*)\) += (-1 ENOENT|-1|\d+(?:<(.*)>)?)")
_PATH = re.compile(rb'(?:<([^<>]*)>, )?"((?:[^"\\]|\\.)+)"')
_WORKING_FOLDER = re.compile(rb"(?:AT_FDCWD|fchdir\(\d+)<([^<>]*)>")

State = tuple[int, ...] | None


@dataclass(frozen=True)
class _Use:
    path: str
    listed: bool = False
    """As a folder. One that was only looked at counts as the same whatever it holds."""


@dataclass(frozen=True)
class Observed:
    """Each path that a build used, with the state in which it found it."""

    states: Mapping[_Use, State]

    def still_hold(self) -> bool:
        return all(_state(use) == state for use, state in self.states.items())


class Inputs:
    def __init__(self, strace: Path | None, store: Store) -> None:
        self._strace = strace
        # The cache's entries are known by their pins and seals.
        folders = (store.home, (store.home / "toolchains").resolve().parent)
        self._known = (*_NOT_FILES, *(f"{folder}/" for folder in folders))
        self._started = time.time_ns()
        self._used: set[_Use] = set()
        self._existed: set[tuple[str, bool]] = set()
        self.complete = strace is not None

    @contextmanager
    def watch(self, cwd: Path, scratch: Path) -> Iterator[process.Command]:
        """Yields the command under which to run a program."""
        if not (self._strace and self.complete):
            yield ()
            return
        with tempfile.NamedTemporaryFile(dir=scratch) as trace:
            yield (self._strace, *_TRACE, f"--output={trace.name}", "--")
            self._read(trace.read(), cwd)

    def add(self, paths: Iterable[str]) -> None:
        self._used.update(map(_Use, self.outside(paths)))

    def outside(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if not f"{posixpath.normpath(path)}/".startswith(self._known)]

    def observed(self) -> Observed | None:
        """None unless all inputs are known, and none has changed since the build began."""
        states = {use: _state(use) for use in self._used}
        if not self.complete or any(os.path.lexists(path) != found for path, found in self._existed):
            return None
        if any(_change_time(use) > self._started for use, state in states.items() if state is not None):
            return None
        return Observed(states)

    def _read(self, trace: bytes, cwd: Path) -> None:
        folders = {str(cwd), *map(_decode, set(_WORKING_FOLDER.findall(trace)))}
        relative = set()
        for call, arguments, result, opened in set(_CALL.findall(trace)):
            if call == b"connect" and b"AF_INET" in arguments:
                self.complete = False  # nothing shows what a server would answer next time
            listed = b"O_DIRECTORY" in arguments
            paths = [_decode(opened)] if opened.startswith(b"/") else []
            for folder, name in _PATH.findall(arguments):
                path = posixpath.join(_decode(folder), _decode(name))
                if call == b"chdir":
                    folders.add(posixpath.join(cwd, path))
                if path.startswith("/"):
                    paths.append(path)
                else:
                    relative.add(path)
            for path in self.outside(paths):
                self._used.add(_Use(path, listed))
                if not result.startswith(b"-1"):
                    self._existed.add((path, True))
                elif result.endswith(b"ENOENT") and not os.path.islink(path):  # noqa: PTH114
                    self._existed.add((path, False))
        # The older system calls do not say which working folder a path starts from.
        self.add(posixpath.join(folder, path) for folder in folders for path in relative)


def saved_since(paths: Iterable[str], moment: int) -> list[str]:
    now = time.time_ns()
    return sorted(path for path in paths if _state(_Use(path)) and moment < _change_time(_Use(path)) <= now)


def find_strace(store: Store, progress: Progress) -> Path | None:
    """One that works here. A container may forbid tracing, and a machine that is offline may have none."""
    finders: list[Callable[[], Path | str | None]] = [
        lambda: shutil.which("strace"),
        lambda: ensure_tool("strace", store, progress),
    ]
    for find in finders:
        with suppress(UnavailableError):
            if strace := find():
                tried = process.run((strace, *_TRACE, f"--output={os.devnull}", "/bin/sh", "-c", ":"), env={})
                if tried.ok and not tried.output:
                    return Path(strace)
    return None


def _state(use: _Use) -> State:
    try:
        status = os.stat(use.path)  # noqa: PTH116 - pathlib is slow for so many
    except (OSError, ValueError):
        return None
    if stat.S_ISDIR(status.st_mode) and not use.listed:
        return (status.st_dev, status.st_ino)
    return (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _change_time(use: _Use) -> int:
    """The latest of the file's own, and those of the links that lead to it."""
    path, times = Path(use.path), [0]
    with suppress(OSError):
        times += (each.lstat().st_ctime_ns for each in (path, *path.parents) if each.is_symlink())
        if use.listed or not path.is_dir():
            times.append(path.stat().st_ctime_ns)
    return max(times)


def _decode(escaped: bytes) -> str:
    return os.fsdecode(codecs.decode(escaped, "unicode_escape").encode("latin-1"))
