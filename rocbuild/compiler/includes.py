"""All that a compile's result depends on: the files that it read, and those that it looked for in vain.

A dependency file lists only the first kind. The second is found by looking up every name that those files
include or test, in every folder that the compiler searches. Looking in too many places only costs time.
"""

import hashlib
import os
import posixpath
import re
import shlex
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from rocbuild.base.files import last_change
from rocbuild.project.cpp.lexing import without_comments, without_literals

_PROBES = ("__has_include", "__has_include_next", "__has_embed")
_GAP = rb"(?:[ \t]|\\\r?\n|/\*.*?\*/)*"
_NAME = rb'(?:<([^>\n]+)>|"([^"\n]+)")'
_INCLUDE = re.compile(rb"#" + _GAP + rb"(?:include_next|include|import|embed)\b" + _GAP + _NAME + rb"?")
_DEFINITION = re.compile(r"#\s*define\s+(\w+)\(([^)]*)\)")
_NAMING_A_MACRO = re.compile(r"(?:\bdefined[\s(]*|#\s*(?:(?:el)?ifn?def|define|undef)\s+)$")
_ARGUMENT = re.compile(r'\s*\(\s*(?:<([^>\n]+)>|"([^"\n]+)"|(\w+))\s*\)')
_ASSEMBLER_INCLUDE = re.compile(rb'(?<!\w)\.(?:incbin\b|include\s*\\?")')
_FOLDER = re.compile(r'(?m)^ignoring nonexistent directory "(.*)"$|^ (?!")(.+)$')


@dataclass(frozen=True)
class Frontend:
    """What clang's driver makes of a pass's flags, with its configuration files and the environment."""

    command: tuple[str, ...]
    folders: tuple[str, ...]
    """Where it looks for headers."""

    @staticmethod
    def question(command: Sequence[str]) -> tuple[str, ...]:
        """Starts the compiler, and stops before it reads a header."""
        return (
            *command,
            "-E",
            "-v",
            "-Xclang",
            "-dump-raw-tokens",
            "-Qunused-arguments",
            "-cuid=0",
            os.devnull,
        )

    @staticmethod
    def read(answer: str) -> "Frontend | None":
        match = re.search(r'(?ms)^ ("[^\n]*" -cc1 [^\n]*)$(.*?)^End of search list', answer)
        if match is None:
            return None
        command, listing = match.groups()
        folders = (absent or present for absent, present in _FOLDER.findall(listing))
        # A forced include is first sought in the working folder.
        return Frontend(tuple(shlex.split(command)[1:]), (*sorted(folders), "."))


@dataclass(frozen=True)
class _Names:
    """The headers that one file asks for."""

    searched: tuple[str, ...] = ()
    quoted: tuple[str, ...] = ()
    """Those that are first sought beside it."""
    computed: bool = False
    """A macro gives a name."""
    wrappers: tuple[str, ...] = ()
    """The macros that pass their argument on to a probe."""


class _UnknownError(Exception):
    pass


class Includes:
    """For one run of the compiler over a build folder. Files are read once."""

    def __init__(self, build: Path, top: Path) -> None:
        self._path = cache(partial(_absolute, str(build)))
        # The cache's own files stand still, and its place is no part of a result.
        self._own = (f"{build.parent}/", f"{top}/", f"{(top / 'toolchains').resolve().parent}/")
        self._started = time.time_ns()
        self.consulted: dict[str, bool] = {}
        """Every path outside the cache that was read or looked for, and whether it was there."""
        self.complete = True
        """False once a compile may have depended on more."""
        self._content = cache(self._read)
        self._is_file = cache(self._look_for)
        self._included = cache(self._read_includes)
        self._probed = cache(self._read_probes)
        self._entries = cache(lambda folders: cache(lambda name: self._describe(name, folders)))
        self._signature = cache(self._sign)
        self._holders = cache(self._search)
        self._spellings = cache(self._spell)
        self._prefixes = cache(lambda folders: [f"{self._path(folder)}/" for folder in folders])

    def fingerprint(self, frontend: Frontend, read: Sequence[str]) -> str | None:
        """Changes if a compile that read these files would now read anything else. None if unknown."""
        try:
            entries = map(self._entries(frontend.folders), read)
            parts = (self._signature(frontend), *entries, *self._indirect(frontend, read))
            return hashlib.sha256(b"".join(parts)).hexdigest()
        except (_UnknownError, OSError):
            return None

    def changed(self) -> list[str]:
        """The files outside the cache that have come, gone or been saved during the run."""
        now = time.time_ns()
        return sorted(
            path
            for path, existed in dict(self.consulted).items()
            if os.path.exists(path) != existed  # noqa: PTH110
            or (existed and os.path.isfile(path) and self._started < last_change(path) <= now)  # noqa: PTH113
        )

    def content(self, name: str) -> bytes:
        """Of a file that has a fingerprint."""
        return self._content(self._path(name))[0]

    def options(self, frontend: Frontend) -> str:
        """Its command, wherever the cache lies."""
        command = "\0".join(frontend.command)
        for folder in self._own:
            command = command.replace(folder, "").replace(f"{folder[:-1]}=", "=")
        return command

    def _sign(self, frontend: Frontend) -> bytes:
        """Of the command, and of the files that it names, such as the device libraries."""
        named = (self._path(word.rpartition("=")[2]) for word in frontend.command)
        return _digest(
            self.options(frontend), [self._content(path)[1] for path in named if self._is_file(path)]
        )

    def _describe(self, name: str, folders: Sequence[str]) -> bytes:
        path = self._path(name)
        found = self._look_up(self._included(path), path, folders)
        # Whatever spelling led to it, a file that hides it has the same name below another folder.
        again = self._look_up(_Names(tuple(self._spellings(name, folders))), path, folders)
        return _digest(self._content(path)[1], found, again)

    def _indirect(self, frontend: Frontend, read: Sequence[str]) -> Iterable[bytes]:
        """What `__has_include` and its wrappers see, and what lies beside a file with a computed include."""
        paths = [self._path(name) for name in read]
        if any(probe in word for word in frontend.command for probe in _PROBES):
            raise _UnknownError
        probes = list(_PROBES)
        for probe in probes:
            for path in paths:
                if names := self._probed(path, probe):
                    if names.computed:
                        raise _UnknownError
                    probes += (wrapper for wrapper in names.wrappers if wrapper not in probes)
                    yield _digest(self._look_up(names, path, frontend.folders))
        computing = [path for path in paths if self._included(path).computed]
        for path in (path for path in computing if not self.is_toolchain(path)):
            spellings = (each for name in read for each in self._spellings(name, frontend.folders))
            yield _digest(self._look_up(_Names(quoted=tuple(spellings)), path, ()))

    def is_toolchain(self, path: str) -> bool:
        return path.startswith(self._own) and not path.startswith(self._own[0])

    def _spell(self, name: str, folders: Sequence[str]) -> list[str]:
        path = self._path(name)
        return [path.removeprefix(prefix) for prefix in self._prefixes(folders) if path.startswith(prefix)]

    def _look_up(self, names: _Names, asking: str, folders: Sequence[str]) -> bytes:
        """A byte for each place: whether the header is there."""
        beside = bytes(
            self._is_file(posixpath.join(posixpath.dirname(asking), name)) for name in names.quoted
        )
        return beside + b"".join(self._holders(name, folders) for name in names.searched)

    def _search(self, name: str, folders: Sequence[str]) -> bytes:
        if name.startswith("/"):
            return bytes([self._is_file(name)])
        return bytes(self._is_file(prefix + name) for prefix in self._prefixes(folders))

    def _read_includes(self, path: str) -> _Names:
        found = _INCLUDE.findall(self._content(path)[0])
        return _names(found, computed=any(not (angled or quoted) for angled, quoted in found))

    def _read_probes(self, path: str, probe: str) -> _Names | None:
        """Any use but a literal call, a plain wrapper or a test for the probe itself counts as computed."""
        content = self._content(path)[0]
        if probe.encode() not in content:
            return None
        text = re.sub(r"\\\r?\n", " ", content.decode("utf-8-sig", errors="surrogateescape"))
        plain, found, wrappers, computed = without_comments(text), [], [], False
        for use in re.finditer(rf"\b{probe}\b", without_literals(text)):
            before = plain[plain.rfind("\n", 0, use.start()) + 1 : use.start()]
            if _NAMING_A_MACRO.search(before):
                continue
            call, macro = _ARGUMENT.match(plain, use.end()), _DEFINITION.search(before)
            parameters = re.findall(r"\w+", macro[2]) if macro else []
            angled, quoted, word = call.groups("") if call else ("", "", "")
            if macro and parameters == [word]:
                wrappers.append(macro[1])
            elif quoted or (angled and set(parameters).isdisjoint(re.findall(r"\w+", angled))):
                found.append((os.fsencode(angled), os.fsencode(quoted)))
            else:
                computed = True
        return _names(found, computed, wrappers)

    def _read(self, path: str) -> tuple[bytes, bytes]:
        if not self._is_file(path):
            raise _UnknownError
        with open(path, "rb") as file:  # noqa: PTH123 - pathlib is slow for thousands of headers
            content = file.read()
        self._check_time(path)
        self._is_file(os.path.realpath(path))
        if b".inc" in content and _ASSEMBLER_INCLUDE.search(content):
            raise _UnknownError
        return content, hashlib.sha256(content).digest()

    def _look_for(self, path: str) -> bool:
        is_file = os.path.isfile(path)  # noqa: PTH113
        if not path.startswith(self._own):
            self.consulted[path] = is_file or os.path.exists(path)  # noqa: PTH110
        if is_file:
            self._check_time(path)
        return is_file

    def _check_time(self, path: str) -> None:
        """A file that was saved during the run may not be the one that the compiler saw."""
        if not path.startswith(self._own) and last_change(path) > self._started:
            raise _UnknownError


def _absolute(folder: str, name: str) -> str:
    """Only a leading `..` is resolved, since a later one may follow a link."""
    while name.startswith(("../", "./")) or name in ("..", "."):
        step, _, name = name.partition("/")
        if step == "..":
            folder = posixpath.dirname(folder)
    return posixpath.join(folder, name).rstrip("/")


def _names(found: Sequence[tuple[bytes, bytes]], computed: bool, wrappers: Sequence[str] = ()) -> _Names:
    searched = tuple(os.fsdecode(angled or quoted) for angled, quoted in found if angled or quoted)
    quoted = tuple(os.fsdecode(quoted) for _, quoted in found if quoted)
    return _Names(searched, quoted, computed, tuple(wrappers))


def _digest(*values: object) -> bytes:
    return hashlib.sha256(ascii(values).encode()).digest()
