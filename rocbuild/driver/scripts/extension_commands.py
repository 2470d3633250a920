"""Run a project's own `build_ext`, and write down its compiler commands instead of running them.

Usage, beside setup.py: extension_commands.py COMPILER TEMP_FOLDER OBJECT_FOLDER LIBRARY_FOLDER ANSWER
"""

import json
import runpy
import shlex
import sys
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

_GPU_SOURCES = (".cu", ".cuh", ".hip")


class Recorder:
    def __init__(self, objects: Path) -> None:
        self.extensions: list[dict[str, Any]] = []
        self._objects = objects

    def wrap(self, build_extension: Callable[..., None]) -> Callable[..., None]:
        """Commands outside an extension's own build, such as probes for a flag, still run."""

        def record(command: Any, extension: Any) -> None:
            self.extensions.append({"name": extension.name, "compiles": [], "link": []})
            compiler, build_temp = command.compiler, command.build_temp
            # Extensions may share a source, and each compiles it under its own name.
            command.build_temp = str(self._objects / extension.name)
            compiler.spawn = compiler.call = self._instead_of_setuptools
            build_extension(command, extension)
            del compiler.spawn, compiler.call
            command.build_temp = build_temp

        return record

    def instead_of_ninja(self, *, sources: Sequence[str], objects: Sequence[str], **flags: Any) -> None:
        for source, output in zip(sources, objects, strict=True):
            side = "cuda_" if source.endswith(_GPU_SOURCES) else ""
            quoted = " ".join([*flags[f"{side}cflags"], *flags[f"{side}post_cflags"]])
            # torch's ninja file compiles C as C++ too.
            self._add_compile(source, ["-x", "c++"] * (not side) + [*shlex.split(quoted), "-o", output])

    def _instead_of_setuptools(self, command: Sequence[str], **_: object) -> None:
        arguments = list(command[1:])
        if "-c" in arguments:
            self._add_compile(arguments.pop(arguments.index("-o") - 1), arguments)
        else:
            self.extensions[-1]["link"] = arguments

    def _add_compile(self, source: str, arguments: Sequence[str]) -> None:
        self.extensions[-1]["compiles"].append(
            {
                "source": str(Path(source).resolve()),
                "is_hip": source.endswith(_GPU_SOURCES),
                "arguments": [
                    f"-I{Path(a[2:]).absolute()}" if a[:2] == "-I" and a[2:] else a for a in arguments
                ],
            }
        )


def replace_interpreter_settings(compiler: str) -> None:
    """setuptools would pass on the compiler, flags and library folders with which this Python was built."""
    program = shlex.quote(compiler)
    sysconfig.get_config_vars().update(
        CC=program,
        CXX=program,
        CFLAGS="-O2 -DNDEBUG -fwrapv",
        CCSHARED="-fPIC",
        LDSHARED=f"{program} -shared",
        LDCXXSHARED=f"{program} -shared",
        Py_ENABLE_SHARED=0,
    )


def main(compiler: str, temp: str, objects: str, libraries: str, answer: str) -> None:
    replace_interpreter_settings(compiler)  # first: setuptools takes a copy of them
    import setuptools
    from setuptools.command.build_ext import build_ext
    from torch.utils import cpp_extension

    setuptools._install_setup_requires = lambda _: None  # rocbuild has, through the user's index
    recorder = Recorder(Path(objects))
    build_ext.build_extension = recorder.wrap(build_ext.build_extension)
    build_ext.copy_extensions_to_source = lambda _: None
    cpp_extension._write_ninja_file_and_compile_objects = recorder.instead_of_ninja

    sys.path[0] = str(Path.cwd())
    sys.argv = ["setup.py", "build_ext", "--force", "--parallel=0", "-t", temp, "-b", libraries]
    runpy.run_path(str(Path("setup.py").absolute()), run_name="__main__")
    Path(answer).write_text(json.dumps({"extensions": recorder.extensions}))


if __name__ == "__main__":
    main(*sys.argv[1:])
