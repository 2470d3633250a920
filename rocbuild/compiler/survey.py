"""What including some headers does: the files that it reads, and the macros that it changes or consults."""

import hashlib
import re
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from rocbuild.base import process
from rocbuild.compiler.depfile import listing_includes, locate, read_depfile
from rocbuild.compiler.sharing import defined_by
from rocbuild.project.cpp.lexing import without_comments
from rocbuild.store import atomic_write


@dataclass(frozen=True)
class Headers:
    """Headers in a row, as one pass sees them."""

    names: tuple[str, ...]
    command: tuple[str, ...]

    @property
    def text(self) -> str:
        return "".join(f"#include <{name}>\n" for name in self.names)

    def first(self, count: int) -> "Headers":
        return replace(self, names=self.names[:count])

    def compile(self, text: str, *arguments: str | Path, cwd: Path, env: Mapping[str, str]) -> process.Result:
        """The text comes from standard input, so that no cached result comes to depend on a file of ours."""
        piped = ("/bin/sh", "-c", 'printf %s "$0" | "$@" -', text)
        return process.run((*piped, *self.command, "-Qunused-arguments", *arguments), env=env, cwd=cwd)


@dataclass(frozen=True)
class Input:
    path: str
    content: bytes
    modified: int

    @staticmethod
    def read(path: str) -> "Input":
        file = Path(path)
        return Input(path, file.read_bytes(), file.stat().st_mtime_ns)

    @cached_property
    def state(self) -> tuple[str, int, int]:
        """The time counts too, since clang may reject a precompiled header whose inputs have another."""
        return self.path, zlib.crc32(self.content), self.modified


@dataclass(frozen=True)
class Survey:
    headers: Headers
    inputs: tuple[Input, ...]
    definitions: frozenset[str]
    """Every `#define` in force afterwards."""
    _mentioned: dict[str, bool] = field(default_factory=dict)

    def changes_since(self, earlier: "Survey") -> set[str]:
        return set(re.findall(r"#define (\w+)", "\n".join(self.definitions ^ earlier.definitions)))

    def mentions(self, macro: str) -> bool:
        if macro not in self._mentioned:
            self._mentioned[macro] = self._search(macro)
        return self._mentioned[macro]

    def reads_from(self, folder: Path) -> bool:
        prefix = f"{folder.resolve()}/"
        return any(file.path.startswith(prefix) for file in self.inputs)

    @cached_property
    def state(self) -> str:
        """Changes whenever one of the files does."""
        return _digest([file.state for file in self.inputs])

    def _search(self, macro: str) -> bool:
        word, needle = re.compile(rf"\b{re.escape(macro)}\b"), macro.encode()
        if any(word.search(flag.partition("=")[2]) for flag in self.headers.command if defined_by(flag)):
            return True
        texts = (file.content for file in self.inputs if needle in file.content)
        return any(word.search(without_comments(text.decode(errors="replace"))) for text in texts)


class Surveyor:
    """Keeps its results in the build folder: after one edit, surveying would take longer than compiling."""

    def __init__(self, build: Path, env: Mapping[str, str], identity: str) -> None:
        self.build = build
        self._env = env
        self._identity = identity
        self._read: Callable[[str], Input] = cache(Input.read)

    def earlier(self, headers: Headers) -> Survey | None:
        with suppress(OSError):
            survey = self._load(headers)
            if self._file(headers, "done").read_text() == survey.state:
                return survey
        return None

    def preprocess(self, headers: Headers) -> process.Result:
        """Once this has succeeded, `earlier` has the survey."""
        done = self._file(headers, "done")
        done.parent.mkdir(exist_ok=True)
        done.unlink(missing_ok=True)
        outputs = ("-o", str(self._file(headers, "macros")), *listing_includes(str(self._file(headers, "d"))))
        result = headers.compile(headers.text, "-E", "-dM", *outputs, cwd=self.build, env=self._env)
        if result.ok:
            atomic_write(done, self._load(headers).state.encode())
        return result

    def _load(self, headers: Headers) -> Survey:
        inputs = map(self._read, locate(read_depfile(self._file(headers, "d")), self.build))
        definitions = self._file(headers, "macros").read_text(errors="replace").splitlines()
        return Survey(headers, tuple(inputs), frozenset(definitions))

    def _file(self, headers: Headers, kind: str) -> Path:
        return self.build / "rocbuild-surveys" / f"{_digest((self._identity, headers))[:24]}.{kind}"


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
