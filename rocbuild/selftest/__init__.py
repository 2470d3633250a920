"""Run an installed engine's core ops on the card, against references computed on the CPU."""

import os
import platform
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from rocbuild import __version__
from rocbuild.base.errors import InputError
from rocbuild.base.findings import Finding
from rocbuild.base.progress import SILENT, Progress
from rocbuild.base.text import did_you_mean
from rocbuild.fallbacks import MODULE_NAME
from rocbuild.host.python import PythonFacts
from rocbuild.selftest.engines import Engine, find_engine
from rocbuild.selftest.report import Outcome, Report
from rocbuild.selftest.runner import Answer, Worker, start_worker

__all__ = ["DEFAULT_TIMEOUT", "Outcome", "Report", "selftest"]

DEFAULT_TIMEOUT = 120.0

_VARIABLES = (
    "HSA_OVERRIDE_GFX_VERSION",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
)
_STAGES = {
    "card": "Looking for the card",
    "torch": "torch's own kernel",
    "import": "Importing the extensions",
}
_FIXES = {
    "op-unchecked": "Upgrade rocbuild: this release changed the op's arguments.",
    "kernel-stub": "It is a stub, or has no code for this card: rocbuild verify --arch tells which.",
    "op-missing": "rocbuild verify shows what the install lacks.",
}
_REPORT_IT = "Do not serve models that use this op. Paste this report into a bug."


def selftest(
    python: PythonFacts,
    name: str | None = None,
    *,
    only: Sequence[str] = (),
    device: str = "cuda:0",
    timeout: float = DEFAULT_TIMEOUT,
    progress: Progress = SILENT,
) -> Report:
    """Check each op in a process of its own. On the device `cpu` the checks run, but the report is not ok."""
    engine = find_engine(python, name)
    obstacles = tuple(_obstacles(python, engine, device))
    if obstacles or engine is None:
        return Report(_setup(python, engine, {}), on_card=False, obstacles=obstacles)

    with start_worker(python.executable, timeout) as worker:
        survey = worker.ask(packages=engine.packages, device=device, fallbacks=MODULE_NAME)
        facts = survey.facts
        report = Report(_setup(python, engine, facts), on_card="card" in facts)
        if obstacle := _survey_obstacle(worker, survey, engine, device):
            return replace(report, obstacles=(obstacle,))
        ops = _select(facts["checks"], only)
        outcomes = []
        for done, op in enumerate(ops):
            progress.advance(done, len(ops), op)
            outcome = _check(worker, engine, op, device) if op in facts["present"] else _absent(engine, op)
            outcomes.append(replace(outcome, fallback=op in facts["fallbacks"]))
    return replace(report, outcomes=tuple(outcomes))


def _obstacles(python: PythonFacts, engine: Engine | None, device: str) -> Iterator[Finding]:
    if device != "cpu" and not python.rocm_torch:
        has = f"torch {python.torch.full_version}, which is not a ROCm build" if python.torch else "no torch"
        message = f"No AMD card can be used: {python.executable} has {has}."
        yield Finding("no-card", "error", message, "Name the engine's environment with --python.")
    if engine is None:
        message = f"No known engine is installed for {python.executable}."
        yield Finding("no-engine", "error", message, "Install one, or give its distribution's name.")


def _survey_obstacle(worker: Worker, survey: Answer, engine: Engine, device: str) -> Finding | None:
    stage = survey.facts.get("stage", "")
    if stage == "card" and survey.result.ok:
        message = f"torch sees no AMD card with the number {device.partition(':')[2]}."
        return Finding(
            "no-card", "error", message, "rocbuild doctor checks the driver and your access to it."
        )
    if stage != "done":
        return worker.diagnose(survey.result, _STAGES.get(stage, "Importing torch"))
    if not survey.facts["present"]:
        message = f"{' and '.join(engine.versions)} registers none of the ops that selftest knows."
        return Finding("op-missing", "error", message, _FIXES["op-missing"])
    return None


def _select(ops: Sequence[str], patterns: Sequence[str]) -> list[str]:
    names = {op: op.partition("::")[2] for op in ops}
    chosen: set[str] = set()
    for pattern in patterns:
        matches = [op for op, name in names.items() if fnmatchcase(op, pattern) or fnmatchcase(name, pattern)]
        if not matches:
            raise InputError(
                f"selftest has no check for `{pattern}`. {did_you_mean(pattern, names.values())}".rstrip(),
                fix=f"Name some of {', '.join(names.values())}.",
            )
        chosen.update(matches)
    return [op for op in ops if op in chosen or not patterns]


def _absent(engine: Engine, op: str) -> Outcome:
    if op not in engine.required:
        return Outcome(op, "absent")
    message = f"{op} is not registered, though this engine should have it."
    return Outcome(op, "failed", finding=Finding("op-missing", "error", message, _FIXES["op-missing"], op=op))


def _check(worker: Worker, engine: Engine, op: str, device: str) -> Outcome:
    answer = worker.ask(packages=engine.packages, device=device, op=op)
    facts = answer.facts
    subject = f"{op} ({facts['case']})" if "case" in facts else op
    if "error" in facts and answer.result.ok:
        return Outcome(op, "passed", error=facts["error"])
    if "kind" not in facts:
        return Outcome(op, "failed", finding=replace(worker.diagnose(answer.result, subject), op=op))
    kind = facts["kind"]
    finding = Finding(kind, "error", f"{subject}: {facts['message']}.", _FIXES.get(kind, _REPORT_IT), op=op)
    if kind == "op-unchecked":
        return Outcome(op, "unchecked", finding=replace(finding, severity="warning"))
    return Outcome(op, "failed", finding=finding)


def _setup(python: PythonFacts, engine: Engine | None, survey: dict[str, Any]) -> dict[str, str]:
    torch = python.torch
    rows = {
        **(engine.versions if engine else {}),
        "card": survey.get("card"),
        "arch": survey.get("arch"),
        "torch": torch.full_version if torch else None,
        "HIP": torch.hip if torch else None,
        "Python": python.version,
        "Linux": platform.release(),
        "rocbuild": __version__,
        **{name: os.environ.get(name) for name in _VARIABLES},
    }
    return {name: value for name, value in rows.items() if value is not None}
