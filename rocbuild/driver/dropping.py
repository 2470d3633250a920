"""Dropping sources that do not compile: any with `--drop-failing`, else spare ones that need CUDA."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from rocbuild.binary.names import readable
from rocbuild.errors import CompileError
from rocbuild.findings import Finding
from rocbuild.patching.generate import drop_sources_patch
from rocbuild.patching.needed_ops import why_needed
from rocbuild.plan.gather import plan_again
from rocbuild.plan.model import Plan, Request
from rocbuild.store import Store, atomic_write
from rocbuild.verify import Report
from rocbuild.verify.symbols import symbol_owner

CUDA_ONLY = "cuda-only-source"
"""The id of the patch that holds what was dropped unasked."""
_ASKED = "drop-failing"


@dataclass(frozen=True)
class Dropped:
    reasons: Mapping[str, str] = field(default_factory=dict)
    """Each source, with why it went."""
    functions: frozenset[str] = frozenset()
    """What was still bound afterwards, though nothing defined it."""

    def with_source(self, source: str, reason: str) -> "Dropped":
        return replace(self, reasons={**self.reasons, source: reason})

    def with_functions(self, functions: Iterable[str]) -> "Dropped":
        return replace(self, functions=self.functions.union(functions))


class Drops:
    """The patch that grows with each drop. With an `output` folder the user has asked, and gets its file."""

    def __init__(
        self, request: Request, plan: Plan, store: Store, scratch: Path, output: Path | None
    ) -> None:
        # An earlier run's file may be among the patches, and must keep its name and id.
        first = _ASKED if output else CUDA_ONLY
        names = itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2)))
        self._id = next(name for name in names if name not in plan.patches.ids)
        self._name = f"{plan.profile.name}-{plan.version}-{self._id}.toml"
        self._typed, self._plan, self._store = request, plan, store
        self._scratch, self._output = scratch, output
        self.request = request
        """With the patch, once there is one."""
        self.dropped = Dropped()
        self.saved: Path | None = None

    @property
    def is_asked(self) -> bool:
        return self._output is not None

    def try_out(self, dropped: Dropped) -> Plan:
        """The plan that would follow. Raises a `PatchError` if there is none."""
        return plan_again(self._plan, self.asking_for(dropped), self._store)

    def asking_for(self, dropped: Dropped) -> Request:
        return self._with_patch(dropped, self._scratch / "trial")

    def take(self, dropped: Dropped) -> Plan:
        """Only a patch that applies is saved."""
        plan = self.try_out(dropped)
        self.dropped, self.request = dropped, self._with_patch(dropped, self._scratch)
        if self._output:
            self.saved = self._output / self._name
            atomic_write(self.saved, (self._scratch / self._name).read_bytes())
        return plan

    def lost_ops(self, plan: Plan) -> tuple[str, ...]:
        return tuple(op for patch in plan.patches.applied if patch.id == self._id for op in patch.dropped_ops)

    def obstacle(self, plan: Plan) -> str:
        """Why the engine cannot do without what is dropped; empty if it can."""
        return why_needed(self.lost_ops(plan), plan.profile.ops, plan.archs)

    def check(self, plan: Plan) -> None:
        """Once configured, or with more unbound, a plan may lose more ops than it seemed to."""
        if self._unasked and (why := self.obstacle(plan)):
            raise CompileError(
                f"Only CUDA can compile {', '.join(self._unasked)}, which must stay because {why}.",
                fix="Port the code that fails, and pass the diff with --patch.",
            )

    def reported(self, plan: Plan) -> Plan:
        """With a finding for each source that was dropped unasked."""
        company = " and the others that need CUDA" if len(self._unasked) > 1 else ""
        loss = f"The build goes without it{company}, and loses {', '.join(self.lost_ops(plan)) or 'no op'}."
        findings = [
            Finding(
                "source-uncompilable",
                "warning",
                f"{source} cannot compile for ROCm because of {cause}, and holds no required op. {loss}",
                file=source,
            )
            for source, cause in sorted(self._unasked.items())
        ]
        return replace(plan, findings=(*findings, *plan.findings))

    @property
    def _unasked(self) -> Mapping[str, str]:
        return {} if self.is_asked else self.dropped.reasons

    def _with_patch(self, dropped: Dropped, folder: Path) -> Request:
        text = drop_sources_patch(dropped.reasons, dropped.functions, self._id)
        atomic_write(folder / self._name, text.encode())
        if self.is_asked:
            return replace(self._typed, patch_files=(*self._typed.patch_files, folder / self._name))
        return replace(self._typed, drops=(folder / self._name,))


def undefined_functions(report: Report) -> set[str]:
    """What is still bound though nothing defines it. Reading the source misses what a macro defined."""
    found = {each.file: each.quote for each in report.findings if each.kind == "unguarded-binding"}
    symbols = {
        symbol.name
        for library in report.libraries
        if library.name in found
        for symbol in library.imports
        # An unmangled name may be the C library's, unless the finding quotes it.
        if (symbol.name.startswith("_Z") and not symbol.weak) or symbol.name == found[library.name]
    }
    symbols.difference_update(*(library.exports for library in report.libraries))
    return {readable(symbol) for symbol in symbols if symbol_owner(symbol) == "other"}
