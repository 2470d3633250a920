"""Making precompiled headers. Each is a cache entry, which every build with the same flags can use."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rocbuild.base import process
from rocbuild.compiler.deferred_checks import forget_deferred_checks
from rocbuild.compiler.header_effects import Headers
from rocbuild.compiler.scheduler import ran_out_of_memory
from rocbuild.store import Store

AREA = "precompiled"

_NAME = "header.pch"
_EMIT = ("-S", "-Xclang", "-emit-pch", "-fpch-instantiate-templates")
_MEMBER = re.compile(r"(.*>)::~?\w+")


class PrecompileError(Exception):
    def __init__(self, result: process.Result) -> None:
        self.result = result


@dataclass
class Precompiler:
    store: Store
    env: Mapping[str, str]
    identity: str
    """Of the compiler."""
    made: int = 0

    def make(self, headers: Headers, state: object, upon: Path | None) -> Path:
        """A base, or a layer upon the header of all but the last. `state` changes with any of their files."""
        entry = partial(self._entry, headers, state)
        parsed = entry(upon, lambda output: self._emit(headers, headers.text, output, upon))
        return parsed if upon else entry(parsed, lambda output: self._add_vtables(headers, parsed, output))

    def _lighten(self, header: Path, compiler: str) -> None:
        forget_deferred_checks(header, process.run((compiler, "--version"), env=self.env).output)

    def _entry(
        self, headers: Headers, state: object, upon: Path | None, write: Callable[[Path], process.Result]
    ) -> Path:
        def fill(folder: Path) -> None:
            if not (result := write(folder / _NAME)).ok:
                raise PrecompileError(result)
            self._lighten(folder / _NAME, headers.command[0])
            self.made += upon is not None

        inputs = (self.identity, headers, state, upon, upon and upon.stat().st_mtime_ns)
        key = hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]
        return self.store.ensure(AREA, key, fill) / _NAME

    def _emit(self, headers: Headers, text: str, output: Path, upon: Path | None = None) -> process.Result:
        chained = ("-include-pch", upon) if upon else ()
        return self._compile(headers, text, *_EMIT, *chained, "-o", output)

    def _add_vtables(self, headers: Headers, parsed: Path, output: Path) -> process.Result:
        """Make clang instantiate now the virtual functions that it would leave to every source.

        A precompiled header postpones its vtables, and torch's take seconds. A trace of an empty source
        names the classes; deriving a local class from each instantiates its virtual functions, and emits
        nothing while the enclosing inline function stays unused.
        """
        trace = output.with_suffix(".json")
        tracing = ("-Xclang", f"-ftime-trace={trace}", "-Xclang", "-ftime-trace-granularity=100")
        traced = self._compile(headers, "", "-fsyntax-only", "-include-pch", parsed, *tracing)
        if ran_out_of_memory(traced):
            return traced
        events = json.loads(trace.read_text())["traceEvents"] if traced.ok and trace.exists() else []
        trace.unlink(missing_ok=True)
        classes, busy_until = set(), 0
        for event in sorted((e for e in events if e["name"] == "InstantiateFunction"), key=lambda e: e["ts"]):
            if event["ts"] >= busy_until:
                busy_until = event["ts"] + event["dur"]
                classes.update(_MEMBER.findall(event["args"]["detail"]))
        users = (f"{{ using B = {name}; struct D : B {{ ~D() {{}} }}; }}\n" for name in sorted(classes))
        result = self._emit(
            headers, f"inline void rocbuild_use_vtables() {{\n{''.join(users)}}}\n", output, parsed
        )
        return result if result.ok or ran_out_of_memory(result) else self._emit(headers, "", output, parsed)

    def _compile(self, headers: Headers, text: str, *arguments: str | Path) -> process.Result:
        # A header remembers the folder that it was made in, so that must outlast any build's. It is as
        # deep in the cache as a build folder, which keeps the relative paths to the toolchain valid.
        home = self.store.ensure(AREA, "home", lambda folder: (folder / "build").mkdir())
        return headers.compile(text, *arguments, cwd=home / "build", env=self.env)
