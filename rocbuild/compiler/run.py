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
from rocbuild.compiler import bundle, codegen
from rocbuild.compiler.cache import CompileCache, Recipe
from rocbuild.compiler.depfile import read_depfile
from rocbuild.compiler.header_effects import Preprocessor
from rocbuild.compiler.includes import Frontend, Includes
from rocbuild.compiler.preamble import Outliner
from rocbuild.compiler.precompiled import PrecompiledHeaders
from rocbuild.compiler.precompiler import Precompiler
from rocbuild.compiler.scheduler import Job, Slots, ran_out_of_memory
from rocbuild.compiler.timeline import Timeline, fork, together
from rocbuild.compiler.unit import Pass, Unit
from rocbuild.store import sha256_of

_FIRST = 1e12
_HOST_ONLY = 1e11
_BRIEF = ("cache", "bundle", "listing", "link")
_ON_DEVICE = ("optimise", "listing", "code", "part", "link")
_BYTES_PER_SMALL_FILE = 30_000
"""What any source costs before its own code, in the unit of the progress estimate."""


@dataclass(frozen=True)
class CompileSettings:
    build: Path
    env: Mapping[str, str]
    log: Path
    jobs: int
    precompiler: Precompiler
    cache: CompileCache | None
    """None compiles each unit with its own unchanged command."""
    includes: Includes
    only_arch: str | None = None
    """Compile this arch's device code into the cache, and nothing else."""
    keep_going: bool = False
    omitted_dtypes: tuple[str, ...] = ()
    """Those whose kernels are left out, where a file is compiled in parts."""
    timeline: Timeline = field(default_factory=Timeline)
    absent: dict[Unit, set[str]] = field(default_factory=dict)
    """Receives the kernels that were left out of each unit."""


@dataclass(frozen=True)
class CompileFailure:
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
    parts: int = 0
    """The jobs into which long device passes were split."""
    left_out: int = 0
    """Units that the build does without."""
    precompiled_headers: int = 0
    without_header: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    """The time that the jobs of each kind ran for."""


def compile_units(
    units: Sequence[Unit], settings: CompileSettings, tally: Tally, progress: Progress
) -> list[CompileFailure]:
    with ThreadPoolExecutor(settings.jobs) as pool:
        return asyncio.run(_Run(units, settings, tally, progress, pool).all())


class _Run:
    def __init__(
        self,
        units: Sequence[Unit],
        settings: CompileSettings,
        tally: Tally,
        progress: Progress,
        pool: ThreadPoolExecutor,
    ) -> None:
        outliner = Outliner(settings.build)
        outlines = {unit: outliner.outline(unit) for unit in units}
        self._cost = {unit: outline.size + _BYTES_PER_SMALL_FILE for unit, outline in outlines.items()}
        # A source without GPU code takes seconds, so a fault in it need not wait for minutes of kernels.
        self._priority = {unit: cost + (0 if unit.archs else _HOST_ONLY) for unit, cost in self._cost.items()}
        self._settings = settings
        self._dry_run = cache(lambda what: fork(self._bundling(what, "a dry run", None)))
        self._unwitnessed: set[Unit] = set()
        self._tally = tally
        self._progress = progress
        self._slots = Slots(settings.jobs, pool, progress.note)
        run_for_header = partial(self._job, kind="headers", name="a precompiled header", priority=_FIRST)
        build, precompiler = settings.build, settings.precompiler
        preprocessor = Preprocessor(
            build, settings.includes, precompiler.store, precompiler.env, precompiler.identity
        )
        self._headers = PrecompiledHeaders(
            outlines, build, preprocessor, precompiler, self._frontend, run_for_header
        )

    async def all(self) -> list[CompileFailure]:
        started, done, failures = time.monotonic(), [], []
        headers_before = self._settings.precompiler.made
        self._settings.timeline.follow_all()
        tasks = {asyncio.create_task(self._unit(unit)): unit for unit in self._cost}
        self._progress.advance(0, len(tasks), "files")
        for next_done in asyncio.as_completed(tasks):
            unit, result = await next_done
            if result and not result.ok:
                failures.append(CompileFailure(unit, result))
                if not self._settings.keep_going:
                    break
            done.append(self._cost[unit])
            left = (time.monotonic() - started) * (sum(self._cost.values()) / sum(done) - 1)
            self._progress.advance(len(done), len(tasks), unit.name, left)
        self._tally.precompiled_headers += self._settings.precompiler.made - headers_before
        return failures

    async def _unit(self, unit: Unit) -> tuple[Unit, process.Result | None]:
        (self._settings.build / unit.output).parent.mkdir(parents=True, exist_ok=True)
        store = self._settings.cache
        if store and "-fgpu-rdc" not in unit.flags:
            result = await self._in_passes(unit, store)
            if result is None or result.ok or ran_out_of_memory(result):
                return unit, result
        return unit, await self._whole(unit)

    async def _whole(self, unit: Unit) -> process.Result:
        self._tally.whole += 1
        self._settings.includes.complete = False  # it lists nothing that only a device pass includes
        return await self._job(
            partial(self._run_whole, unit.whole()), "whole", unit.name, self._priority[unit]
        )

    def _run_whole(self, step: Pass) -> process.Result:
        settings = self._settings
        env = {**settings.env, **(settings.cache.heap if settings.cache else {})}
        return process.run(step.command, env=env, cwd=settings.build, log=settings.log)

    async def _in_passes(self, unit: Unit, cache: CompileCache) -> process.Result | None:
        """The first failure, else the last result; None when there is nothing to do."""
        only = self._settings.only_arch
        archs = [arch for arch in unit.archs if only in (None, arch)]
        self._settings.absent.pop(unit, None)
        results = await together(self._device(unit, arch, cache) for arch in archs)
        failure = next((result for result in results if not result.ok), None)
        if failure or only:
            return failure
        if not archs:
            return await self._host(unit.whole(), cache)

        printed = await self._dry_run(bundle.dry_run(unit))()
        path, code_objects = f"{unit.output}.hipfb", {arch: unit.device(arch).output for arch in archs}
        command = bundle.bundler_command(printed.output, code_objects, path)
        if command is None:
            return await self._whole(unit)
        bundled = await self._bundling(command, unit.name, self._settings.log)
        return await self._host(unit.host(path), cache) if bundled.ok else bundled

    async def _device(self, unit: Unit, arch: str, cache: CompileCache) -> process.Result:
        backend = codegen.Backend.read((await self._dry_run(codegen.dry_run(unit, arch))()).output)
        result, compiled = await self._pass(unit.bitcode(arch) if backend else unit.device(arch), cache)
        if result.ok and unit in self._unwitnessed:
            return process.Result(1, "")  # what follows is keyed by the bitcode, which may not tell all
        if backend and result.ok:

            async def run(job: Job, kind: str) -> process.Result:
                return await self._job(
                    job, kind, unit.name, _FIRST if kind in _BRIEF else self._priority[unit]
                )

            frontend = await self._frontend(unit.device(arch).start)
            options = self._settings.includes.options(frontend) if frontend else ""
            code = codegen.CodeGeneration(unit, arch, backend, options, cache, self._settings.log, run)
            result = await code.generate(self._settings.omitted_dtypes)
            compiled |= code.compiled
            self._tally.parts += code.parts
            if code.absent:
                self._settings.absent.setdefault(unit, set()).update(code.absent)
        self._tally.device += Counter({arch: compiled})
        self._tally.cached += not compiled
        return result

    async def _host(self, step: Pass, cache: CompileCache) -> process.Result:
        result, compiled = await self._pass(step, cache)
        self._tally.host += compiled
        self._tally.cached += not compiled
        return result

    async def _pass(self, step: Pass, cache: CompileCache) -> tuple[process.Result, bool]:
        """The result, and whether it took a compile."""
        frontend = await self._frontend(step.start)
        found = await self._job(partial(self._fetch, step, frontend, cache), "cache", step.unit.name, _FIRST)
        if found.ok:
            return found, False
        return await self._compile(step, frontend, cache), True

    async def _frontend(self, command: Sequence[str]) -> Frontend | None:
        return Frontend.read((await self._dry_run(Frontend.question(command))()).output)

    def _fetch(self, step: Pass, frontend: Frontend | None, cache: CompileCache) -> process.Result:
        """ccache finds a result by the files that were read. Only its witness shows that none is new."""
        if not (found := cache.fetch(step)).ok:
            return found
        witness = self._witness(step, frontend)
        return cache.fetch_made(witness) if witness else process.Result(1, "")

    def _witness(self, step: Pass, frontend: Frontend | None) -> Recipe | None:
        """An empty cache entry, whose key ties a pass's output to all that it depends on."""
        build, includes = self._settings.build, self._settings.includes
        fingerprint = frontend and includes.fingerprint(frontend, read_depfile(build / step.depfile))
        if not fingerprint:
            includes.complete = False
            self._unwitnessed.add(step.unit)
            return None
        output = f"{step.output}.witness"
        key = f"{fingerprint} {sha256_of(build / step.output)}"
        return Recipe(step.unit.compiler, key, output, [("/bin/sh", "-c", 'echo >"$0"', output)])

    async def _compile(self, step: Pass, frontend: Frontend | None, cache: CompileCache) -> process.Result:
        unit, headers, log = step.unit, self._headers, self._settings.log
        if step.arch and not self._settings.only_arch:
            fork(headers.for_pass(unit.host("")))  # so that the host pass need not wait for it
        header = await headers.for_pass(step)
        if header is None and unit.name not in self._tally.without_header:
            self._tally.without_header.append(unit.name)

        def job() -> process.Result:
            result = cache.compile(step, header, log)
            if result.ok and (witness := self._witness(step, frontend)):
                cache.make(witness, log=None)
            return result

        return await self._job(job, "device" if step.arch else "host", unit.name, self._priority[unit])

    async def _bundling(self, command: process.Command, name: str, log: Path | None) -> process.Result:
        job = partial(process.run, command, env=self._settings.env, cwd=self._settings.build, log=log)
        return await self._job(job, "bundle", name, _FIRST)

    async def _job(self, job: Job, kind: str, name: str, priority: float) -> process.Result:
        elapsed, spent = [], []

        def timed() -> process.Result:
            started, before = time.monotonic(), process.cpu_seconds()
            result = job()
            elapsed.append(time.monotonic() - started)
            spent.append(process.cpu_seconds() - before)
            return result

        result = await self._slots.run(timed, name, priority)
        self._settings.timeline.add(kind, name, sum(spent), priority)
        stage = "device" if kind in _ON_DEVICE else kind
        self._tally.seconds[stage] = round(self._tally.seconds.get(stage, 0) + sum(elapsed), 2)
        if kind not in _BRIEF:
            process.append_log(self._settings.log, f"# {kind}: {name} took {sum(elapsed):.1f} s\n")
        return result
