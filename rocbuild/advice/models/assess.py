"""One model on one target: every check, and the verdict that they add up to."""

from dataclasses import dataclass, replace
from typing import Literal

from rocbuild.advice.models import checks, kernel_checks
from rocbuild.advice.models.checkpoint import Checkpoint
from rocbuild.advice.models.kernels import choose, only_dtype, route_for
from rocbuild.advice.models.target import Target
from rocbuild.base.findings import Finding, has_errors, worst_first

Verdict = Literal["ok", "warn", "fail", "unknown"]


@dataclass(frozen=True)
class Assessment:
    target: Target
    dtype: str
    """The dtype in which the model runs."""
    kernels: tuple[str, ...]
    findings: tuple[Finding, ...]

    @property
    def warnings(self) -> tuple[Finding, ...]:
        """The warnings about the model, as opposed to those about what could not be settled."""
        open_kinds = (checks.UNKNOWN, checks.UNCHECKED)
        return tuple(f for f in self.findings if f.severity == "warning" and f.kind not in open_kinds)

    @property
    def runs(self) -> bool:
        """Whether nothing that was checked fails or is in doubt."""
        return not has_errors(self.findings) and all(f.kind != checks.UNKNOWN for f in self.findings)

    @property
    def verdict(self) -> Verdict:
        if has_errors(self.findings):
            return "fail"
        if self.runs and self.warnings:
            return "warn"
        return "unknown" if any(finding.severity == "warning" for finding in self.findings) else "ok"


def assess(model: Checkpoint, target: Target) -> Assessment:
    routes = {layer: route_for(layer, model, target) for layer in model.layers if layer.scheme}
    only = only_dtype(model, target)
    dtype = checks.resolve_dtype(model, target, only)
    splits = tuple(checks.split_findings(model, target))
    # A refused dtype or split is reported once, and not again by every kernel.
    whole = replace(target, tp=1) if has_errors(splits) else target
    choices = [choose(layer, route, whole, only or dtype) for layer, route in routes.items()]
    kernels = list({choice.kernel.name: choice.kernel for choice in choices if choice.kernel}.values())
    findings = (
        *kernel_checks.kernel_findings(model, target, choices),
        *kernel_checks.hazard_findings(model, target, choices, dtype),
        *kernel_checks.op_findings(model, target, kernels),
        *splits,
        *checks.dtype_findings(model, target, dtype, only),
        *checks.memory_findings(model, target, dtype),
        *kernel_checks.triton_findings(target, kernels),
        *checks.input_findings(model, target),
    )
    return Assessment(target, dtype, tuple(kernel.name for kernel in kernels), worst_first(findings))
