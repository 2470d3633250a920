"""Put each op to a worker, and turn what it tells into an outcome. A card and the emulator share this."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from rocbuild.base.arch import Arch
from rocbuild.base.progress import Progress
from rocbuild.base.text import did_you_mean
from rocbuild.errors import InputError
from rocbuild.fallbacks import MODULE_NAME
from rocbuild.findings import Finding
from rocbuild.selftest.report import OpResult, SelftestReport
from rocbuild.selftest.runner import Worker, WorkerReply
from rocbuild.selftest.subject import Subject

_STAGES = {
    "card": "Looking for the card",
    "torch": "torch's own kernel",
    "import": "Importing the extensions",
}
_FIXES = {
    "op-unchecked": "Nothing is known to be wrong. A newer rocbuild may be able to check it.",
    "kernel-stub": "It is a stub, or has no code for this card: rocbuild verify --arch tells which.",
    "no-kernel-image": "Build for this arch: rocbuild verify lists those that the wheel has.",
    "op-missing": "rocbuild verify shows what the install lacks.",
}
_REPORT_IT = "Do not serve models that use this op. Paste this report into a bug."


def check_ops(
    worker: Worker, subject: Subject, only: Sequence[str], progress: Progress
) -> tuple[SelftestReport, dict[str, Any]]:
    """A report that lacks its setup, and what the worker found out about the card."""
    answer = worker.survey(fallbacks=MODULE_NAME)
    survey = answer.facts
    report = SelftestReport({}, on_card=False, required=subject.required)
    if obstacle := _survey_obstacle(worker, answer, subject):
        return replace(report, obstacles=(obstacle,)), survey

    arch = Arch(survey.get("arch", "")).processor
    # Another package's checks are not this engine's to lack.
    spaces = {op.partition("::")[0] for op in survey["present"]}
    own = [
        op
        for op in survey["checks"]
        if op.partition("::")[0] in spaces or (op[0] == "_" and min(spaces)[0] == "_")
    ]
    ops = _select(own, only)
    present = [op for op in ops if op in survey["present"]]
    outcomes = {op: _absent(subject, op) for op in ops if op not in present}
    outcomes |= {op: OpResult(op, "absent") for op in present if subject.lacks(op)}
    outcomes |= {
        op: OpResult(op, "unused")
        for op in present
        if not only and not subject.engine.profile.ops.is_called(op, arch)
    }
    outcomes |= {each.op: each for each in _run(worker, [op for op in ops if op not in outcomes], progress)}
    in_order = (replace(outcomes[op], arch=arch, fallback=op in survey["fallbacks"]) for op in ops)
    return replace(report, outcomes=tuple(in_order)), survey


def _survey_obstacle(worker: Worker, survey: WorkerReply, subject: Subject) -> Finding | None:
    stage = survey.facts.get("stage", "")
    if stage == "card" and survey.result.ok:
        who = "torch" if subject.suite == "torch_ops" else subject.suite
        message = f"{who} sees no AMD card with the number {worker.device.partition(':')[2]}."
        return Finding(
            "no-card", "error", message, "rocbuild doctor checks the driver and your access to it."
        )
    if stage != "done":
        return worker.diagnose(survey.result, _STAGES.get(stage, "Importing torch"))
    expected = subject.promised.intersection(survey.facts["checks"])
    if not (survey.facts["present"] or expected) and subject.engine.record:
        message = f"selftest has no case for {' and '.join(subject.versions)}, so nothing was checked."
        return Finding("op-unchecked", "warning", message, _FIXES["op-unchecked"])
    if not survey.facts["present"]:
        message = f"{' and '.join(subject.versions)} registers none of the ops that selftest knows."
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
                fix=f"Name some of {', '.join(dict.fromkeys(names.values()))}.",
            )
        chosen.update(matches)
    return [op for op in ops if op in chosen or not patterns]


def _absent(subject: Subject, op: str) -> OpResult:
    if op not in subject.promised:
        return OpResult(op, "absent")
    message = f"{op} is not registered, though this engine should have it."
    return OpResult(
        op, "failed", finding=Finding("op-missing", "error", message, _FIXES["op-missing"], op=op)
    )


def _run(worker: Worker, ops: Sequence[str], progress: Progress) -> Iterator[OpResult]:
    """A process ends at the first op that does not pass, and a fresh one takes the rest."""
    done = 0
    while done < len(ops):
        for answer in worker.check(ops[done:], lambda op: progress.advance(ops.index(op), len(ops), op)):
            yield _outcome(worker, ops[done], answer)
            done += 1


def _outcome(worker: Worker, op: str, answer: WorkerReply) -> OpResult:
    facts = answer.facts
    if "error" in facts:
        return OpResult(op, "passed", error=facts["error"], launches=facts["launches"])
    subject = f"{op} ({facts['case']})" if "case" in facts else op
    if kind := facts.get("kind"):
        finding = Finding(
            kind, "error", f"{subject}: {facts['message']}.", _FIXES.get(kind, _REPORT_IT), op=op
        )
    else:
        finding = replace(worker.diagnose(answer.result, subject), op=op)
    # The emulator stops an endless kernel itself, so there a timeout only says that it is slow.
    if finding.kind == "op-unchecked" or (worker.emulated and finding.kind == "op-timeout"):
        return OpResult(op, "unchecked", finding=replace(finding, severity="warning"))
    return OpResult(op, "failed", finding=finding, wrong=facts.get("wrong", False))
