"""Code that clang compiles with -fopenmp runs on the threads of a real torch."""

import subprocess
import sys
from pathlib import Path

import pytest

from rocbuild.binary import read_library
from tests.toolchains import clang, managed

pytestmark = [pytest.mark.compiler, pytest.mark.network]

RUN = """
import ctypes, sys, torch
torch.set_num_threads(3)
for library in map(ctypes.CDLL, sys.argv[1:]):
    print(library.team_size(), library.first_failure(0))
"""


def test_openmp_runs_on_the_runtime_that_torch_has_loaded(tmp_path):
    libraries = {tmp_path / "six.so": managed(), tmp_path / "seven.so": managed("7.2", "2.13.0")}
    for library, toolchain in libraries.items():
        source = Path(__file__).with_name("openmp.cpp")
        flags = (*toolchain.link_flags, "-fopenmp", "-fPIC", "-shared", "-Wl,--no-undefined")
        built = clang(*flags, source, "-o", library, toolchain=toolchain)
        assert built.ok, built.output
        assert not [name for name in read_library(library).needed if "omp" in name]

    ran = subprocess.run([sys.executable, "-c", RUN, *libraries], capture_output=True, text=True)
    assert ran.stdout == "3 0\n3 0\n", ran.stderr
