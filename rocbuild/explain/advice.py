"""Putting a fault into words. The fix follows the component in which the fault arose."""

import re
from dataclasses import dataclass, replace

from rocbuild.base.findings import Finding, Severity
from rocbuild.explain.evidence import Evidence
from rocbuild.explain.grammar import grammar
from rocbuild.explain.kinds import kinds
from rocbuild.explain.roots import Root, components_of, frames_of, is_in_own_source, suspects_of
from rocbuild.explain.scanning import Hit, shown
from rocbuild.explain.signatures import Case, Signature, any_of, faults
from rocbuild.explain.structure import Failure

_UNEXPLAINED = ("unrecognised", "crashed", "gpu-fault", "hung")
_INSTALLED = re.compile(r"\S*/(?:site|dist)-packages/")


@dataclass(frozen=True)
class LogFinding(Finding):
    component: str | None = None
    """The key, in `logs.toml`, of the component that raised the failure."""


def known_fault(signature: Signature, hit: Hit, severity: Severity, evidence: Evidence) -> LogFinding:
    finding = LogFinding(
        signature.kind,
        severity,
        signature.message.format_map(hit.groups),
        signature.fix.format_map(hit.groups) or kinds()[signature.kind].fix,
        op="::".join(filter(None, (hit.groups.get("namespace"), hit.groups.get("op")))) or None,
        arch=hit.groups.get("arch") or None,
        line=hit.line,
        quote=hit.quote,
        confirmed=None if signature.confirmed else False,
    )
    return _in_context(finding, evidence.failure_at(hit.offset), evidence)


def unexplained(root: Root, evidence: Evidence) -> LogFinding:
    """The root failure whole, and the next step for the component that raised it."""
    failure, shape = root.failure, root.failure.shape
    involved = [grammar().components[key] for key in suspects_of(failure)]
    kind, message = shape.kind, shape.message
    # A crash in the engine or in torch needs finding first. Any other component has a better step.
    follows = involved and (kind == "unrecognised" or (kind == "crashed" and involved[0].says))
    steps = [shape.step or (involved[0].step if follows else kinds()[kind].fix)]
    if is_in_own_source(failure):
        kind, message = (
            "source-error",
            "No known fault matches. The first error is in the code being compiled.",
        )
        steps = [kinds()[kind].fix]
    elif failure.standing == "cut-short":
        message = "A traceback ends here, before its exception."
    elif failure.standing == "passed-on" and kind == "unrecognised":
        message = "Something failed, but this only passes the failure on: its cause is not in this text."
        steps, involved = [grammar().step_without_cause], []
    steps = [*(component.avoid for component in involved if component.avoid), *steps]
    survived = failure.standing in ("hint", "minor") or evidence.comes_after("success", failure.end)
    finding = LogFinding(
        kind,
        "warning" if survived else "error",
        message,
        " ".join(steps),
        line=failure.line,
        quote=root.quote,
        confirmed=False if failure.standing == "told" else None,
    )
    return _in_context(finding, failure, evidence)


def _in_context(finding: LogFinding, failure: Failure | None, evidence: Evidence) -> LogFinding:
    if failure and failure.standing == "passed-on":
        failure = None
    # The lines around a failure are weak evidence, and are used only where nothing better is known.
    find = suspects_of if finding.kind in _UNEXPLAINED else components_of
    involved = find(failure) if failure else []
    text = "\n".join([finding.quote or "", *([failure.message, *failure.frames] if failure else ())])
    cases = (case for case in faults().cases if _applies(case, finding.kind, involved, text, evidence))
    if case := next(cases, None):
        message = case.message or finding.message
        finding = replace(finding, kind=case.kind or finding.kind, message=message, fix=case.fix)
    if failure and involved and failure.shape.form != "diagnostic":
        message = f"{finding.message}\n{_origin(failure, involved)}"
        finding = replace(finding, message=message, component=involved[0])
    return replace(finding, fix=_filled_in(finding, evidence))


def _applies(case: Case, kind: str, involved: list[str], text: str, evidence: Evidence) -> bool:
    return (
        kind in case.kinds
        and evidence.clues.keys() >= set(case.needs)
        and evidence.clues.keys().isdisjoint(case.unless)
        and (not case.component or not set(case.component).isdisjoint(involved))
        and (not case.match or bool(any_of(case.match).search(text)))
    )


def _origin(failure: Failure, suspects: list[str]) -> str:
    involved = [] if failure.standing == "told" else components_of(failure)
    names = {key: component.name for key, component in grammar().components.items()}
    others = " and ".join(names[key] for key in suspects[len(involved) :][:2])
    nearby = f"The text around it points to {others}." if others else ""
    if not involved:
        return nearby
    raiser, *callers = (names[key] for key in involved[:3])
    called = f", under {' and '.join(callers)}" if callers else ""
    place = "".join(f", at {shown(_INSTALLED.sub('', frame))[:160]}" for frame in frames_of(failure)[:1])
    return f"It is raised by {raiser}{called}{place}. {nearby}".strip()


def _filled_in(finding: Finding, evidence: Evidence) -> str:
    named = {name: evidence.clues[name].groups[name] for name in ("arch", "engine") if name in evidence.clues}
    fix = finding.fix
    if arch := finding.arch or named.get("arch"):
        fix = re.sub(r"\bARCH\b", arch, fix)
    if engine := named.get("engine"):
        # The forks keep vLLM's variables, under their own name.
        fix = re.sub(r"\bVLLM_", f"{engine.upper()}_", re.sub(r"\bPROFILE\b", engine, fix))
    return fix
