"""Compiling a build's units: plainly, or as cached host and device passes with the same result."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from rocbuild.base import process
from rocbuild.base.progress import Progress
from rocbuild.compiler import bundle
from rocbuild.compiler.cache import CompileCache
from rocbuild.compiler.preamble import Outliner
from rocbuild.compiler.precompiled import PrecompiledHeaders
from rocbuild.compiler.precompiler import Precompiler
from rocbuild.compiler.slots import Job, Slots, ran_out_of_memory
from rocbuild.compiler.stamps import Stamps
from rocbuild.compiler.survey import Surveyor
from rocbuild.compiler.unit import Pass, Unit

_FIRST = float("inf")
_BYTES_PER_SMALL_FILE = 30_000
"""What any source costs before its own code, in the unit of the progress estimate."""


@dataclass(frozen=True)
class Settings:
    build: Path
    env: Mapping[str, str]
    log: Path
    jobs: int
    precompiler: Precompiler
    cache: CompileCache | None
    """None compiles each unit with its own unchanged command."""
    identity: str
    """An earlier run's outputs stand only if it had the same value here."""
    only_arch: str | None = None
    """Compile this arch's device code into the cache, and nothing else."""
    keep_going: bool = False


@dataclass(frozen=True)
class Failure:
    unit: Unit
    result: process.Result


@dataclass
class Tally:
    """What was really compiled."""

    device: Counter[str] = field(default_factory=Counter)
    host: int = 0
    cached: int = 0
    whole: int = 0
    """Units compiled with one ordinary command."""
    precompiled_headers: int = 0
    without_header: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    """The time that the jobs of each kind ran for."""


def compile_units(
    units: Sequence[Unit], settings: Settings, tally: Tally, progress: Progress
) -> list[Failure]:
    with ThreadPoolExecutor(settings.jobs) as pool:
        return asyncio.run(_Run(units, settings, tally, progress, pool).all())


class _Run:
    def __init__(
        self,
        units: Sequence[Unit],
        settings: Settings,
        tally: Tally,
        progress: Progress,
        pool: ThreadPoolExecutor,
    ) -> None:
        outliner = Outliner(settings.build)
        outlines = {unit: outliner.outline(unit) for unit in units}
        self._cost = {unit: outline.size + _BYTES_PER_SMALL_FILE for unit, outline in outlines.items()}
        self._settings = settings
        self._stamps = Stamps(settings.build, settings.identity)
        self._dry_run = cache(lambda what: asyncio.create_task(self._bundling(what, "a dry run", None)))
        self._tally = tally
        self._progress = progress
        self._slots = Slots(settings.jobs, pool, progress.note)
        run_for_header = partial(self._job, kind="headers", name="a precompiled header", priority=_FIRST)
        surveyor = Surveyor(settings.build, settings.precompiler.env, settings.identity)
        self._headers = PrecompiledHeaders(outlines, surveyor, settings.precompiler, run_for_header)

    async def all(self) -> list[Failure]:
        started, done, failures = time.monotonic(), [], []
        tasks = {asyncio.create_task(self._unit(unit)): unit for unit in self._cost}
        self._progress.advance(0, len(tasks), "files")
        for next_done in asyncio.as_completed(tasks):
            unit, result = await next_done
            if result and not result.ok:
                failures.append(Failure(unit, result))
                if not self._settings.keep_going:
                    break
            done.append(self._cost[unit])
            left = (time.monotonic() - started) * (sum(self._cost.values()) / sum(done) - 1)
            self._progress.advance(len(done), len(tasks), unit.name, left)
        self._tally.precompiled_headers += self._settings.precompiler.made
        return failures

    async def _unit(self, unit: Unit) -> tuple[Unit, process.Result | None]:
        (self._settings.build / unit.output).parent.mkdir(parents=True, exist_ok=True)
        store = self._settings.cache
        if store and "-fgpu-rdc" not in unit.flags:
            result = await self._in_passes(unit, store)
            if result is None or result.ok or ran_out_of_memory(result):
                return unit, result
        return unit, await self._whole(unit)

    async def _whole(self, unit: Unit) -> process.Result | None:
        step, resumable = unit.whole(), self._settings.cache is None
        if resumable and self._stamps.is_current(step):
            return None
        result = await self._job(partial(self._run_whole, step), "whole", unit.name, self._cost[unit])
        self._tally.whole += 1
        if resumable and result.ok:
            self._stamps.record(step)
        return result

    def _run_whole(self, step: Pass) -> process.Result:
        settings = self._settings
        env = {**settings.env, **(settings.cache.heap if settings.cache else {})}
        return process.run(step.command, env=env, cwd=settings.build, log=settings.log)

    async def _in_passes(self, unit: Unit, cache: CompileCache) -> process.Result | None:
        """The first failure, else the last result; None when there is nothing to do."""
        only = self._settings.only_arch
        devices = [unit.device(arch) for arch in unit.archs if only in (None, arch)]
        results = await asyncio.gather(*(self._pass(step, cache) for step in devices))
        failure = next((result for result in results if not result.ok), None)
        if failure or only:
            return failure
        if not devices:
            return await self._pass(unit.whole(), cache)

        printed = await self._dry_run(bundle.dry_run(unit))
        path = f"{unit.output}.hipfb"
        command = bundle.bundler_command(printed.output, {str(s.arch): s.output for s in devices}, path)
        if command is None:
            return await self._whole(unit)
        bundled = await self._bundling(command, unit.name, self._settings.log)
        return await self._pass(unit.host(path), cache) if bundled.ok else bundled

    async def _pass(self, step: Pass, cache: CompileCache) -> process.Result:
        # A remote cache may still lack what this folder has.
        if not cache.is_shared and self._stamps.is_current(step):
            self._tally.cached += 1
            return process.Result(0, "")
        result = await self._through_cache(step, cache)
        if result.ok:
            self._stamps.record(step)
        return result

    async def _through_cache(self, step: Pass, cache: CompileCache) -> process.Result:
        unit = step.unit
        if (found := await self._job(partial(cache.fetch, step), "cache", unit.name, _FIRST)).ok:
            self._tally.cached += 1
            return found
        header = await self._headers.for_pass(step)
        if header is None and unit.name not in self._tally.without_header:
            self._tally.without_header.append(unit.name)
        job = partial(cache.compile, step, header, self._settings.log)
        result = await self._job(job, "device" if step.arch else "host", unit.name, self._cost[unit])
        if step.arch:
            self._tally.device[step.arch] += 1
        else:
            self._tally.host += 1
        return result

    async def _bundling(self, command: process.Command, name: str, log: Path | None) -> process.Result:
        job = partial(process.run, command, env=self._settings.env, cwd=self._settings.build, log=log)
        return await self._job(job, "bundle", name, _FIRST)

    async def _job(self, job: Job, kind: str, name: str, priority: float) -> process.Result:
        elapsed = []

        def timed() -> process.Result:
            started = time.monotonic()
            result = job()
            elapsed.append(time.monotonic() - started)
            return result

        result = await self._slots.run(timed, name, priority)
        self._tally.seconds[kind] = round(self._tally.seconds.get(kind, 0) + sum(elapsed), 2)
        if kind not in ("cache", "bundle"):
            process.append_log(self._settings.log, f"# {kind}: {name} took {sum(elapsed):.1f} s\n")
        return result
