"""Extensions built by the engine's own `setup.py`, through torch's `cpp_extension`."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

from rocbuild.base.errors import InputError
from rocbuild.base.schema import Model
from rocbuild.compiler.unit import Unit, moves_into, parse_unit
from rocbuild.driver.failures import require
from rocbuild.driver.native import NativeBuild
from rocbuild.driver.python_part import SCRIPTS


class _Compile(Model):
    source: str
    is_hip: bool
    arguments: tuple[str, ...]


class _Extension(Model):
    name: str
    compiles: tuple[_Compile, ...]
    link: tuple[str, ...]

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]


class _Recording(Model):
    """What scripts/extension_commands.py saw."""

    extensions: tuple[_Extension, ...]


class SetuptoolsBuild(NativeBuild):
    @property
    def _project(self) -> Path:
        return self._workspace.source / self.plan.layout.native_dir

    @property
    def _extensions(self) -> list[_Extension]:
        return [found for found in self._defined if found.short_name in self.plan.extensions]

    def configure(self) -> tuple[list[str], list[tuple[str, Unit]]]:
        if re.search(r"\[.+\]", str(self._project)):
            raise InputError(
                f"torch's hipify reads its folder as a pattern, so it cannot work in {self._project}.",
                fix="Set ROCBUILD_CACHE_DIR to a folder without square brackets.",
            )
        self._defined = self._record().extensions
        units = [(found.short_name, self._unit(each)) for found in self._defined for each in found.compiles]
        return [found.short_name for found in self._defined], units

    def prepare(self) -> list[Unit]:
        return [self._unit(each) for extension in self._extensions for each in extension.compiles]

    def link(self, destination: Path) -> None:
        workspace, toolchain = self._workspace, self._toolchain
        for extension in self._extensions:
            linked = workspace.run(
                toolchain.compiler, *toolchain.link_flags, *extension.link, cwd=self._project
            )
            require(linked, f"Linking {extension.name}", workspace.log)
            library = Path(extension.link[extension.link.index("-o") + 1])
            installed = destination / library.relative_to(workspace.build / "libraries")
            installed.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(library, installed)

    def _record(self) -> _Recording:
        """Running setup.py also hipifies, which writes beside each source."""
        workspace, toolchain = self._workspace, self._toolchain
        answer = workspace.root / "tmp/extensions.json"
        folders = (workspace.build / name for name in ("temp", "objects", "libraries"))
        script = (SCRIPTS / "extension_commands.py", toolchain.compiler, *folders, answer)
        require(workspace.run(toolchain.python, *script, cwd=self._project), "setup.py", workspace.log)
        return _Recording.model_validate_json(answer.read_bytes())

    def _unit(self, compile: _Compile) -> Unit:
        plan, toolchain, workspace = self.plan, self._toolchain, self._workspace
        # All that hipcc adds to a compile. A later -O wins.
        hipcc = ("-x", "hip", "-O3", *toolchain.hip_flags) if compile.is_hip else ()
        own = (flag for flag in compile.arguments if not flag.startswith("--amdgpu-target="))
        flags = (*hipcc, *own, *self._common_flags(), "-g" if plan.debug else "-g0")
        moves = moves_into(workspace.build, workspace.top)
        unit = parse_unit([str(toolchain.compiler), *flags], compile.source, moves)
        # Some projects name archs of their own, or `native`.
        return replace(unit, archs=plan.archs) if compile.is_hip else unit
