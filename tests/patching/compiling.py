"""Compile one of an engine's files as its build would."""

import os
import re
import sys
import sysconfig

from rocbuild.base import process
from tests.toolchains import clang, compile_flags, managed

_TOOLCHAINS = {"6.3": "2.9.1", "7.2": "2.13.0"}
_HIPIFY = """
import sys
from torch.utils.hipify.hipify_python import hipify
folder, file = sys.argv[1:]
hipify(folder, output_directory=folder, includes=[folder + "/*"], extra_files=[file],
       hipify_extra_files_only=True, is_pytorch_extension=True, show_progress=False)
"""


def toolchain(rocm):
    return managed(rocm, _TOOLCHAINS[rocm])


def compile_host(engine, path, *options):
    includes = (f"-I{engine.root / 'csrc'}", f"-I{sysconfig.get_path('include')}")
    return clang(
        *compile_flags(managed()), *includes, "-DTORCH_EXTENSION_NAME=_C", *options, engine.root / path
    )


def hipify(engine, path, rocm):
    """Run torch's hipify over the file and its headers."""
    tools, file = toolchain(rocm), engine.root / path
    environment = {"PYTHONPATH": str(tools.torch.parent), "PATH": os.defpath}
    hipified = process.run([sys.executable, "-c", _HIPIFY, engine.root / "csrc", file], env=environment)
    assert hipified.ok, hipified.output
    return file.with_suffix(".hip") if file.with_suffix(".hip").exists() else file


def compile_kernel(engine, path, *options, archs=("gfx906",), rocm="6.3"):
    tools, file = toolchain(rocm), hipify(engine, path, rocm)
    flags = (*compile_flags(tools), *tools.hip_flags, *(f"--offload-arch={arch}" for arch in archs))
    return clang(*flags, "-w", *options, f"-I{engine.root / 'csrc'}", "-xhip", file, toolchain=tools)


def undefined_functions(engine, path):
    """The unqualified names of the C++ functions that a host file needs from elsewhere."""
    result = compile_host(engine, path, "-S", "-emit-llvm", "-o", "-")
    assert result.ok, result.output[-3000:]
    names = re.findall(r"^declare [^@]*@_Z(\d+)(\w+)", result.output, re.MULTILINE)
    return {rest[: int(length)] for length, rest in names}
