"""The one type in which every command reports what it found."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Finding:
    kind: str
    """What was found, as a name that scripts can rely on."""
    severity: Severity
    """`error`, `warning` or `info`."""
    message: str
    """What was found, in words."""
    fix: str = ""
    """What to do about it; may be empty."""
    op: str | None = None
    """The op that it concerns, as `namespace::name`."""
    arch: str | None = None
    """The GPU that it concerns."""
    file: str | None = None
    """The file that it concerns."""
    line: int | None = None
    """The line's number in that file, or in the log."""
    quote: str | None = None
    """The line of a log or source file that shows the fault."""
    confirmed: bool | None = None
    """False when the rule behind the finding is likely but unproven."""

    def to_json(self) -> dict[str, object]:
        return {key: value for key, value in asdict(self).items() if value is not None}


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Order by severity, keeping the given order within each."""
    return tuple(sorted(findings, key=lambda finding: ("error", "warning", "info").index(finding.severity)))
