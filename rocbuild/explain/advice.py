"""Putting a fault into words. The fix follows the component in which the fault arose."""

import re
from dataclasses import dataclass, replace

from rocbuild.explain.evidence import Evidence
from rocbuild.explain.grammar import grammar
from rocbuild.explain.kinds import kinds
from rocbuild.explain.roots import Root, components_of, frames_of, is_in_own_source, suspects_of
from rocbuild.explain.scanning import Hit, shown
from rocbuild.explain.signatures import FaultCase, Signature, any_of, faults
from rocbuild.explain.structure import Failure
from rocbuild.findings import Finding, Severity

_UNEXPLAINED = ("unrecognised", "crashed", "gpu-fault", "hung", "garbled-output")
_INSTALLED = re.compile(r"\S*/(?:site|dist)-packages/")


@dataclass(frozen=True)
class LogFinding(Finding):
    component: str | None = None
    """The key, in `logs.toml`, of the component that raised the failure."""


def known_fault(signature: Signature, hit: Hit, severity: Severity, evidence: Evidence) -> LogFinding:
    failure = evidence.failure_at(hit.offset)
    finding = LogFinding(
        signature.kind,
        severity,
        signature.message.format_map(hit.groups),
        signature.fix.format_map(hit.groups) or kinds()[signature.kind].fix,
        op="::".join(filter(None, (hit.groups.get("namespace"), hit.groups.get("op")))) or None,
        arch=hit.groups.get("arch") or None,
        line=hit.line,
        quote=_whole(hit, failure, evidence.root),
        confirmed=None if signature.confirmed else False,
    )
    return _in_context(finding, failure, evidence)


def _whole(hit: Hit, failure: Failure | None, root: Root | None) -> str:
    """All of the message that a match is part of, which often goes on to give reasons or a remedy."""
    if not failure or hit.quote.partition("\n")[0][:100] not in failure.message:
        return hit.quote
    whole = root.quote if root and root.failure is failure else failure.message
    return whole if hit.quote.count("\n") < whole.count("\n") else hit.quote


def unexplained(root: Root, evidence: Evidence) -> LogFinding:
    """The root failure whole, and the next step for the component that raised it."""
    failure, shape = root.failure, root.failure.shape
    involved = [grammar().components[key] for key in suspects_of(failure)]
    kind, message = shape.kind, shape.message
    follows = involved and (kind == "unrecognised" or (kind == "crashed" and not involved[0].general))
    step = shape.step or (involved[0].step if follows else kinds()[kind].fix)
    if is_in_own_source(failure):
        message = "No known fault matches. The first error is in the code being compiled."
        kind, step = "source-error", kinds()["source-error"].fix
    elif failure.standing == "cut-short":
        message = "A traceback ends here, before its exception."
    elif failure.standing == "passed-on" and kind == "unrecognised":
        message = "Something failed, but this only passes the failure on: its cause is not in this text."
        step = grammar().step_without_cause
    survived = failure.standing in ("hint", "minor") or evidence.comes_after("success", failure.end)
    finding = LogFinding(
        kind,
        "warning" if survived else "error",
        message,
        step,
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
    text = finding.quote or ""
    if failure:
        text = "\n".join([text, failure.message, *failure.frames])
    cases = (case for case in faults().cases if _applies(case, finding.kind, involved, text, evidence))
    if case := next(cases, None):
        message = case.message or finding.message
        finding = replace(finding, kind=case.kind or finding.kind, message=message, fix=case.fix)
    elif finding.kind in _UNEXPLAINED:
        finding = replace(finding, fix=_next_steps(finding.fix, involved, text, evidence))
    if failure and involved and failure.shape.form != "diagnostic":
        message = f"{finding.message}\n{_origin(failure, involved)}"
        finding = replace(finding, message=message, component=involved[0])
    fix, root = _filled_in(finding, evidence), evidence.root
    if root and failure in root.chain and root.remedy:
        own = f'The error itself says: "{root.remedy}"'
        fix = f"{own}\n{fix}" if finding.kind in _UNEXPLAINED else f"{fix}\n{own}"
    return replace(finding, fix=fix)


def _next_steps(step: str, involved: list[str], text: str, evidence: Evidence) -> str:
    """The diagnostic step, and how to do without what has a part in the failure, the most telling first."""
    components, features = [grammar().components[key] for key in involved], grammar().features
    avoid = [each.avoid for each in components if each.avoid]
    if inside := next((each for each in features if any_of(each.frames).search(text)), None):
        around = [f"It happens in {inside.name}. {inside.avoid}"]
    else:
        used = (each for each in features if each.clue in evidence.clues and not avoid)
        around = [f"The run uses {each.name}, which is a suspect. {each.avoid}" for each in used]
    has_own_step = components and not components[0].general
    return "\n".join([*avoid, step, *around] if has_own_step else [*avoid, *around, step])


def _applies(case: FaultCase, kind: str, involved: list[str], text: str, evidence: Evidence) -> bool:
    return (
        kind in case.kinds
        and evidence.clues.keys() >= set(case.needs)
        and evidence.clues.keys().isdisjoint(case.unless)
        and (not case.component or not set(case.component).isdisjoint(involved))
        and (not case.raiser or involved[:1] == [case.raiser])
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
