"""What including some headers does, by the real preprocessor. The answer is kept in the cache."""

import hashlib
import os
import pickle
import re
import tempfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from rocbuild.base import process
from rocbuild.compiler.common_headers import defined_by
from rocbuild.compiler.depfile import listing_includes, locate, read_depfile
from rocbuild.compiler.includes import Frontend, Includes
from rocbuild.project.cpp.lexing import without_comments
from rocbuild.store import Store

_AREA = "header-effects"
_ON_DEVICE = re.compile(rb"__attribute__\(\((?:device|constant|managed)\)\)")
_ATTRIBUTE = re.compile(rb"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)|\[\[.*?\]\]")
_FUNCTION = re.compile(rb"[^;=({\[]*(?:\boperator\b|\((?!\s*[*&\d]))")
_CONSTANT = re.compile(rb"[^;=(*&]*\bconst(?:expr)?\b[^;=(*&]*[;={]")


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
class HeaderEffects:
    headers: Headers
    read: tuple[str, ...]
    """The files, in the order in which they were first opened."""
    fingerprint: str
    lines: str
    """A digest of the preprocessed lines, whatever their order."""
    definitions: frozenset[str]
    """Every `#define` and `#undef`."""
    has_device_state: bool
    """A precompiled header forgets that the host uses a device variable, which then becomes a constant."""

    def changes_since(self, earlier: "HeaderEffects | None" = None) -> set[str]:
        lines = self.definitions - earlier.definitions if earlier else self.definitions
        return set(re.findall(r"(?m)^#\w+ (\w+)", "\n".join(lines)))


class Preprocessor:
    def __init__(self, build: Path, includes: Includes, store: Store, env: Mapping[str, str], identity: str):
        self._build, self.includes, self._store = build, includes, store
        self._env, self._identity = env, identity
        self._mentions = cache(self._search)

    def earlier(self, headers: Headers, frontend: Frontend) -> HeaderEffects | None:
        if not (kept := self._store.read(_AREA, self._entry(headers))):
            return None
        effects: HeaderEffects = pickle.loads(zlib.decompress(kept))
        return effects if self.includes.fingerprint(frontend, effects.read) == effects.fingerprint else None

    def preprocess(self, headers: Headers, frontend: Frontend) -> tuple[process.Result, HeaderEffects | None]:
        with tempfile.TemporaryDirectory(dir=self._build) as folder:
            output, depfile = Path(folder, "text"), Path(folder, "files")
            options = ("-E", "-P", "-dD", "-o", str(output), *listing_includes(str(depfile)))
            result = headers.compile(headers.text, *options, cwd=self._build, env=self._env)
            if not result.ok:
                return result, None
            text, read = output.read_bytes(), tuple(read_depfile(depfile))
        if not (fingerprint := self.includes.fingerprint(frontend, read)):
            return result, None
        lines = sorted(filter(None, map(bytes.strip, text.splitlines())))
        digest = hashlib.sha256(b"\n".join(lines)).hexdigest()
        definitions = frozenset(map(os.fsdecode, re.findall(rb"(?m)^#(?:define|undef) .*", text)))
        effects = HeaderEffects(headers, read, fingerprint, digest, definitions, _has_device_state(text))
        self._store.write(_AREA, self._entry(headers), zlib.compress(pickle.dumps(effects), 1))
        return result, effects

    def files(self, effects: HeaderEffects) -> list[str]:
        return locate(effects.read, self._build)

    def state(self, effects: HeaderEffects) -> object:
        """The times count too, since clang may reject a precompiled header whose inputs have others."""
        return effects.fingerprint, [(path, Path(path).stat().st_mtime_ns) for path in self.files(effects)]

    def mentions(self, effects: HeaderEffects, macro: str) -> bool:
        word = re.compile(rf"\b{re.escape(macro)}\b")
        if any(word.search(flag.partition("=")[2]) for flag in effects.headers.command if defined_by(flag)):
            return True
        return any(self._mentions(name, macro) for name in effects.read)

    def _search(self, name: str, macro: str) -> bool:
        content = self.includes.content(name)
        if macro.encode() not in content:
            return False
        return bool(re.search(rf"\b{re.escape(macro)}\b", without_comments(content.decode(errors="replace"))))

    def _entry(self, headers: Headers) -> str:
        return hashlib.sha256(ascii((self._identity, headers)).encode()).hexdigest()[:24]


def _has_device_state(text: bytes) -> bool:
    """Whether anything that is declared for the device is other than a function or a constant."""
    for found in _ON_DEVICE.finditer(text):
        start = text.rfind(b"\n", 0, found.start()) + 1
        if text.startswith(b"#", start):
            continue
        before = re.split(rb"[;{}]", text[start : found.start()])[-1]
        after = _ATTRIBUTE.sub(b"", text[found.end() : found.end() + 1000])
        if not (_FUNCTION.match(after) or _CONSTANT.match(_ATTRIBUTE.sub(b"", before) + after)):
            return True
    return False
