"""OpenMP on the runtime that torch has loaded.

clang compiles for LLVM's runtime, and torch brings GNU's. A second one in the process would have its own
threads, and ignore `torch.set_num_threads`. So `-fopenmp` links a small adapter in place of LLVM's.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rocbuild.catalog.pins import AREA, entry_name
from rocbuild.store import Store
from rocbuild.toolchain.linking import compile_file, link_stub
from rocbuild.toolchain.template import render, template

_HEADER, _ADAPTER = "omp.h", "kmp_on_gomp.cpp"


def ensure_openmp(
    compiler: Path, flags: Sequence[str], env: Mapping[str, str], identity: str, store: Store, *, torch: bool
) -> Path:
    """A prefix with `include/omp.h`, and with what `-lomp` and `-lgomp` find in `lib`."""
    # torch's builds give their copy various names. Whichever it is, the loader reaches it through this one.
    soname = "libtorch_cpu.so" if torch else "libgomp.so.1"
    text = template(_HEADER) + template(_ADAPTER)

    def fill(prefix: Path) -> None:
        lib = prefix / "lib"
        render(_HEADER, prefix / "include" / _HEADER)
        render(_ADAPTER, lib / _ADAPTER)
        options = (*flags, "-std=c++17", "-O2", "-fPIC", "-fno-exceptions", "-I../include", "-c")
        compile_file(compiler, lib / _ADAPTER, lib / "kmp_on_gomp.o", *options, env=env)
        link_stub(compiler, lib / "gomp_names.so", soname, re.findall(r"\b((?:GOMP|omp)_\w+)\(", text), env)
        for name in ("libomp.so", "libgomp.so"):
            (lib / name).write_text("INPUT ( kmp_on_gomp.o gomp_names.so )\n")

    return store.ensure(AREA, entry_name("openmp", (), identity, soname, text), fill)
