"""What the ways of building extensions have in common."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rocbuild.compiler.unit import Unit
from rocbuild.driver.workspace import Workspace
from rocbuild.plan.model import Plan
from rocbuild.toolchain.model import Toolchain


@dataclass
class NativeBuild(ABC):
    """The engine's own build decides sources and flags, and links. rocbuild runs the compiles between."""

    plan: Plan
    _toolchain: Toolchain
    _workspace: Workspace
    _files: Sequence[str]
    env: dict[str, str] = field(default_factory=dict, init=False)
    """What `configure` found that the project's scripts need, beyond the workspace's variables."""

    @abstractmethod
    def configure(self) -> tuple[Sequence[str], Sequence[tuple[str, Unit]]]:
        """Every extension that the build defines, and every compile command with its target."""

    @abstractmethod
    def prepare(self) -> Sequence[Unit]:
        """After `configure`: hipify. Returns the compile commands of the plan's extensions."""

    @abstractmethod
    def link(self, destination: Path) -> None:
        """Link the compiled objects, and put the libraries into `destination` as they lie in the wheel."""

    def _common_flags(self) -> list[str]:
        """The toolchain's flags, and those that keep this machine's folders out of the libraries."""
        toolchain, top = self._toolchain, self._workspace.top
        outside = {toolchain.torch: "torch", toolchain.rocm_root: "rocm"}
        names = {
            folder: name for folder, name in outside.items() if folder and not folder.is_relative_to(top)
        }
        names[top] = os.path.relpath(top, self._workspace.build)
        maps = [f"-ffile-prefix-map={folder}={name}" for folder, name in names.items()]
        return [*toolchain.flags, "-fdebug-compilation-dir=.", *maps]


def unit_macros(unit: Unit) -> dict[str, str]:
    """What its command line leaves defined."""
    macros = {}
    for action, name, value in re.findall(r"(?m)^-([DU])\n?(\w+)(=.*)?", "\n".join(unit.flags)):
        macros[name] = (value[1:] if value else "1") if action == "D" else None
    return {name: value for name, value in macros.items() if value is not None}


class NothingNative(NativeBuild):
    """For a package whose kernels are all in Python, as Triton's are."""

    def configure(self) -> tuple[Sequence[str], Sequence[tuple[str, Unit]]]:
        return (), ()

    def prepare(self) -> Sequence[Unit]:
        return ()

    def link(self, destination: Path) -> None:
        pass
