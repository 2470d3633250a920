"""ROCm installs, laid out from the real compiler, headers, device libraries, runtime and CMake packages.

What the pinned packages lack stands in: the libraries besides the HIP runtime are empty, the packages in
`UNPINNED` only define their targets, `PROGRAMS` are scripts, and libgcc serves as compiler-rt.
"""

import re
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rocbuild.base.progress import SILENT
from rocbuild.catalog.pins import AREA, entry_name, load_pins
from rocbuild.toolchain import packages
from tests.host.machines import write
from tests.toolchains import STORE, clang

MULTIARCH = "lib/x86_64-linux-gnu"
TRIPLE = "x86_64-conda-linux-gnu"
UNPINNED = {
    "amd_comgr": "amd_comgr",
    "hsa-runtime64": "hsa-runtime64::hsa-runtime64",
    "miopen": "MIOpen",
    "hipfft": "hip::hipfft",
    "rocsolver": "roc::rocsolver",
    "rocm_smi": "rocm_smi64",
}
PROGRAMS = {
    "hipconfig": 'case "$1" in --version) echo {hip}-0;; --platform) echo amd;; --compiler) echo clang;;'
    " --runtime) echo rocclr;; esac",
    "hipcc": 'exec "$HIP_CLANG_PATH/clang++" --hip-link --rtlib=compiler-rt -unwindlib=libgcc "$@"',
    "hipcc_cmake_linker_helper": 'export HIP_CLANG_PATH="$1"; shift; exec "${{0%/*}}/hipcc" "$@"',
}
# What AMD's and conda-forge's own clang++.cfg files hold.
AMD_SETTINGS = "-Wl,--enable-new-dtags\n-frtlib-add-rpath"
CONDA_SETTINGS = "-Wl,-rpath,<CFGDIR>/../lib"


@dataclass(frozen=True)
class Layout:
    llvm: str
    bitcode: str
    lib: str = "lib"
    settings: str = AMD_SETTINGS


AMD = Layout("lib/llvm", "amdgcn/bitcode")
OLDER_AMD = Layout("llvm", "amdgcn/bitcode")
PIP = Layout("lib/llvm", "lib/llvm/amdgcn/bitcode")
CONDA = Layout(".", "lib/amdgcn/bitcode", settings=CONDA_SETTINGS)
DEBIAN = Layout(
    "lib/llvm-19", "lib/llvm-19/lib/clang/19/amdgcn/bitcode", MULTIARCH, "-L<CFGDIR>/../../x86_64-linux-gnu"
)


def lay_out_rocm(root, layout, toolchain):
    """An install at `root`, made of the parts of a managed `toolchain`."""
    real = toolchain.rocm_root
    _lay_out_compiler(root / layout.llvm, (real / "llvm").resolve(), layout.settings)
    for folder in (real / "include").iterdir():
        _link(root / "include" / folder.name, folder)
    _link(root / layout.bitcode, real / "amdgcn/bitcode")

    version = dict(line.split("=") for line in (real / "bin/.hipVersion").read_text().split())
    _lay_out_packages(root, layout.lib, version["HIP_VERSION_MAJOR"], toolchain.hip_runtime)
    _link(root / "bin/.hipVersion", real / "bin/.hipVersion")
    for name, body in PROGRAMS.items():
        write(root, {f"bin/{name}": f"#!/bin/sh\n{body.format(hip='.'.join(version.values()))}\n"})
        (root / "bin" / name).chmod(0o755)
    return root


def _lay_out_compiler(prefix, real, settings):
    """The driver is a copy, so that it takes its settings and resources from here."""
    (gcc,) = (real / "lib/gcc" / TRIPLE).iterdir()
    (resources,) = (real / "lib/clang").iterdir()
    for tool in ("ld.lld", "lld", "clang-offload-bundler", "llvm-objcopy", "clang-linker-wrapper"):
        _link(prefix / "bin" / tool, real / "bin" / tool)
    _link(prefix / f"lib/clang/{resources.name}/include", resources / "include")
    for library in real.glob("lib/*.so.*"):
        _link(prefix / "lib" / library.name, library)
    _link(prefix / f"lib/clang/{resources.name}/lib/{TRIPLE}/libclang_rt.builtins.a", gcc / "libgcc.a")
    shutil.copy(real / "bin/clang", prefix / "bin/clang")
    _link(prefix / "bin/clang++", "clang")

    # The machine's own glibc and GCC are played by the managed ones, so that no test depends on them.
    _link(prefix / f"gcc/lib/gcc/{TRIPLE}/{gcc.name}", gcc)
    machine = f"--sysroot={real / TRIPLE}/sysroot\n--gcc-toolchain={prefix}/gcc\n-fuse-ld=lld"
    write(prefix, {f"bin/{driver}.cfg": f"{machine}\n{settings}\n" for driver in ("clang", "clang++")})


def _lay_out_packages(root, lib, line, runtime):
    (root / lib).mkdir(parents=True, exist_ok=True)
    _link(root / lib / "libamdhip64.so", runtime)
    for name, text in _real_cmake_files(line).items():
        if name.startswith(MULTIARCH) and lib != MULTIARCH:
            name, text = name.replace(MULTIARCH, lib), _one_folder_up(text).replace(MULTIARCH, lib)
        write(root, {name: text})
        for file in re.findall(r'IMPORTED_LOCATION_\w+ "\$\{_IMPORT_PREFIX\}/([^"]+)"', text):
            if not (root / file).exists():
                _link(root / file, runtime if "amdhip64" in file else _empty_library(Path(file).name))
    for name, target in UNPINNED.items():
        config = f"if(NOT TARGET {target})\n  add_library({target} INTERFACE IMPORTED)\nendif()\n"
        write(root, {f"{lib}/cmake/{name}/{name}-config.cmake": config})


def _one_folder_up(text):
    """Debian's files count their way to the root from one folder deeper than AMD's."""
    step = 'get_filename_component(_IMPORT_PREFIX "${_IMPORT_PREFIX}" PATH)\n'
    return re.sub(r"\}/\.\./(\.\./\.\./\.\./)", r"}/\1", text).replace(step, "", 1)


@cache
def _real_cmake_files(line):
    """AMD's CMake packages as Debian builds them. The managed toolchain downloads them, and keeps none."""
    debs = [package for package in load_pins().line(line).hip if "-dev_" in package.name]

    def fill(folder):
        packages.install(debs, folder, STORE, SILENT)
        shutil.rmtree(folder / "usr/include")

    usr = STORE.ensure(AREA, entry_name("test-cmake-packages", debs), fill) / "usr"
    return {str(path.relative_to(usr)): path.read_text() for path in usr.glob("**/cmake/**/*.cmake")}


def _empty_library(name):
    def fill(folder):
        soname = f"-Wl,-soname,{'.'.join(name.split('.')[:3])}"
        result = clang("-shared", "-nostdlib", soname, "-xc", "/dev/null", "-o", folder / name)
        assert result.ok, result.output

    return STORE.ensure(AREA, f"test-{name}", fill) / name


def _link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
