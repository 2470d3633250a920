"""Extensions built by the engine's own CMake."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path

from scikit_build_core.file_api.query import stateless_query
from scikit_build_core.file_api.reply import load_reply_dir

from rocbuild.base.errors import CompileError
from rocbuild.base.text import did_you_mean
from rocbuild.compiler.unit import Unit, moves_into, parse_unit
from rocbuild.driver import tools
from rocbuild.driver.failures import require
from rocbuild.driver.hipified import original_source
from rocbuild.driver.native import common_flags
from rocbuild.driver.workspace import Workspace, content_digest, digest
from rocbuild.plan.model import Plan
from rocbuild.store import atomic_write
from rocbuild.toolchain.model import Toolchain

_LIBRARIES = ("MODULE_LIBRARY", "SHARED_LIBRARY", "STATIC_LIBRARY", "OBJECT_LIBRARY")


class CMakeBuild:
    def __init__(self, plan: Plan, toolchain: Toolchain, workspace: Workspace, files: Sequence[str]) -> None:
        self._plan = plan
        self._toolchain = toolchain
        self._workspace = workspace
        self._files = files
        self._links: list[str] = []

    def prepare(self) -> list[Unit]:
        workspace, extensions = self._workspace, self._plan.extensions
        command = self._configure_command()
        env = {name: value for name, value in workspace.env.items() if name not in ("MAX_JOBS", "PATH")}
        # hipify never removes a copy, and CMake's cache keeps a default that a script has since changed.
        scripts = [name for name in self._files if name.endswith(("CMakeLists.txt", ".cmake"))]
        key = digest(command, env, self._toolchain.pins, self._files, content_digest(self._plan, scripts))
        workspace.make("build", key, lambda build: self._configure(command, build))
        require(workspace.run(tools.ninja(), "build.ninja"), "Configuring", workspace.log)

        before_compiling = [f"cmake_object_order_depends_target_{name}" for name in self._libraries()]
        early = set(self._commands(before_compiling))
        compiles = {entry["command"]: entry["file"] for entry in self._compile_database()}
        left = [command for command in self._commands(extensions) if command not in early]
        self._links = [command for command in left if command not in compiles]
        moves = moves_into(workspace.build, workspace.top)
        units = [parse_unit(shlex.split(line), compiles[line], moves) for line in left if line in compiles]

        self._hipify(before_compiling, units)
        return units

    def link(self, destination: Path) -> None:
        workspace = self._workspace
        for command in self._links:
            require(workspace.run("/bin/sh", "-c", command), "Linking", workspace.log)
        for name in self._plan.extensions:
            install = (tools.cmake(), "--install", ".", "--prefix", destination, "--component", name)
            require(workspace.run(*install), f"Installing {name}", workspace.log)

    def _configure_command(self) -> list[str | Path]:
        plan, toolchain, workspace = self._plan, self._toolchain, self._workspace
        flags = common_flags(toolchain, workspace)
        settings = {
            "CMAKE_MAKE_PROGRAM": tools.ninja(),
            "CMAKE_BUILD_TYPE": "RelWithDebInfo",
            "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
            "CMAKE_SKIP_RPATH": "ON",
            "CMAKE_CXX_SCAN_FOR_MODULES": "OFF",
            "CMAKE_C_COMPILER": toolchain.compiler.with_name("clang"),
            "CMAKE_CXX_COMPILER": toolchain.compiler,
            "CMAKE_HIP_COMPILER": toolchain.compiler,
            "CMAKE_HIP_COMPILER_ROCM_ROOT": toolchain.rocm_root,
            "CMAKE_HIP_ARCHITECTURES": ";".join(plan.archs),
            "CMAKE_C_FLAGS": shlex.join(flags),
            "CMAKE_CXX_FLAGS": shlex.join(flags),
            "CMAKE_HIP_FLAGS": shlex.join([*flags, *toolchain.hip_flags]),
            # ROCm's FindHIP.cmake brings a link rule that leaves out the compile flags.
            "CMAKE_MODULE_LINKER_FLAGS": shlex.join(toolchain.flags),
            "CMAKE_SHARED_LINKER_FLAGS": shlex.join(toolchain.flags),
            "Torch_DIR": toolchain.torch / "share/cmake/Torch",
            "Python_EXECUTABLE": toolchain.python,
            f"{plan.profile.build.variable_prefix}_PYTHON_EXECUTABLE": toolchain.python,
            "FETCHCONTENT_BASE_DIR": workspace.build / "fetched",
        }
        if not plan.debug:
            settings |= {f"CMAKE_{lang}_FLAGS_RELWITHDEBINFO": "-O2 -DNDEBUG" for lang in ("C", "CXX", "HIP")}
        source = workspace.source / plan.layout.native_dir
        defines = [f"-D{name}={value}" for name, value in settings.items()]
        return [tools.cmake(), "-GNinja", "-S", source, "-B", workspace.build, *defines, *plan.cmake_args]

    def _configure(self, command: Sequence[str | Path], build: Path) -> None:
        stateless_query(build)
        require(self._workspace.run(*command), "Configuring", self._workspace.log)

    def _hipify(self, targets: Sequence[str], units: Sequence[Unit]) -> None:
        """hipify writes nothing for a source that needs no translation, and so would leave an older one."""
        workspace, originals = self._workspace, {}
        for source in (unit.source for unit in units if not unit.source.startswith(("/", "../"))):
            original = original_source(source, self._files, self._plan.layout.native_dir)
            if source.endswith(".hip") and original.endswith(".cu"):
                originals[workspace.build / source] = workspace.source / original
                (workspace.build / source).unlink(missing_ok=True)
        # One at a time: each extension's hipify writes to the same folder.
        require(workspace.run(tools.ninja(), "-j1", *targets), "hipify", workspace.log)
        for translation, path in originals.items():
            if not translation.exists():
                atomic_write(translation, path.read_bytes())

    def _libraries(self) -> list[str]:
        """The extensions, and the libraries of the engine's own that they link."""
        model = load_reply_dir(self._workspace.build / ".cmake/api/v1/reply").reply.codemodel_v2
        targets = (
            {t.name: t for t in model.configurations[0].targets if t.type in _LIBRARIES} if model else {}
        )
        for name in self._plan.extensions:
            if name not in targets:
                raise CompileError(
                    f"The engine's CMake defines no extension {name}. {did_you_mean(name, targets)}".rstrip(),
                    fix=f"It defines {', '.join(targets) or 'none'}. Choose among them with --ext.",
                )
        needed = {need.id for name in self._plan.extensions for need in targets[name].dependencies}
        return [
            name for name, target in targets.items() if name in self._plan.extensions or target.id in needed
        ]

    def _commands(self, targets: Sequence[str]) -> list[str]:
        """Every command that the targets need, in an order in which they can run."""
        listing = self._workspace.ask(tools.ninja(), "-t", "commands", *targets)
        return require(listing, "Reading the build's commands", self._workspace.log).splitlines()

    def _compile_database(self) -> list[dict[str, str]]:
        listing = self._workspace.ask(tools.ninja(), "-t", "compdb")
        entries = json.loads(require(listing, "Reading the build's commands", self._workspace.log))
        return [entry for entry in entries if entry["output"].endswith(".o") and " -c " in entry["command"]]
