"""From the plan's choice to a toolchain that is ready to run."""

import os
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from rocbuild.base.progress import Progress
from rocbuild.catalog.pins import load_pins
from rocbuild.errors import UnavailableError
from rocbuild.host import files
from rocbuild.plan.model import ToolchainChoice
from rocbuild.store import Store
from rocbuild.toolchain.libraries import ensure_libraries
from rocbuild.toolchain.model import Toolchain
from rocbuild.toolchain.openmp import ensure_openmp
from rocbuild.toolchain.python import ensure_interpreter, ensure_requirements
from rocbuild.toolchain.python_site import ensure_site
from rocbuild.toolchain.rocm import ensure_rocm
from rocbuild.toolchain.system import compiler_pins, standard_library_flags
from rocbuild.toolchain.torch_package import cxx_standard, ensure_torch

# From clang 18, templates such as const_data_ptr<T> would be mangled differently from GCC-built libtorch's.
_GCC_MANGLING = "-fclang-abi-compat=17"


def prepare_toolchain(
    choice: ToolchainChoice, requirements: Sequence[str], store: Store, progress: Progress
) -> Toolchain:
    """`requirements` are the Python packages that the engine's build scripts import, torch aside."""
    install, torch, libraries = choice.install, None, None
    flags: tuple[str, ...] = ()
    env: dict[str, str] = {}
    if install:
        if not (install.compiler and install.device_libs):
            raise UnavailableError(f"The ROCm at {install.root} lacks: {', '.join(install.missing)}.")
        root, compiler, device_libs = install.root, install.compiler, install.device_libs
        # Environment modules make a compiler runnable through this variable, and the build inherits it too.
        env = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
        pins = {"rocm": install.version}
        if installed := choice.installed_torch:
            torch, pins["torch"] = installed.root, installed.full_version
        pins |= compiler_pins(compiler, device_libs, env)
        flags = standard_library_flags(compiler, env)
        python = choice.target.executable
    else:
        root = ensure_rocm(choice.rocm, store, progress)
        compiler, device_libs = root / "llvm/bin/clang++", root / "amdgcn/bitcode"
        pins = {each.name: each.sha256 for each in load_pins().line(choice.rocm).packages(choice.rocm)}
        if choice.torch:
            torch, pins["torch-headers"] = ensure_torch(choice, compiler, store, progress)
        if choice.libraries or not choice.torch:
            libraries = ensure_libraries(choice.libraries, root, compiler, store, progress)
        python = ensure_interpreter(choice.target, choice.python_versions, compiler, store, progress)
    packages, locked = ensure_requirements(python, requirements, store, progress)
    packages = packages.resolve()  # bytecode is kept by path, and caches may share their toolchains
    site = ensure_site(store)
    identity = f"{pins['clang-binary']} {pins['gcc']}" if install else compiler.resolve().parents[1].name
    openmp = ensure_openmp(compiler, flags, env, identity, store, torch=bool(choice.torch))
    flags = (*flags, f"-isystem{openmp / 'include'}")
    return Toolchain(
        rocm_root=root,
        compiler=compiler,
        hip_runtime=_hip_runtime(choice, root),
        torch=torch,
        python=python,
        python_path=(site, torch.parent, packages) if torch and not install else (site, packages),
        requirements=locked,
        flags=(_GCC_MANGLING, *flags) if torch else flags,
        libraries=libraries,
        hip_flags=_hip_flags(choice, root, device_libs),
        pins=pins,
        openmp=openmp,
        cxx_standard=cxx_standard(torch) if torch else 17,
        cuda_home=site / "cuda",
        jemalloc=None if install else root / "llvm/lib/libjemalloc.so.2",
    )


def _hip_runtime(choice: ToolchainChoice, root: Path) -> Path | None:
    """The runtime that the wheels will meet. torch loads its own, if it has one, whatever `root` holds."""
    torch = choice.installed_torch
    beside_torch = ("torch/lib/libamdhip64.so*", "_rocm_sdk_core/lib/libamdhip64.so*")
    found = files.find(torch.root.parent, *beside_torch) if torch else []
    return next(iter(found or files.find(root, "lib*/libamdhip64.so", "lib/*-gnu/libamdhip64.so")), None)


def _hip_flags(choice: ToolchainChoice, root: Path, device_libs: Path) -> tuple[str, ...]:
    flags = (f"--rocm-path={root}", f"--rocm-device-lib-path={device_libs}")
    # Runtimes before ROCm 6.3 cannot load the code object version 6 that newer compilers default to.
    return (*flags, "-mcode-object-version=5") if Version(choice.rocm) < Version("6.3") else flags
