"""`--drop-failing`: the patch file that grows with each source that does not compile."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from rocbuild.binary.names import readable
from rocbuild.patching import drop_sources_patch
from rocbuild.plan.gather import plan_again
from rocbuild.plan.model import Plan, Request
from rocbuild.store import Store, atomic_write
from rocbuild.verify import Report
from rocbuild.verify.symbols import symbol_owner

_ID = "drop-failing"


class Drops:
    """Each addition returns the plan that includes it."""

    def __init__(self, request: Request, plan: Plan, store: Store, *, scratch: Path, output: Path) -> None:
        # An earlier run's file may be among the patches, and must keep its name and id.
        names = itertools.chain([_ID], (f"{_ID}-{number}" for number in itertools.count(2)))
        self._id = next(name for name in names if name not in plan.patches.ids)
        self._draft = scratch / f"{plan.profile.name}-{plan.version}-{self._id}.toml"
        self.request = request
        """With the patch file, once there is one."""
        self._plan = plan
        self._store = store
        self._output = output
        self.reasons: dict[str, str] = {}
        self.functions: set[str] = set()
        self.saved: Path | None = None

    def drop(self, reasons: Mapping[str, str]) -> Plan:
        self.reasons |= reasons
        return self._apply()

    def unbind(self, functions: Iterable[str]) -> Plan:
        self.functions.update(functions)
        return self._apply()

    def _apply(self) -> Plan:
        """Only a patch that applies is saved."""
        text = drop_sources_patch([*self.reasons], self.reasons, [*self.functions], patch_id=self._id)
        atomic_write(self._draft, text.encode())
        if not self.saved:
            self.request = replace(self.request, patch_files=(*self.request.patch_files, self._draft))
        plan = plan_again(self._plan, self.request, self._store)
        self.saved = self._output / self._draft.name
        atomic_write(self.saved, text.encode())
        return plan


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
