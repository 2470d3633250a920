"""What a selftest found."""

from dataclasses import dataclass
from typing import Literal

from rocbuild.base.findings import Finding, has_errors

Status = Literal["passed", "failed", "unchecked", "absent"]


@dataclass(frozen=True)
class Outcome:
    op: str
    status: Status
    """`absent` is an op that this release does not have; `unchecked` one that selftest cannot call."""
    fallback: bool = False
    error: float | None = None
    """The largest relative error of an op that passed."""
    finding: Finding | None = None


@dataclass(frozen=True)
class Report:
    setup: dict[str, str]
    """What a reader of a bug report needs to know: the versions, the card, the variables that matter."""
    on_card: bool
    outcomes: tuple[Outcome, ...] = ()
    obstacles: tuple[Finding, ...] = ()
    """Why no op could be tried."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return (*self.obstacles, *(outcome.finding for outcome in self.outcomes if outcome.finding))

    @property
    def ok(self) -> bool:
        return self.on_card and self.count("passed") > 0 and not has_errors(self.findings)

    @property
    def complete(self) -> bool:
        return bool(self.outcomes) and not self.count("unchecked")

    def count(self, status: Status) -> int:
        return sum(outcome.status == status for outcome in self.outcomes)
