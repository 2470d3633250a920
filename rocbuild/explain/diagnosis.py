"""From a log's root failure and the signatures that match it to its findings, causes first."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rocbuild.explain.advice import known_fault, unexplained
from rocbuild.explain.evidence import Evidence, Match, gather, hit_of
from rocbuild.explain.kinds import kinds
from rocbuild.explain.roots import Root, components_of
from rocbuild.explain.signatures import FAILURE, faults
from rocbuild.findings import Finding, has_errors, worst_first


def diagnose(pieces: Iterable[str]) -> tuple[Finding, ...]:
    evidence = gather(pieces)
    root = evidence.root
    matches = sorted((each for each in evidence.hits if evidence.allows(*each)), key=_doubt)
    telling = [each for each in matches if _tells_cause(each, root)]
    others = [each for each in matches if each not in telling and not each[0].last_resort]
    last_resorts = [each for each in matches if each not in telling and each[0].last_resort]

    findings = _findings(telling, evidence)
    if root and FAILURE in evidence.clues and not any(_settles(each, root) for each in telling):
        findings += _findings(_root_matches(root, evidence), evidence)
        if not findings and root.failure.standing in ("fatal", "error"):
            findings.append(unexplained(root, evidence))
    settled = has_errors(findings)
    if root and settled and root.failure.standing == "fatal":
        # After a failure the workers are killed and the card is let go of, which proves nothing.
        others = [(rule, hit) for rule, hit in others if rule.confirmed or hit.offset < root.failure.end]
    findings += _findings(others, evidence)
    if not has_errors(findings):
        findings += _findings(last_resorts, evidence)
    elif settled and findings[0].kind == "unrecognised":
        findings += [replace(each, severity="warning") for each in _findings(last_resorts, evidence)]
    if root and not has_errors(findings) and _is_worth_saying(root, findings, evidence):
        findings += _findings(_root_matches(root, evidence), evidence) or [unexplained(root, evidence)]
    return worst_first(_causes_first(_distinct(findings)))


def _tells_cause(match: Match, root: Root | None) -> bool:
    """Whether a signature outranks the root failure: it is that failure, or is sure and no mere warning."""
    signature, hit = match
    if signature.severity != "error":
        return False
    if root and root.failure.standing in ("fatal", "error") and root.holds(hit.offset):
        return root.failure.shape.in_warnings or not hit.in_warning
    # A signature that needs other clues has its proof in them, wherever it stands itself.
    return not (signature.weak or signature.last_resort or (hit.in_warning and not signature.needs))


def _settles(match: Match, root: Root) -> bool:
    signature, hit = match
    return signature.confirmed or root.holds(hit.offset)


def _is_worth_saying(root: Root, findings: Sequence[Finding], evidence: Evidence) -> bool:
    if root.failure.standing in ("hint", "minor"):
        return not findings and "success" not in evidence.clues
    return root.failure.standing in ("told", "cut-short", "passed-on")


def _root_matches(root: Root, evidence: Evidence) -> list[Match]:
    """The first of the root signatures that matches."""
    if root.failure.standing in ("cut-short", "told", "hint"):
        return []
    involved = set(components_of(root.failure))
    for signature in faults().signatures:
        if signature.root and (not signature.component or involved & set(signature.component)):
            found = next(filter(None, (re.search(each, root.text) for each in signature.match)), None)
            if found and evidence.allows(signature, hit := hit_of(root, found.groupdict(""))):
                return [(signature, hit)]
    return []


def _doubt(match: Match) -> tuple[bool, int, int]:
    signature, hit = match
    doubt = 2 if signature.weak or signature.last_resort else 0 if signature.confirmed else 1
    return signature.severity != "error", doubt, hit.offset


def _findings(matches: Sequence[Match], evidence: Evidence) -> list[Finding]:
    findings: list[Finding] = []
    for signature, hit in matches:
        survived = evidence.comes_after("success", hit.offset) and (
            signature.last_resort or signature.root or FAILURE not in evidence.clues
        )
        findings.append(known_fault(signature, hit, "warning" if survived else signature.severity, evidence))
    return findings


def _distinct(findings: Sequence[Finding]) -> list[Finding]:
    """One for each kind and op: the worst, and among those the first."""
    first: dict[tuple[str, str | None], Finding] = {}
    for finding in worst_first(findings):
        first.setdefault((finding.kind, finding.op and finding.op.rpartition(":")[2]), finding)
    return list(first.values())


def _causes_first(findings: Sequence[Finding]) -> list[Finding]:
    """Keep the order, but put each symptom behind its causes, and say so."""
    errors = [finding.kind for finding in findings if finding.severity == "error"]
    causes = {f.kind: [kind for kind in errors if kind in kinds()[f.kind].follows] for f in findings}
    waiting, ordered = list(findings), []
    while waiting:
        left = {finding.kind for finding in waiting}
        finding = next((f for f in waiting if left.isdisjoint(causes[f.kind])), waiting[0])
        waiting.remove(finding)
        if causes[finding.kind]:
            note = f"It may only be a result of the {causes[finding.kind][0]} fault: fix that first."
            finding = replace(finding, message=f"{finding.message}\n{note}")
        ordered.append(finding)
    return ordered
