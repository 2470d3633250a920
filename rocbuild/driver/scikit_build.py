"""Libraries built by scikit-build-core. The engine's own back end configures CMake, and builds nothing."""

import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rocbuild.compiler.unit import Unit
from rocbuild.driver.cmake import CMakeBuild
from rocbuild.driver.failures import require
from rocbuild.driver.pure_wheel import SCRIPTS
from rocbuild.errors import InputError

_FOR_THIS_CPU = re.compile(r"-m(arch|tune|cpu)=native")
# The back end installs into a temporary folder that stands for the wheel.
_WHEEL_ROOT = re.compile(r".*/wheel/platlib(?:/|$)")


class ScikitBuild(CMakeBuild):
    def prepare(self) -> list[Unit]:
        """The builder's CPU says nothing of the one beside the card."""
        units = [
            replace(unit, flags=tuple(flag for flag in unit.flags if not _FOR_THIS_CPU.fullmatch(flag)))
            for unit in super().prepare()
        ]
        self._own_units = {
            name: [u for u in units if f"/{name}.dir/" in u.output] for name, _ in self._variants()
        }
        return units + [
            replace(unit, flags=(*unit.flags, f"-march={level}"), output=f"{level}/{unit.output}")
            for name, level in self._variants()
            for unit in self._own_units[name]
        ]

    def link(self, destination: Path) -> None:
        """From glibc 2.33 the loader looks first in the subfolder for the best level that the CPU has."""
        super().link(destination)
        workspace, places = self._workspace, dict(self._installed())
        for name, level in self._variants():
            built = self._targets[name].artifacts[0].path
            command = next(line for line in self._links if f" -o {built} " in line)
            for file in (str(built), *(unit.output for unit in self._own_units[name])):
                command = command.replace(f" {file} ", f" {level}/{file} ")
            (workspace.build / level / built).parent.mkdir(parents=True, exist_ok=True)
            require(workspace.run("/bin/sh", "-c", command), f"Linking for {level}", workspace.log)
            folder = destination / places[built].parent / "glibc-hwcaps" / level
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(workspace.build / level / built, folder)

    def _variants(self) -> Iterator[tuple[str, str]]:
        for name, levels in self.plan.profile.build.cpu_levels.items():
            if name not in self._targets:
                raise InputError(f"build.cpu_levels names {name}, which is no library of this build.")
            yield from ((name, level) for level in levels if name in self.plan.extensions)

    def _own_settings(self) -> dict[str, object]:
        toolchain = self._toolchain
        folders = [prefix / "lib" for prefix in (toolchain.rocm_root, toolchain.libraries) if prefix]
        # Unlike RUNPATH, an RPATH also serves what ROCm's libraries load, which install puts beside them.
        link = shlex.join([*toolchain.link_flags, f"-L{folders[0]}", "-Wl,--disable-new-dtags"])
        return {
            "CMAKE_BUILD_WITH_INSTALL_RPATH": "ON",
            "CMAKE_INSTALL_RPATH": "$ORIGIN",
            # Keeps them out of the RPATH, whose length would otherwise depend on this machine.
            "CMAKE_PLATFORM_IMPLICIT_LINK_DIRECTORIES": ";".join(map(str, folders)),
            # A wheel holds no links, so each library would be in it three times.
            "CMAKE_PLATFORM_NO_VERSIONED_SONAME": "ON",
            "CMAKE_MODULE_LINKER_FLAGS": link,
            "CMAKE_SHARED_LINKER_FLAGS": link,
        }

    def _run_cmake(self) -> None:
        workspace, scratch = self._workspace, self._workspace.root / "tmp/configuring"
        scratch.mkdir()
        (scratch / "tracked").touch()
        settings = {
            "CMAKE_ARGS": shlex.join(self._arguments()),
            "CMAKE_GENERATOR": "Ninja",
            "SKBUILD_BUILD_DIR": str(workspace.build).replace("{", "{{").replace("}", "}}"),
            "SKBUILD_CMAKE_BUILD_TYPE": "RelWithDebInfo" if self.plan.debug else "Release",
            "SKBUILD_BUILD_TOOL_ARGS": "-n",  # ninja's dry run
            "SKBUILD_INSTALL_COMPONENTS": "rocbuild-none",
        }
        backend = "scikit_build_core.build"
        script = (SCRIPTS / "python_wheel.py", backend, scratch, scratch, scratch / "tracked")
        result = workspace.run(self._toolchain.python, *script, cwd=workspace.source, **settings)
        require(result, "Configuring", workspace.log)

    def _in_wheel(self, destinations: list[Path]) -> list[Path]:
        """The back end's own folder counts over `lib`, where a vendored project installs a second copy."""
        named = [
            Path(str(each)[root.end() :]) for each in destinations if (root := _WHEEL_ROOT.match(str(each)))
        ]
        return named or [each for each in destinations if not each.is_absolute()]
