"""The managed ROCm: a compiler, HIP's headers, device libraries and the runtime, laid out as /opt/rocm is."""

import re
import shutil
from pathlib import Path

from rocbuild.base.progress import Progress
from rocbuild.catalog.pins import AREA, RocmLine, entry_name, load_pins, managed_rocm_root
from rocbuild.store import Store
from rocbuild.toolchain import packages
from rocbuild.toolchain.template import render

_TRIPLE = "x86_64-conda-linux-gnu"


def ensure_rocm(rocm: str, store: Store, progress: Progress) -> Path:
    line = load_pins().line(rocm)
    llvm = store.ensure(
        AREA,
        entry_name(f"llvm-{line.clang}", (*line.compiler, *line.baseline)),
        lambda prefix: _install_compiler(line, prefix, store, progress),
    )

    def fill(root: Path) -> None:
        _install_hip(line, root, store, progress)
        _install_runtime(line, rocm, root, store, progress)
        (root / "llvm").symlink_to(Path("..", llvm.name))
        (root / "lib/llvm").symlink_to("../llvm")

    return store.ensure(AREA, managed_rocm_root(store, rocm).name, fill)


def _install_compiler(line: RocmLine, prefix: Path, store: Store, progress: Progress) -> None:
    progress.note(f"Installing clang {line.clang}")
    packages.install(line.compiler, prefix, store, progress)
    # Without these the linker would quietly take libstdc++.a, or the far newer one that clang itself runs on.
    packages.install(line.baseline, prefix / "baseline", store, progress)
    (gcc,) = (prefix / "lib/gcc" / _TRIPLE).iterdir()
    for link, pattern in (("libstdc++.so", "libstdc++.so.6.*"), ("libgcc_s.so.1", "libgcc_s.so.1")):
        (gcc / link).unlink(missing_ok=True)
        shutil.copyfile(next((prefix / "baseline").rglob(pattern)), gcc / link)
    (gcc / "libgcc_s.so").unlink(missing_ok=True)
    (gcc / "libgcc_s.so").write_text("GROUP ( libgcc_s.so.1 -lgcc )\n")
    shutil.rmtree(prefix / "baseline")

    # conda's own settings name an absolute prefix, and put it into every library as an RPATH.
    for settings in (prefix / "bin").glob("*.cfg"):
        settings.unlink()
    for driver in ("clang", "clang++"):
        render("clang.cfg", prefix / f"bin/{driver}.cfg", triple=_TRIPLE, gcc=gcc.name)


def _install_hip(line: RocmLine, root: Path, store: Store, progress: Progress) -> None:
    progress.note("Installing HIP's headers and device libraries")
    unpacked = root / "packages"
    packages.install(line.hip, unpacked, store, progress)
    (root / "amdgcn").mkdir()
    next(unpacked.rglob("ocml.bc")).parent.rename(root / "amdgcn/bitcode")
    (unpacked / "usr/include").rename(root / "include")
    shutil.rmtree(unpacked)

    header = (root / "include/hip/hip_version.h").read_text()
    version = dict(re.findall(r"#define (HIP_VERSION_(?:MAJOR|MINOR|PATCH)) (\d+)", header))
    render("hipcc", root / "bin/hipcc", hip=".".join(version.values()))
    (root / "bin/.hipVersion").write_text("".join(f"{key}={value}\n" for key, value in version.items()))
    render("hip-lang-config.cmake", root / "lib/cmake/hip-lang/hip-lang-config.cmake")


def _install_runtime(line: RocmLine, rocm: str, root: Path, store: Store, progress: Progress) -> None:
    """Only to link against and to check symbols with: at run time torch brings its own."""
    unpacked = root / "packages"
    packages.install([line.runtime(rocm)], unpacked, store, progress)
    library = next(path for path in unpacked.rglob("libamdhip64.so.*") if not path.is_symlink())
    soname = ".".join(library.name.split(".")[:3])
    library.rename(root / "lib" / soname)
    (root / "lib/libamdhip64.so").symlink_to(soname)
    shutil.rmtree(unpacked)
