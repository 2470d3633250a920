"""Resolving imports as the dynamic loader does, with LLVM's tools and none of rocbuild's own readers."""

import ctypes
import shutil

from rocbuild.base import process
from rocbuild.catalog.pins import AREA
from rocbuild.index import Index
from rocbuild.toolchain.torch_headers import choose_wheel
from tests.toolchains import STORE, managed


def llvm(tool, *arguments):
    result = process.run([managed().compiler.with_name(f"llvm-{tool}"), *arguments], env={})
    assert result.ok, result.output
    return result.output.splitlines()


def imports(library):
    """What it cannot load without, as `name` or `name@version`."""
    rows = (line.split() for line in llvm("nm", "-D", "--undefined-only", library))
    return {name for kind, name in rows if kind == "U"}


def exports(*libraries):
    """Each symbol with its version, and without it where that version is the default."""
    names = {name for path in libraries for name in llvm("nm", "-D", "--defined-only", "-j", path)}
    return {name.replace("@@", "@") for name in names} | {name.partition("@@")[0] for name in names}


def wheel_exports(torch, name):
    """The exports of one library in torch's CUDA wheel. Only the list is kept: the library can be 400 MB."""

    def fill(folder):
        index, member = Index(STORE), f"torch/lib/{name}"
        with index.open_wheel(choose_wheel(index, torch, "none")) as wheel:
            wheel.prefetch([member])
            (folder / "exports").write_text("\n".join(exports(wheel.extract(member, folder))))
        shutil.rmtree(folder / "torch")

    return set((STORE.ensure(AREA, f"test-exports-{torch}-{name}", fill) / "exports").read_text().split())


def baseline(toolchain):
    """The oldest C and C++ libraries that the toolchain's wheels claim to run on."""
    prefix = toolchain.rocm_root / "llvm"
    c = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "ld-linux-x86-64.so.2")
    patterns = [
        *(f"*/sysroot/lib64/{name}" for name in c),
        "lib/gcc/*/*/libstdc++.so",
        "lib/gcc/*/*/libgcc_s.so.1",
    ]
    return [next(prefix.glob(pattern)) for pattern in patterns]


def unresolved(library, *providers):
    left = imports(library) - exports(*providers)
    return {
        name for name in left if not (name.lstrip("_").startswith("Py") and hasattr(ctypes.pythonapi, name))
    }


def demangled(names):
    return set(llvm("cxxfilt", *names)) if names else set()
