"""Keeping findings short."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from rocbuild.binary.names import readable
from rocbuild.findings import Finding


def some(items: Iterable[str], limit: int = 4) -> str:
    """The first few of the distinct items, in order, and how many more there are."""
    names = sorted(set(items))
    if len(names) <= limit + 1:
        return ", ".join(names)
    return f"{', '.join(names[:limit])} and {len(names) - limit} more"


def some_symbols(symbols: Iterable[str]) -> str:
    return some(map(readable, symbols))


def merge_alike(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for a fault that several libraries share."""
    groups = defaultdict(list)
    for finding in dict.fromkeys(findings):
        rest = finding.message.replace(finding.file or "", "")
        groups[replace(finding, message=rest, file=None)].append(finding)
    return [
        replace(first, message=f"{first.message} So too in {len(others)} more.") if others else first
        for first, *others in groups.values()
    ]
