"""Choosing each pass's precompiled header: only ever one that is shown not to alter the source."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from rocbuild.base import process
from rocbuild.compiler.common_headers import SharedHeaders, assign_headers, defined_by
from rocbuild.compiler.header_effects import HeaderEffects, Headers, Preprocessor
from rocbuild.compiler.includes import Frontend
from rocbuild.compiler.preamble import Outline, Preamble
from rocbuild.compiler.precompiler import PrecompileError, Precompiler
from rocbuild.compiler.scheduler import Job
from rocbuild.compiler.timeline import fork
from rocbuild.compiler.unit import Pass, Unit


@dataclass
class PrecompiledHeaders:
    outlines: Mapping[Unit, Outline]
    build: Path
    preprocessor: Preprocessor
    precompiler: Precompiler
    frontend: Callable[[Sequence[str]], Awaitable[Frontend | None]]
    run: Callable[[Job], Awaitable[process.Result]]

    def __post_init__(self) -> None:
        self._assigned = dict(assign_headers(self.outlines))
        self._effects = cache(lambda headers: fork(self._preprocess(headers)))
        self._made = cache(lambda headers: fork(self._make(headers)))

    async def for_pass(self, step: Pass) -> Path | None:
        """The precompiled header for a pass, made at the first request. None where there must be none."""
        if (assigned := self._assigned.get(step.unit)) is None:
            return None
        headers = await self._most_shared(step, assigned)
        preambles: list[Preamble] = []
        for _, preamble in assigned.chain:
            if not await self._commutes_with_macros(headers.first(len(preambles) + 1), preamble):
                break
            preambles.append(preamble)
        while preambles:
            chosen, last = headers.first(len(preambles)), max(preambles, key=lambda each: len(each.includes))
            if await self._commutes_with_includes(chosen, last) and (made := await self._made(chosen)()):
                return made
            preambles.pop()
        return None

    async def _most_shared(self, step: Pass, assigned: SharedHeaders) -> Headers:
        """The headers, without those of the source's own macros that mean nothing to them."""

        def without(macros: Collection[str]) -> Headers:
            flags = (flag for flag in step.unit.flags if defined_by(flag) not in macros)
            command = (step.unit.compiler, *flags, *step.side, "-x", step.unit.language)
            return Headers(tuple(name for name, _ in assigned.chain), command)

        unused = assigned.own_macros
        while effects := await self._effects(without(unused))():
            # A macro that matters can bring in more files, which may mention another.
            if not (used := {macro for macro in unused if self.preprocessor.mentions(effects, macro)}):
                return effects.headers
            unused -= used
        return without(())

    async def _commutes_with_macros(self, headers: Headers, preamble: Preamble) -> bool:
        """Whether the last of the headers and the directives before it mean nothing to each other."""
        before, after = await self._effects(headers.first(-1))(), await self._effects(headers)()
        if not (before and after) or after.has_device_state:
            return False
        if any(path.startswith(f"{self.build.parent}/") for path in self.preprocessor.files(after)):
            return False  # a file of the engine's hides one that the headers include
        if preamble.tested & after.changes_since(before) or preamble.changed & after.changes_since():
            return False
        return not any(self.preprocessor.mentions(after, macro) for macro in preamble.changed)

    async def _commutes_with_includes(self, headers: Headers, preamble: Preamble) -> bool:
        """Whether they pass only headers of torch and the toolchain, and all come out as the same lines."""
        own = await self._effects(headers)()
        ordinary = await self._effects(replace(headers, names=preamble.includes))()
        if not (own and ordinary):
            return False
        moved, files = self.preprocessor.files(own), self.preprocessor.files(ordinary)
        if not set(moved) <= set(files):
            return False
        position = {path: at for at, path in enumerate(files)}
        passed = set(files[: max(map(position.__getitem__, moved))]) - set(moved)
        base = headers.names[0]
        torch = next((path.removesuffix(base) for path in moved if path.endswith(f"/{base}")), moved[0])
        if not all(
            path.startswith(torch) or self.preprocessor.includes.is_toolchain(path) for path in passed
        ):
            return False
        if own.lines == ordinary.lines:
            return True
        together = await self._effects(replace(headers, names=(*headers.names, *preamble.includes)))()
        return together is not None and together.lines == ordinary.lines

    async def _preprocess(self, headers: Headers) -> HeaderEffects | None:
        frontend, results = await self.frontend(headers.command), []
        if frontend is None:
            return None
        if effects := self.preprocessor.earlier(headers, frontend):
            return effects

        def job() -> process.Result:
            result, effects = self.preprocessor.preprocess(headers, frontend)
            results.append(effects)
            return result

        await self.run(job)
        return results[-1]

    async def _make(self, headers: Headers) -> Path | None:
        effects = await self._effects(headers)()
        upon = await self._made(headers.first(-1))() if headers.names[1:] else None
        if effects is None or (headers.names[1:] and upon is None):
            return None
        made: list[Path] = []

        def job() -> process.Result:
            try:
                made.append(self.precompiler.make(headers, self.preprocessor.state(effects), upon))
            except PrecompileError as error:
                return error.result
            return process.Result(0, "")

        return made[0] if (await self.run(job)).ok else None
