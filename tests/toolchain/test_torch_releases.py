"""The managed torch, for every release line in the table of pairs. Each costs a download and a hipify."""

import os

import pytest
from packaging.version import Version

from rocbuild.base import process
from rocbuild.base.progress import SILENT
from rocbuild.base.versions import series
from rocbuild.catalog import pairs
from rocbuild.toolchain.python import ensure_requirements
from tests.toolchains import STORE, clang, compile_flags, managed

pytestmark = [pytest.mark.engine, pytest.mark.compiler, pytest.mark.network]

# The table also looks ahead, to versions that have no torchvision yet and no wheel.
RELEASES = {series(pair.torch): pair.torch for pair in pairs.all_pairs() if pair.torchvision}
WHAT_BUILDS_ASK = """
import torch
from torch.utils import cpp_extension
from torch.utils.hipify.hipify_python import hipify

assert cpp_extension.IS_HIP_EXTENSION and cpp_extension.COMMON_HIP_FLAGS and cpp_extension.COMMON_HIPCC_FLAGS
print(torch.__version__, cpp_extension.ROCM_HOME, torch.utils.cmake_prefix_path)
"""
HEADERS = ("ATen/hip/HIPContext.h", "c10/hip/HIPGuard.h", "c10/hip/HIPStream.h", "torch/library.h")


@pytest.mark.parametrize("torch", RELEASES.values())
def test_it_answers_build_scripts_and_its_headers_need_no_cuda(torch):
    rocm = "6.3" if Version(torch) < Version("2.10") else "7.2"
    toolchain = managed(rocm, torch)
    needs, _ = ensure_requirements(
        toolchain.python, ["packaging", "setuptools", "typing-extensions"], STORE, SILENT
    )
    env = {
        "PATH": os.defpath,
        "PYTHONPATH": f"{toolchain.torch.parent}:{needs}",
        "ROCM_PATH": str(toolchain.rocm_root),
    }
    asked = process.run([toolchain.python, "-Bc", WHAT_BUILDS_ASK], env=env, separate_errors=True)
    answers = f"{torch}+rocm{rocm} {toolchain.rocm_root} {toolchain.torch}/share/cmake"
    assert asked.output.strip() == answers, asked.errors

    includes = [f"-include{header}" for header in HEADERS]
    found = clang(*compile_flags(toolchain), *includes, "-M", "-xc++", "/dev/null", toolchain=toolchain)
    assert found.ok, found.output
