"""Choosing each pass's precompiled header: only ever one that cannot alter the source."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import cache, partial
from pathlib import Path

from rocbuild.base import process
from rocbuild.compiler.preamble import Outline, Preamble
from rocbuild.compiler.precompiler import PrecompileError, Precompiler
from rocbuild.compiler.sharing import SharedHeaders, assign_headers, defined_by
from rocbuild.compiler.slots import Job
from rocbuild.compiler.survey import Headers, Survey, Surveyor
from rocbuild.compiler.timeline import fork
from rocbuild.compiler.unit import Pass, Unit

Run = Callable[[Job], Awaitable[process.Result]]


class PrecompiledHeaders:
    def __init__(
        self, outlines: Mapping[Unit, Outline], surveyor: Surveyor, precompiler: Precompiler, run: Run
    ):
        self._assigned = dict(assign_headers(outlines))
        self._precompiler = precompiler
        self._surveyor = surveyor
        self._run = run
        self._surveyed = cache(lambda headers: fork(self._survey(headers)))
        self._made = cache(lambda headers: fork(self._make(headers)))

    async def for_pass(self, step: Pass) -> Path | None:
        """The precompiled header for a pass, made at the first request. None where there must be none."""
        if (assigned := self._assigned.get(step.unit)) is None:
            return None
        headers = await self._most_shared(step, assigned)
        best = None
        for count, (_, preamble) in enumerate(assigned.chain, 1):
            safe = await self._is_safe(headers.first(count), preamble)
            if not (made := safe and await self._made(headers.first(count))()):
                break
            best = made
        return best

    async def _most_shared(self, step: Pass, assigned: SharedHeaders) -> Headers:
        """The headers, without those of the source's own macros that mean nothing to them."""

        def without(macros: Collection[str]) -> Headers:
            flags = (flag for flag in step.unit.flags if defined_by(flag) not in macros)
            command = (step.unit.compiler, *flags, *step.side, "-x", step.unit.language)
            return Headers(tuple(name for name, _ in assigned.chain), command)

        unused = assigned.own_macros
        while survey := await self._surveyed(without(unused))():
            # A macro that matters can bring in more files, which may mention another.
            if not (used := set(filter(survey.mentions, unused))):
                return survey.headers
            unused -= used
        return without(())

    async def _is_safe(self, headers: Headers, preamble: Preamble) -> bool:
        """Whether the last of the headers can come before the source's first line without effect."""
        before, after = await self._surveyed(headers.first(-1))(), await self._surveyed(headers)()
        if not (before and after):
            return False
        if after.reads_from(self._surveyor.build.parent):
            return False  # a file of the engine's hides one that the headers include
        return not (
            preamble.tested & after.changes_since(before) or any(map(after.mentions, preamble.changed))
        )

    async def _survey(self, headers: Headers) -> Survey | None:
        if survey := self._surveyor.earlier(headers):
            return survey
        await self._run(partial(self._surveyor.preprocess, headers))
        return self._surveyor.earlier(headers)

    async def _make(self, headers: Headers) -> Path | None:
        survey = await self._surveyed(headers)()
        upon = await self._made(headers.first(-1))() if headers.names[1:] else None
        made: list[Path] = []

        def job() -> process.Result:
            assert survey
            try:
                made.append(self._precompiler.layer(survey, upon) if upon else self._precompiler.base(survey))
            except PrecompileError as error:
                return error.result
            return process.Result(0, "")

        return made[0] if (await self._run(job)).ok else None
