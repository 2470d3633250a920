"""The outcome of a verification."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rocbuild.binary import Library
from rocbuild.catalog.record import BuildRecord
from rocbuild.findings import Finding, has_errors
from rocbuild.verify.kernels import OpState, op_state


@dataclass(frozen=True)
class Report:
    complete: bool
    """Whether every library was read to its end, and its code and the Python that loads it were judged."""
    archs: tuple[str, ...]
    """The targets present in every library that holds GPU code."""
    ops: tuple[str, ...]
    """The ops that the libraries define, as sorted `namespace::name`."""
    findings: tuple[Finding, ...]
    """Errors first."""
    libraries: tuple[Library, ...] = field(repr=False)
    checked_archs: tuple[str, ...] = ()
    """The archs asked for; by default the build record's."""
    fallback_ops: tuple[str, ...] = ()
    """The ops that shipped PyTorch code provides in place of a kernel."""
    engine: str = ""
    """The name of the profile that was applied, if any."""
    version: str = ""
    """The engine's release, if known."""
    record: BuildRecord | None = field(default=None, repr=False)
    dispatcher: str = ""
    """The version of the torch whose dispatcher confirmed the ops, if one was asked."""
    op_kernels: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    """The profile's kernel names for each op."""

    @property
    def ok(self) -> bool:
        return self.complete and not has_errors(self.findings)

    def op_table(self) -> dict[str, dict[str, OpState]]:
        """For each op, what stands behind it on each arch."""
        archs = self.checked_archs or sorted({arch for library in self.libraries for arch in library.archs})
        table: dict[str, dict[str, OpState]] = {
            op: dict.fromkeys(archs, "fallback") for op in self.fallback_ops
        }
        for op in self.ops:
            owners = [each for each in self.libraries if any(o.name == op and o.keys for o in each.ops)]
            table[op] = {arch: op_state(op, owners, self.op_kernels, arch) for arch in archs}
        if self.record:
            table |= {op: dict.fromkeys(archs, "none") for op in self.record.absent_ops}
        return dict(sorted(table.items()))
