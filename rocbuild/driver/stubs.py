"""The code in the place of what a build leaves out. Reaching it raises an error that names the rebuild."""

import json
import re
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocbuild.catalog.record import BuildRecord
from rocbuild.compiler.unit import Unit
from rocbuild.driver.failures import require
from rocbuild.driver.workspace import Workspace
from rocbuild.toolchain.model import Toolchain
from rocbuild.toolchain.template import render

_GUARDED = {"hipLaunchKernel": "launch", "__hipRegisterFunction": "register"}
_TAKES_A_KERNEL = re.compile(r"(?!hipLaunchKernel$)hip\w*(Launch|Occupancy|KernelNode|BySymbol)")
_FNV_START, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3


def can_guard(imports: Iterable[str]) -> bool:
    """Whether an object launches kernels in no way that its guard would miss."""
    return not any(map(_TAKES_A_KERNEL.match, imports))


@dataclass(frozen=True)
class Stubs:
    record: BuildRecord
    toolchain: Toolchain
    workspace: Workspace

    def replace(
        self, units: Sequence[Unit], functions: Mapping[str, Sequence[str]], aborting: Collection[str]
    ) -> None:
        """Each unit's object becomes one that weakly defines the functions, so no link command changes."""
        if not units:
            return
        lines = ["#include <stdexcept>"]
        for symbol, ops in sorted(functions.items()):
            message = json.dumps(self._why(ops[0], ops[0] in aborting))
            lines.append(
                f'extern "C" [[gnu::weak]] void {symbol}() {{ throw std::runtime_error({message}); }}'
            )
        source = self.workspace.build / "rocbuild-absent.cpp"
        source.write_text("\n".join(lines) + "\n")
        compiled = self._compile(source)
        for unit in units:
            (output := self.workspace.build / unit.output).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(compiled, output)

    def guard(self, unit: Unit, kernels: Iterable[str]) -> None:
        """HIP would abort the process on a kernel that the code lacks, so each launch passes a check."""
        prefix = f"rocbuild_{unit.cuid.partition('=')[2]}"
        source = self.workspace.build / "rocbuild-guard.cpp"
        hashes = sorted(map(_fnv, kernels))
        message = json.dumps(self._why("the bfloat16 form of a kernel", aborts=False))
        listed = ", ".join(f"{each:#x}u" for each in hashes)
        render("guard.cpp", source, prefix=prefix, hashes=listed, count=len(hashes), message=message)
        guard, tools = self._compile(source), self.toolchain.compiler.resolve().parent
        renames = (f"--redefine-sym={name}={prefix}_{own}" for name, own in _GUARDED.items())
        self._run(tools / "llvm-objcopy", *renames, unit.output, f"{unit.output}.renamed")
        self._run(tools / "ld.lld", "-r", f"{unit.output}.renamed", guard.name, "-o", unit.output)

    def _why(self, what: str, aborts: bool) -> str:
        record = self.record
        if aborts:
            return (
                f"rocbuild left {what} out of this build, since its kernels only abort on "
                f"{', '.join(record.archs)}. For another card: rocbuild {record.profile} --arch ARCH"
            )
        return (
            f"This build was made with --for-model, and lacks {what}. "
            f"Build again with this model too, or build everything: {record.whole_build}"
        )

    def _compile(self, source: Path) -> Path:
        toolchain, output = self.toolchain, source.with_suffix(".o")
        self._run(toolchain.compiler, *toolchain.flags, "-O1", "-fPIC", "-c", source.name, "-o", output.name)
        return output

    def _run(self, *command: str | Path) -> None:
        require(self.workspace.run(*command), "Standing in for what is left out", self.workspace.log)


def _fnv(name: str) -> int:
    value = _FNV_START
    for byte in name.encode():
        value = (value ^ byte) * _FNV_PRIME % (1 << 64)
    return value
