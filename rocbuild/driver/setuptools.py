"""Extensions built by the engine's own `setup.py`, through torch's `cpp_extension`."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

from rocbuild.base import process
from rocbuild.base.schema import Model
from rocbuild.compiler.unit import Unit, moves_into, parse_unit
from rocbuild.driver.backend import NativeBuild
from rocbuild.driver.failures import reason, require
from rocbuild.driver.pure_wheel import SCRIPTS
from rocbuild.errors import InputError
from rocbuild.source import copy_source
from rocbuild.store import remove

_ANSWER = "tmp/extensions.json"
# torch links the twins of these, or has them loaded.
_CUDA_LIBRARY = re.compile(
    r"-l(cuda|cudart(_static)?|cudadevrt|c10_cuda|torch_cuda|cublas(Lt)?|cusparse|curand)"
)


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

    @property
    def link_arguments(self) -> list[str]:
        """With GCC, -fopenmp needs nothing at the link. With clang it needs the toolchain's adapter."""
        uses_openmp = any(flag.startswith("-fopenmp") for each in self.compiles for flag in each.arguments)
        kept = [word for word in self.link if not _CUDA_LIBRARY.fullmatch(word)]
        return [*kept, "-lomp"] if uses_openmp else kept


class _Recording(Model):
    """What scripts/extension_commands.py saw."""

    extensions: tuple[_Extension, ...]

    @property
    def has_gpu_code(self) -> bool:
        return any(each.is_hip for extension in self.extensions for each in extension.compiles)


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
                toolchain.compiler, *toolchain.link_flags, *extension.link_arguments, cwd=self._project
            )
            require(linked, f"Linking {extension.name}", workspace.log)
            library = Path(extension.link[extension.link.index("-o") + 1])
            installed = destination / library.relative_to(workspace.build / "libraries")
            installed.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(library, installed)

    def _record(self) -> _Recording:
        """A setup.py that finds no GPU source on ROCm is run again, and told of CUDA.

        One that knows ROCm is never told: most look for CUDA first, and would take the wrong branch.
        """
        workspace = self._workspace
        on_rocm = self._run_setup()
        has_cuda_sources = any(name.endswith(".cu") for name in self._files)
        if has_cuda_sources and not (on_rocm.ok and self._recorded().has_gpu_code):
            remove(workspace.source)  # a second run would find what hipify wrote beside the sources
            copy_source(self.plan.source, workspace.source, self.plan.patches.overlay)
            self.env["CUDA_HOME"] = str(self._toolchain.cuda_home)
            as_cuda = self._run_setup()
            if not (on_rocm.ok or as_cuda.ok) and reason(on_rocm) != reason(as_cuda):
                require(as_cuda, f"setup.py failed: {reason(on_rocm)}\nTold of CUDA, it also", workspace.log)
            require(as_cuda, "setup.py", workspace.log)
        else:
            require(on_rocm, "setup.py", workspace.log)
        return self._recorded()

    def _run_setup(self) -> process.Result:
        workspace, toolchain = self._workspace, self._toolchain
        folders = (workspace.build / name for name in ("temp", "objects", "libraries"))
        script = (SCRIPTS / "extension_commands.py", toolchain.compiler, *folders, workspace.root / _ANSWER)
        return workspace.run(toolchain.python, *script, cwd=self._project, **self.env)

    def _recorded(self) -> _Recording:
        return _Recording.model_validate_json((self._workspace.root / _ANSWER).read_bytes())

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
