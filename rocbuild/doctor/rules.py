"""The format of `doctor.toml`, and turning one of its rules into a finding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import model_validator

from rocbuild.base.schema import Model, Strings, data_table
from rocbuild.explain.kinds import kinds
from rocbuild.findings import Finding, Severity

Question = Literal["build", "run"]


class Rule(Model):
    kind: str
    severity: Severity
    question: Question
    """An error answers it with no. A warning of the kind `unchecked` leaves it open."""
    message: str
    """Names in braces are filled in by the check, here and in `fix`."""
    fix: str = ""
    source: str
    confirmed: bool = True
    """False when the source makes the outcome likely but does not prove it."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.kind not in kinds():
            raise ValueError(f"the kind `{self.kind}` is not in kinds.toml")
        return self


class Places(Model):
    """Patterns for files; the first match wins."""

    rocblas: Strings
    """Below a ROCm root."""
    amdsmi: Strings
    """Below a ROCm root."""
    libstdcxx: Strings
    """Below `/`."""
    containers: Strings
    """Below `/`: files that only a container has."""


class DoctorTable(Model):
    least_disk_gb: int
    ample_disk_gb: int
    logged: dict[Question, Strings]
    """The faults in a pasted log that say something about its machine."""
    places: Places
    packages: dict[str, str]
    """AMD's Debian package for each part that an install can lack, where that is not `<part>-dev`."""
    rules: dict[str, Rule]


@dataclass(frozen=True)
class Problem:
    question: Question
    finding: Finding


def rules() -> DoctorTable:
    return data_table(DoctorTable, "doctor.toml")


def problem(name: str, /, archs: Sequence[str] = (), **values: object) -> Problem:
    """`archs` are those for which the fix builds."""
    values["archs"] = ",".join(archs) or "ARCH"
    rule = rules().rules[name]
    finding = Finding(
        rule.kind,
        rule.severity,
        rule.message.format_map(values),
        rule.fix.format_map(values),
        arch=str(values["arch"]) if "arch" in values else None,
        confirmed=None if rule.confirmed else False,
    )
    return Problem(rule.question, finding)
