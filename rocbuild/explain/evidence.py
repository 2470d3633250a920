"""One pass over a log: its failures, its clues, and the signatures that match it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from rocbuild.explain.checks import CHECKS, is_aside
from rocbuild.explain.roots import Root, root_of
from rocbuild.explain.scanning import Hit, Probe, blocks, scan
from rocbuild.explain.signatures import FAILURE, REASON, Clue, Signature, compiled, faults
from rocbuild.explain.structure import Failure, FailureReader

Match = tuple[Signature, Hit]


@dataclass(frozen=True)
class Evidence:
    failures: Sequence[Failure]
    root: Root | None
    clues: Mapping[str, Hit]
    hits: Sequence[Match]

    def allows(self, signature: Signature, hit: Hit) -> bool:
        return (
            self.clues.keys() >= set(signature.needs)
            and self.clues.keys().isdisjoint(signature.unless)
            and not any(self.comes_after(clue, hit.offset) for clue in signature.until)
        )

    def comes_after(self, clue: str, offset: int) -> bool:
        return clue in self.clues and self.clues[clue].offset > offset

    def failure_at(self, offset: int) -> Failure | None:
        return next((each for each in self.failures if each.start <= offset < each.end), None)


def gather(pieces: Iterable[str]) -> Evidence:
    reader = FailureReader()
    for_clues = {name: _probes(clue) for name, clue in faults().clues.items()}
    signatures = (rule for rule in faults().signatures if not rule.root)
    for_signatures = [(rule, probe) for rule in signatures for probe in _probes(rule)]
    probes = [*chain(*for_clues.values()), *(probe for _, probe in for_signatures)]
    for block in blocks(pieces):
        reader.read(block)
        scan(block, probes)

    clues = {}
    for name, clue in faults().clues.items():
        hits = [hit for probe in for_clues[name] for hit in probe.hits]
        hits.sort(key=lambda hit: hit.offset)
        if hits:
            clues[name] = hits[-1] if clue.last else hits[0]
    failures = reader.failures()
    # The run outlived what precedes a success, and a report's own failure follows its environment.
    starts = (clues[name].offset for name in ("success", "description") if name in clues)
    root = root_of(failures, max(starts, default=-1))
    if root and root.failure.standing in ("fatal", "error", "cut-short", "passed-on"):
        clues[FAILURE] = hit_of(root)
        if root.failure.standing != "passed-on":
            clues[REASON] = clues[FAILURE]
    matches = [(rule, hit) for rule, probe in for_signatures for hit in probe.hits]
    return Evidence(failures, root, clues, matches)


def hit_of(root: Root, groups: Mapping[str, str] | None = None) -> Hit:
    return Hit(root.failure.end - 1, root.failure.line, root.quote, groups or {})


def _probes(clue: Clue) -> list[Probe]:
    def accept(match: re.Match[str]) -> bool:
        return (clue.check is None or CHECKS[clue.check](match)) and not is_aside(match)

    return [Probe(compiled(pattern), accept, clue.last) for pattern in clue.match]
