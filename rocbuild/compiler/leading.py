"""Precompiling a header of the engine's own, where several sources start by including it.

Nothing precedes such a header, so nothing can change its meaning. It is kept in the build folder.
"""

import hashlib
import posixpath
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from rocbuild.base import process
from rocbuild.compiler.depfile import listing_includes
from rocbuild.compiler.precompiler import Precompiler
from rocbuild.compiler.slots import Job
from rocbuild.compiler.stamps import Stamps
from rocbuild.compiler.timeline import fork
from rocbuild.compiler.unit import Pass, Unit
from rocbuild.project.cpp.directives import read_directives
from rocbuild.project.cpp.lexing import without_comments

_MIN_USERS = 4
_MAX_DEPTH = 8
# The stamps go by content, and copying the source changes its times.
_EMIT = ("-S", "-Xclang", "-emit-pch", "-Xclang", "-fno-pch-timestamp")


class LeadingHeaders:
    def __init__(
        self,
        units: Iterable[Unit],
        build: Path,
        stamps: Stamps,
        precompiler: Precompiler,
        run: Callable[[Job], Awaitable[process.Result]],
    ) -> None:
        self._build, self._stamps, self._precompiler, self._run = build, stamps, precompiler, run
        self._start_of = cache(self._read_start)
        self._made = cache(lambda step: fork(self._make(step)))
        # A header is told by its path as spelled, which is what `__FILE__` gives.
        chains = {
            unit: [replace(unit, source=each, output="") for each in self._chain(unit)] for unit in units
        }
        users = Counter(header for chain in chains.values() for header in chain)
        shared = (
            (unit, [each for each in chain if users[each] >= _MIN_USERS]) for unit, chain in chains.items()
        )
        self._assigned = {unit: headers[0] for unit, headers in shared if headers}

    async def for_pass(self, step: Pass) -> Path | None:
        if (header := self._assigned.get(step.unit)) is None:
            return None
        name = hashlib.sha256(repr((header.source, header.flags, step.side)).encode()).hexdigest()[:16]
        return await self._made(Pass(header, step.side, f"rocbuild-headers/{name}.pch", stop=_EMIT))()

    async def _make(self, step: Pass) -> Path | None:
        output = self._build / step.output
        if not self._stamps.is_current(step):
            output.parent.mkdir(exist_ok=True)
            command = (*step.command, *listing_includes(step.depfile))
            if not (await self._run(partial(self._precompiler.own, command, output, self._build))).ok:
                return None
            self._stamps.record(step)
        return output

    def _chain(self, unit: Unit) -> Iterator[str]:
        """The header with which the source starts, the one with which that starts, and so on."""
        path = "" if any(flag.startswith(("-include", "-imacros")) for flag in unit.flags) else unit.source
        for _ in range(_MAX_DEPTH):
            if path := path and self._start_of(path)[1]:
                yield from [path] if self._start_of(path)[0] else []

    def _read_start(self, path: str) -> tuple[bool, str]:
        """Whether a file is read only once, and the header beside it that it includes before all else."""
        file = self._build / path
        text = file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""
        code, once, end = without_comments(text), False, 0
        for directive in read_directives(text):
            if code[end : directive.start].strip():
                break
            if (directive.name, directive.argument) != ("pragma", "once"):
                header = posixpath.join(posixpath.dirname(path), directive.header or "")
                is_beside = directive.argument.startswith('"') and (self._build / header).is_file()
                return once, header if is_beside else ""
            once, end = True, directive.end
        return once, ""
