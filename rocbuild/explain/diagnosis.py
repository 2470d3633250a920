"""From the signatures that match a log to its findings, causes first."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from rocbuild.base.findings import Finding, has_errors, worst_first
from rocbuild.explain.checks import CHECKS, is_aside
from rocbuild.explain.errors import ErrorSearch, is_in_own_source, without_place
from rocbuild.explain.kinds import kinds
from rocbuild.explain.scanning import Hit, Probe, earliest, latest, scan
from rocbuild.explain.signatures import FAILURE, Clue, Signature, compiled, faults

Clues = Mapping[str, Hit]
Match = tuple[Signature, Hit]


def diagnose(pieces: Iterable[str]) -> tuple[Finding, ...]:
    matches, clues = _search(pieces)
    findings = _findings([(rule, hit) for rule, hit in matches if not rule.last_resort], clues)
    if FAILURE in clues and not has_errors(findings):
        findings.append(_unexplained(clues))
    if not has_errors(findings):
        findings += _findings([(rule, hit) for rule, hit in matches if rule.last_resort], clues)
    return worst_first(findings)


def _search(pieces: Iterable[str]) -> tuple[list[Match], Clues]:
    errors = ErrorSearch()
    for_clues = {name: _probes(clue) for name, clue in faults().clues.items()}
    for_signatures = [
        (rule, probe) for rule in faults().signatures if not rule.guess for probe in _probes(rule)
    ]
    clue_probes = [probe for probes in for_clues.values() for probe in probes]
    scan(pieces, [*errors.probes, *clue_probes, *(probe for _, probe in for_signatures)])

    found = {FAILURE: errors.first()} | {
        name: (latest if clue.last else earliest)(for_clues[name]) for name, clue in faults().clues.items()
    }
    clues = {name: hit for name, hit in found.items() if hit}
    matches = [(rule, hit) for rule, probe in for_signatures if _applies(rule, clues) for hit in probe.hits]
    return matches, clues


def _probes(clue: Clue) -> list[Probe]:
    def accept(match: re.Match[str]) -> bool:
        return (clue.check is None or CHECKS[clue.check](match)) and not is_aside(match)

    return [Probe(compiled(pattern), accept, clue.last) for pattern in clue.match]


def _applies(signature: Signature, clues: Clues) -> bool:
    return clues.keys() >= set(signature.needs) and clues.keys().isdisjoint(signature.unless)


def _findings(matches: Sequence[Match], clues: Clues) -> list[Finding]:
    return _causes_first([_finding(signature, hit, clues) for signature, hit in _best(matches)])


def _best(matches: Sequence[Match]) -> list[Match]:
    """One match for each kind and op: the surest, and among those the earliest."""
    best: dict[tuple[str, str | None], Match] = {}
    for signature, hit in sorted(matches, key=_rank):
        best.setdefault((signature.kind, hit.groups.get("op")), (signature, hit))
    return list(best.values())


def _rank(match: Match) -> tuple[bool, int, int]:
    signature, hit = match
    doubt = 2 if signature.weak else 0 if signature.confirmed else 1
    return signature.severity != "error", doubt, hit.offset


def _finding(signature: Signature, hit: Hit, clues: Clues) -> Finding:
    went_on = "success" in clues and clues["success"].offset > hit.offset
    survived = went_on and (signature.last_resort or FAILURE not in clues)
    fix = signature.fix.format_map(hit.groups) or kinds()[signature.kind].fix
    for placeholder, name in (("ARCH", "arch"), ("PROFILE", "engine")):
        if value := hit.groups.get(name) or (name in clues and clues[name].groups[name]):
            fix = re.sub(rf"\b{placeholder}\b", value, fix)
    return Finding(
        signature.kind,
        "warning" if survived else signature.severity,
        signature.message.format_map(hit.groups),
        fix,
        op="::".join(filter(None, (hit.groups.get("namespace"), hit.groups.get("op")))) or None,
        arch=hit.groups.get("arch") or None,
        line=hit.line,
        quote=hit.quote,
        confirmed=None if signature.confirmed else False,
    )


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


def _unexplained(clues: Clues) -> Finding:
    error = clues[FAILURE]
    if is_in_own_source(error, instantiated="instantiation" in clues):
        message = "No known fault matches. The first error is in the code being compiled."
        fix = kinds()["source-error"].fix
        return Finding("source-error", "error", message, fix, line=error.line, quote=error.quote)
    said = without_place(error)
    for rule in faults().signatures:
        if rule.guess and _applies(rule, clues) and any(re.search(each, said) for each in rule.match):
            return _finding(rule, error, clues)
    message = "No known fault matches. This is the first error in the log."
    return Finding("unrecognised", "warning", message, line=error.line, quote=error.quote)
