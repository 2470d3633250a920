"""The paths that a program uses. An engine's scripts may read anything, so strace watches them."""

import codecs
import os
import posixpath
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rocbuild.base import process
from rocbuild.base.progress import Progress
from rocbuild.errors import UnavailableError
from rocbuild.store import Store
from rocbuild.toolchain.packages import ensure_tool

_OPENING = ("open", "exec", "link", "rename")
_LOOKING = ("access", "faccess", "readlink", "stat$", "lstat", "newfstatat", "statx", "chdir", "fchdir")
_OPTIONS = (
    *("--follow-forks", "--seccomp-bpf", "--quiet=all", "--decode-fds=path", "--string-limit=0"),
    *("--status=successful,failed", "--signal=none", "--verbose=connect"),
    f"--trace=connect,/^({'|'.join((*_OPENING, *_LOOKING))})",
)
# Its name, the folder that its first path starts from, that path, and its result.
_CALL = re.compile(
    rb'(?m)^\d+ +(\w+)\((?:\w+<([^<>\n]*)>, )?"((?:[^"\\\n]+|\\.)++)".*\) += (-1 \w+|\d+<.*>|0)'
)
_WORKING_FOLDER = re.compile(rb"(?:AT_FDCWD|fchdir\(\d+)<([^<>\n]*)>")
_CONNECTION = re.compile(rb"(?m)^\d+ +connect\(.*AF_INET")


class Access(NamedTuple):
    path: str
    opened: bool = False
    """Otherwise it was only looked at."""


@dataclass
class Trace:
    used: set[Access] = field(default_factory=set)
    existed: set[tuple[str, bool]] = field(default_factory=set)
    """What each call found."""
    connected: bool = False


def tracer(strace: Path, output: str) -> process.Command:
    return (strace, *_OPTIONS, f"--output={output}", "--")


def read_trace(text: bytes, cwd: Path) -> Trace:
    trace, relative = Trace(connected=bool(_CONNECTION.search(text))), set()
    folders = {str(cwd), *map(_decode, set(_WORKING_FOLDER.findall(text)))}
    for call, folder, name, result in set(_CALL.findall(text)):
        # A glob tries to list every file, and so learns only that it is no folder.
        opened = call.decode().startswith(_OPENING) and result != b"-1 ENOTDIR"
        access = Access(posixpath.join(_decode(folder), _decode(name)), opened)
        if call == b"chdir":
            folders.add(posixpath.join(cwd, access.path))
        if not access.path.startswith("/"):
            relative.add(access)
            continue
        trace.used.add(access)
        if result == b"-1 ENOENT" or not result.startswith(b"-1"):
            trace.existed.add((access.path, not result.startswith(b"-1")))
        if b"</" in result:  # where its links led
            trace.used.add(Access(_decode(result.partition(b"<")[2][:-1]), opened=True))
    # The older calls do not say which working folder a path starts from.
    for start in folders:
        trace.used.update(Access(posixpath.join(start, path), opened) for path, opened in relative)
    return trace


def find_strace(store: Store, progress: Progress) -> Path | None:
    """One that works here. A container may forbid tracing, and a machine that is offline may have none."""
    if os.environ.get("ROCBUILD_NO_TRACE") == "1":
        return None
    finders: list[Callable[[], Path | str | None]] = [
        lambda: shutil.which("strace"),
        lambda: ensure_tool("strace", store, progress),
    ]
    for find in finders:
        with suppress(UnavailableError):
            if strace := find():
                tried = process.run((*tracer(Path(strace), os.devnull), "/bin/sh", "-c", ":"), env={})
                if tried.ok and not tried.output:
                    return Path(strace)
    return None


def _decode(escaped: bytes) -> str:
    if b"\\" in escaped:
        escaped = codecs.decode(escaped, "unicode_escape").encode("latin-1")
    return os.fsdecode(escaped)
