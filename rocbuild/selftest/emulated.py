"""selftest with no card: the engine's own libraries, on a CPU torch and the emulator."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from rocbuild import __version__
from rocbuild.base.arch import processors
from rocbuild.base.progress import SILENT, Progress
from rocbuild.base.versions import in_range
from rocbuild.catalog.pairs import Pair
from rocbuild.catalog.profile import Profile
from rocbuild.emulator.host.card import SITE, card_variables, pair_of
from rocbuild.emulator.host.cpu_torch import cpu_torch
from rocbuild.emulator.runtime import ARCHS
from rocbuild.errors import InputError, UnavailableError
from rocbuild.findings import Finding
from rocbuild.host.python import PythonFacts, probe_python
from rocbuild.selftest.checks import check_ops
from rocbuild.selftest.report import OpResult, SelftestReport
from rocbuild.selftest.runner import start_worker
from rocbuild.selftest.subject import Subject, no_engine
from rocbuild.store import Store
from rocbuild.store.archive import unpack
from rocbuild.toolchain.python import ensure_interpreter, ensure_requirements
from rocbuild.toolchain.rocm import ensure_rocm
from rocbuild.wheels.distribution import Distribution, refuse_repeats
from rocbuild.wheels.engine import NoEngineError, engine_of, find_engine

EMULATED_TIMEOUT = 900.0

# Of all that torch requires, importing it needs only this.
_TORCH_NEEDS = ("typing-extensions",)


def emulate(
    python: PythonFacts,
    store: Store,
    *,
    wheels: Sequence[Path] = (),
    name: str | None = None,
    profile: Profile | None = None,
    archs: Sequence[str] = (),
    only: Sequence[str] = (),
    timeout: float = EMULATED_TIMEOUT,
    progress: Progress = SILENT,
) -> SelftestReport:
    """Test the wheels, or else the installed engine. With no `archs`, on all that it was built for."""
    with ExitStack() as stack:
        stack.enter_context(store.in_use())
        sites = [_unpack(wheels, stack)] if wheels else []
        place = replace(python, site_dirs=tuple(sites), prefix=None) if wheels else python
        try:
            engine = find_engine(place, name)
        except NoEngineError as error:
            if name:
                raise
            if not wheels:
                return SelftestReport({}, on_card=False, emulated=True, obstacles=(no_engine(error),))
            engine = engine_of(map(Distribution.in_wheel, wheels))
        subject = Subject(engine_of(engine.distributions, profile) if profile else engine)
        if engine.record is None:
            raise InputError(
                f"{' and '.join(engine.names)} has no build record, so the torch that it needs is unknown.",
                fix="Only what rocbuild built can be emulated.",
            )
        wanted = processors(archs or engine.archs)
        report = SelftestReport({}, on_card=False, emulated=True, required=subject.required)
        try:
            pair = pair_of(engine.record) if engine.record.toolchain.torch else None
        except UnavailableError as error:
            return replace(report, obstacles=(Finding("op-unchecked", "warning", error.message, error.fix),))
        if pair and wheels and not in_range(python.version, pair.python):
            python = _other_python(python, pair, store, progress)
        setup = _setup(subject, wanted, pair, python)
        report = replace(report, setup=setup, obstacles=tuple(_not_emulated(wanted)))

        for arch in (arch for arch in wanted if arch in ARCHS):
            with progress.stage(f"Emulating {arch}"):
                path = sites
                if pair:
                    needs, _ = ensure_requirements(python.executable, _TORCH_NEEDS, store, progress)
                    path = [SITE, cpu_torch(pair, python.version, store, progress), *sites, needs]
                card = card_variables(engine.record, python.version, subject.libraries, arch, store, progress)
                env = _environment(card, path)
                setting = {"packages": subject.packages, "suite": subject.suite}
                with start_worker(python.executable, env, timeout, emulated=True, **setting) as worker:
                    report = _joined(report, check_ops(worker, subject, only, progress)[0], arch)
    return report


def _environment(emulator: Mapping[str, str], path: Sequence[Path]) -> dict[str, str]:
    # With that variable each worker would compile the cache's torch anew, which triples its start.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    folders = filter(None, (*map(str, path), env.get("PYTHONPATH")))
    return {**env, **emulator, "PYTHONPATH": os.pathsep.join(folders)}


def _unpack(wheels: Sequence[Path], stack: ExitStack) -> Path:
    read = [Distribution.in_wheel(wheel) for wheel in dict.fromkeys(wheels)]
    if nameless := [each.path for each in read if not each.name]:
        raise InputError(f"{nameless[0]} is not a wheel: it has no metadata.")
    refuse_repeats(read, "Test one build at a time.")
    site = Path(stack.enter_context(TemporaryDirectory(prefix="rocbuild-wheels-")))
    for wheel in read:
        unpack(wheel.path, site)
    return site


def _other_python(python: PythonFacts, pair: Pair, store: Store, progress: Progress) -> PythonFacts:
    compiler = ensure_rocm(pair.rocm, store, progress) / "llvm/bin/clang++"
    return probe_python(ensure_interpreter(python, pair.python, compiler, store, progress))


def _not_emulated(archs: Sequence[str]) -> Iterator[Finding]:
    for arch in archs:
        if arch not in ARCHS:
            message = f"{arch} is not emulated, so nothing was checked for it."
            yield Finding(
                "op-unchecked", "warning", message, f"The emulator has {', '.join(ARCHS)}.", arch=arch
            )


def _joined(report: SelftestReport, part: SelftestReport, arch: str) -> SelftestReport:
    def placed(outcome: OpResult) -> OpResult:
        return replace(outcome, finding=outcome.finding and replace(outcome.finding, arch=arch))

    return replace(
        report,
        outcomes=(*report.outcomes, *map(placed, part.outcomes)),
        obstacles=(*report.obstacles, *(replace(obstacle, arch=arch) for obstacle in part.obstacles)),
    )


def _setup(subject: Subject, archs: Sequence[str], pair: Pair | None, python: PythonFacts) -> dict[str, str]:
    return {
        **subject.versions,
        "card": "none: emulated",
        "arch": ", ".join(archs),
        **({"torch": f"{pair.torch}+cpu"} if pair else {}),
        "Python": python.version,
        "rocbuild": __version__,
    }
