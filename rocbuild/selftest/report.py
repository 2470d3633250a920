"""What a selftest found."""

from dataclasses import dataclass
from typing import Literal

from rocbuild.findings import Finding, has_errors

Status = Literal["passed", "failed", "unchecked", "absent", "unused"]


@dataclass(frozen=True)
class OpResult:
    op: str
    status: Status
    """`absent` is an op that this release does not have, and `unused` one that it never calls on this card.
    `unchecked` is one that selftest cannot call, or that the emulator cannot run."""
    fallback: bool = False
    error: float | None = None
    """The largest relative error of an op that passed."""
    finding: Finding | None = None
    arch: str = ""
    launches: int | None = None
    """The kernel launches that the emulator ran for an op that passed."""
    wrong: bool = False
    """Whether it failed silently: with other values, with NaN, or without writing its output."""

    @property
    def ran(self) -> bool:
        return self.status in ("passed", "failed") and not (
            self.finding and self.finding.kind == "op-missing"
        )


@dataclass(frozen=True)
class SelftestReport:
    setup: dict[str, str]
    """What a reader of a bug report needs to know: the versions, the card, the variables that matter."""
    on_card: bool
    outcomes: tuple[OpResult, ...] = ()
    obstacles: tuple[Finding, ...] = ()
    """Why no op could be tried, at all or for one arch."""
    emulated: bool = False
    required: frozenset[str] = frozenset()
    """The ops without which the engine cannot serve a model."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return (*self.obstacles, *(outcome.finding for outcome in self.outcomes if outcome.finding))

    @property
    def ok(self) -> bool:
        return (self.on_card or self.emulated) and self.count("passed") > 0 and not has_errors(self.findings)

    @property
    def complete(self) -> bool:
        return bool(self.outcomes) and not self.obstacles and not self.count("unchecked")

    @property
    def required_ran(self) -> frozenset[str]:
        """The required ops that ran, for every arch that was tried."""
        ran = {outcome.op for outcome in self.outcomes if outcome.ran}
        return self.required & ran - {outcome.op for outcome in self.outcomes if not outcome.ran}

    def count(self, status: Status) -> int:
        return sum(outcome.status == status for outcome in self.outcomes)
