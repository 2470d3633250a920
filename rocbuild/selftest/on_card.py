"""selftest of an installed engine, on a real card."""

import os
import platform
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from rocbuild import __version__
from rocbuild.base.progress import SILENT, Progress
from rocbuild.findings import Finding
from rocbuild.host.python import PythonFacts
from rocbuild.host.visibility import VARIABLES
from rocbuild.selftest.checks import check_ops
from rocbuild.selftest.report import SelftestReport
from rocbuild.selftest.runner import start_worker
from rocbuild.selftest.subject import Subject, no_engine
from rocbuild.wheels.engine import NoEngineError, find_engine

DEFAULT_TIMEOUT = 120.0


def selftest(
    python: PythonFacts,
    name: str | None = None,
    *,
    only: Sequence[str] = (),
    device: str = "cuda:0",
    timeout: float = DEFAULT_TIMEOUT,
    progress: Progress = SILENT,
) -> SelftestReport:
    """On the device `cpu` the checks run, but the report is not ok."""
    try:
        subject, missing = Subject(find_engine(python, name)), []
    except NoEngineError as error:
        if name:
            raise
        subject, missing = None, [no_engine(error)]
    obstacles = (*_no_card(python, subject, device), *missing)
    if obstacles or subject is None:
        return SelftestReport(_setup(python, subject, {}), on_card=False, obstacles=obstacles)
    with start_worker(
        python.executable, os.environ, timeout, device=device, packages=subject.packages, suite=subject.suite
    ) as worker:
        report, survey = check_ops(worker, subject, only, progress)
    return replace(report, setup=_setup(python, subject, survey), on_card="card" in survey)


def _no_card(python: PythonFacts, subject: Subject | None, device: str) -> Iterator[Finding]:
    if device != "cpu" and not python.rocm_torch and not (subject and subject.suite == "ggml"):
        has = f"torch {python.torch.full_version}, which is not a ROCm build" if python.torch else "no torch"
        message = f"No AMD card can be used: {python.executable} has {has}."
        fix = "Name the engine's environment with --python. With no card, add --emulate."
        yield Finding("no-card", "error", message, fix)


def _setup(python: PythonFacts, subject: Subject | None, survey: dict[str, Any]) -> dict[str, str]:
    torch = python.torch
    rows = {
        **(subject.versions if subject else {}),
        "card": survey.get("card"),
        "arch": survey.get("arch"),
        "torch": torch.full_version if torch else None,
        "HIP": torch.hip if torch else None,
        "Python": python.version,
        "Linux": platform.release(),
        "rocbuild": __version__,
        **{name: os.environ.get(name) for name in ("HSA_OVERRIDE_GFX_VERSION", *VARIABLES)},
    }
    return {name: value for name, value in rows.items() if value is not None}
