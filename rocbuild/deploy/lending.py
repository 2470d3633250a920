"""A Python and a C compiler for machines that lack them: Triton compiles its launchers at run time.

They are copied into the environment, which must outlive `rocbuild cache prune`.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from rocbuild.base import process
from rocbuild.base.progress import Progress
from rocbuild.store import Store
from rocbuild.toolchain.python import ensure_managed_python
from rocbuild.toolchain.rocm import ensure_rocm

LENT_PYTHON, LENT_COMPILER = "lib/base-python", "lib/llvm"
"""Their places in an environment."""


def has_compiler(scratch: Path, environ: Mapping[str, str] = os.environ) -> bool:
    """Whether the compiler that Triton would choose works. gcc often comes without libc's headers."""
    names = [environ["CC"]] if environ.get("CC") else ["gcc", "clang"]
    compiler = next(filter(None, (shutil.which(name, path=environ.get("PATH")) for name in names)), None)
    trial = ("-shared", "-include", "stdlib.h", "-xc", os.devnull, "-o", scratch / "trial.so")
    return compiler is not None and process.run([compiler, *trial], env=environ).ok


def lend_python(series: str, into: Path, store: Store, progress: Progress) -> Path:
    """Returns the interpreter."""
    python = ensure_managed_python(series, f"=={series}.*", store, progress)
    _copy(python.parents[1], into)
    return into / "bin" / python.name


def lend_compiler(rocm: str, into: Path, store: Store, progress: Progress) -> Path:
    """Returns the C compiler."""
    _copy((ensure_rocm(rocm, store, progress) / "llvm").resolve(), into)
    return into / "bin/clang"


def _copy(tree: Path, into: Path) -> None:
    def link_or_copy(source: str, target: str) -> None:
        try:
            os.link(source, target)
        except OSError:  # another disk
            shutil.copy2(source, target)

    shutil.copytree(tree, into, symlinks=True, copy_function=link_or_copy)
