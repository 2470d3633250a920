"""What a machine may lack: a Python, libatomic, and the C compiler with which Triton builds its launchers.

They are copied into the environment, which must outlive `rocbuild cache prune`.
"""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rocbuild.base import process
from rocbuild.base.progress import Progress
from rocbuild.binary.elf import FormatError, Tag, open_library
from rocbuild.catalog.pins import load_pins
from rocbuild.errors import UnavailableError
from rocbuild.store import Store
from rocbuild.toolchain.packages import contents
from rocbuild.toolchain.python import ensure_managed_python
from rocbuild.toolchain.rocm import ensure_rocm

BUNDLED_PYTHON, BUNDLED_COMPILER = "lib/base-python", "lib/llvm"
"""Their places in an environment."""
_LIBATOMIC = "libatomic.so.1"


def has_compiler(scratch: Path, environ: Mapping[str, str] = os.environ) -> bool:
    """Whether the compiler that Triton would choose works. gcc often comes without libc's headers."""
    names = [environ["CC"]] if environ.get("CC") else ["gcc", "clang"]
    compiler = next(filter(None, (shutil.which(name, path=environ.get("PATH")) for name in names)), None)
    trial = ("-shared", "-include", "stdlib.h", "-xc", os.devnull, "-o", scratch / "trial.so")
    return compiler is not None and process.run([compiler, *trial], env=environ).ok


def bundle_python(series: str, into: Path, store: Store, progress: Progress) -> Path:
    """Returns the interpreter."""
    python = ensure_managed_python(series, f"=={series}.*", store, progress)
    _copy(python.parents[1], into)
    return into / "bin" / python.name


def bundle_compiler(rocm: str, into: Path, store: Store, progress: Progress) -> None:
    _copy((ensure_rocm(rocm, store, progress) / "llvm").resolve(), into)


def bundle_libatomic(libraries: Path, store: Store, progress: Progress) -> None:
    """ROCm's torch links it and does not bundle it, and a machine with no gcc lacks it.

    It is bundled wherever it is linked, since an image or a copy of the folder may go to such a machine.
    """
    if not (libraries / _LIBATOMIC).exists() and any(map(_links_libatomic, libraries.glob("*.so*"))):
        pins = (pin for line in load_pins().lines.values() for pin in line.compiler)
        libgcc = next(pin for pin in pins if re.match(r"libgcc-\d", pin.name))
        (library,) = contents(libgcc, rf"lib/{_LIBATOMIC}[.\d]+$", store, progress).values()
        (libraries / _LIBATOMIC).write_bytes(library)


def _links_libatomic(library: Path) -> bool:
    with suppress(FormatError), open_library(library) as elf:
        return _LIBATOMIC in elf.tag_strings(Tag.NEEDED)
    return False


def _copy(tree: Path, into: Path) -> None:
    try:
        shutil.copytree(tree, into, symlinks=True)
    except shutil.Error as error:  # It lists every file that failed.
        _, _, reason = error.args[0][0]
        raise UnavailableError(f"Could not copy {tree.name} to {into}: {reason}") from error
