"""The real managed toolchain, for fixtures that are really compiled."""

import os
from functools import cache
from pathlib import Path

from packaging.version import Version

from rocbuild.base import process
from rocbuild.base.progress import SILENT
from rocbuild.catalog.pins import managed_rocm_root
from rocbuild.host.python import probe_python
from rocbuild.plan.model import ToolchainChoice
from rocbuild.store import Store
from rocbuild.toolchain.prepare import prepare_toolchain
from rocbuild.toolchain.rocm import ensure_rocm

STORE = Store.default()
"""The developer's own cache, whatever a test later does to the environment."""
EXAMPLES = Path(__file__).parent.parent / "examples"


@cache
def managed(rocm="6.3", torch="2.9.1"):
    cxx11_abi = Version(torch) >= Version("2.6")
    root = managed_rocm_root(STORE, rocm)
    choice = ToolchainChoice("managed", rocm, torch, cxx11_abi, root, None, probe_python(), "")
    return prepare_toolchain(choice, ["setuptools"], STORE, SILENT)


def managed_rocm(rocm):
    """Only the ROCm folder, which needs no torch."""
    return ensure_rocm(rocm, STORE, SILENT)


def share_downloads(cache_dir):
    """Give another cache folder this one's toolchains and sources, but none of its compile results."""
    other = Store(cache_dir)
    other.home.mkdir(parents=True, exist_ok=True)
    for area in ("toolchains", "downloads", "sources", "bytecode"):
        (STORE.home / area).mkdir(parents=True, exist_ok=True)
        (other.home / area).symlink_to(STORE.home / area)
    return other


def compile_flags(toolchain):
    """What torch's CMake package would add. Sources are not hipified: include `c10/hip/...` directly."""
    config = (toolchain.torch / "share/cmake/Torch/TorchConfig.cmake").read_text()
    options = config.split('INTERFACE_COMPILE_OPTIONS "')[1].split('"')[0].split(";")
    standard = config.split("cxx_std_")[1][:2]
    folders = (toolchain.torch / "include", toolchain.torch / "include/torch/csrc/api/include")
    includes = [f"-isystem{folder}" for folder in (*folders, toolchain.rocm_root / "include")]
    return [*toolchain.flags, *options, f"-std=gnu++{standard}", *includes]


def clang(*arguments, toolchain=None, cwd=None):
    """Run the compiler, and return the result whether or not it failed."""
    compiler = (toolchain or managed()).compiler
    return process.run([compiler, *arguments], env={"PATH": os.defpath}, cwd=cwd)


def compile_library(sources, out, archs=("gfx906",), flags=(), toolchain=None, link_torch=True):
    """Compile `.hip` and `.cpp` files into a shared library that links as a real extension does."""
    toolchain = toolchain or managed()
    hip = any(str(source).endswith(".hip") for source in sources)
    hip_flags = [*toolchain.hip_flags, *(f"--offload-arch={arch}" for arch in archs)] if hip else []
    stubs = [path for path in sorted(toolchain.torch.glob("lib/*.so")) if "python" not in path.name]
    libraries = ["-Wl,--no-as-needed", *stubs, toolchain.hip_runtime] if link_torch else []
    command = ["-O2", "-shared", "-no-hip-rt", *compile_flags(toolchain), *hip_flags, *flags, *sources]
    result = clang(*command, "-Wno-unused-command-line-argument", *libraries, "-o", out, toolchain=toolchain)
    assert result.ok, result.output
    return Path(out)
