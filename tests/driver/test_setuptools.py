"""The setuptools driver, on a really compiled project whose sources include only light headers."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest

from rocbuild.base import process
from rocbuild.base.progress import SILENT
from rocbuild.binary import read_library
from rocbuild.toolchain.python import ensure_requirements
from tests.builds import Site
from tests.toolchain.test_system import Machine
from tests.toolchains import STORE, managed, share_downloads

pytestmark = [pytest.mark.compiler, pytest.mark.network]

PROJECT = Path(__file__).parents[1] / "data/setuptools-engine"
PROFILE = '[source]\npath = "engine"\n\n[build]\ndriver = "setuptools"\n'


def create_site(folder):
    shutil.copytree(PROJECT, folder / "engine")
    (folder / "small.toml").write_text(PROFILE)
    return Site(folder / "engine", folder / "small.toml", share_downloads(folder / "cache"), folder / "dist")


def build(site, *options, **env):
    """Returns the delivered wheel's files by name."""
    built = site.build("--json", *options, **env)
    assert built.code == 0, built.out + built.err
    (path,) = built.json["wheels"]
    unpacked = site.dist.parent / "unpacked"
    shutil.rmtree(unpacked, ignore_errors=True)
    with zipfile.ZipFile(path) as wheel:
        return {name: Path(wheel.extract(name, unpacked)) for name in wheel.namelist()}


def libraries(files):
    return {name.partition(".")[0]: path for name, path in files.items() if name.endswith(".so")}


def kernels(files):
    return read_library(libraries(files)["small_kernels/_C"]).kernels


def compiled(site):
    """The sources that the last build really compiled."""
    (log,) = site.store.home.glob("builds/*/build.log")
    timings = (line.split() for line in log.read_text().splitlines() if line.startswith("# "))
    return {words[2] for words in timings if words[1] in ("device:", "host:", "whole:")}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    site = create_site(tmp_path_factory.mktemp("first"))
    return site, build(site)


@pytest.fixture
def site(first, tmp_path):
    """The same project elsewhere, with a copy of the first build's compile cache."""
    site = create_site(tmp_path / "with space")
    shutil.copytree(first[0].store.path("ccache", "default"), site.store.path("ccache", "default"))
    return site


def test_the_wheel_has_each_extension_in_its_place(first):
    site, files = first
    assert set(libraries(files)) == {"small_kernels/_C", "small_host"}
    assert "small_kernels/__init__.py" in files
    assert "abi3" not in site.wheel().name


def test_a_shared_source_is_compiled_with_each_extensions_own_flags(first):
    gpu, host = (libraries(first[1])[name] for name in ("small_kernels/_C", "small_host"))
    assert "PyInit__C" in read_library(gpu).exports
    assert "PyInit_small_host" in read_library(host).exports
    assert b"label: two words\0" in gpu.read_bytes()
    assert b"label: host\0" in host.read_bytes()


def test_the_plans_arch_replaces_the_projects(first):
    assert read_library(libraries(first[1])["small_kernels/_C"]).archs == ("gfx906",)
    assert kernels(first[1]) == {"_Z12scale_kernelILi2EEvPf"}


def test_a_library_holds_nothing_of_this_machine(first):
    site, files = first
    path = libraries(files)["small_kernels/_C"]
    library = read_library(path)
    assert library.rpaths == ("$ORIGIN/lib",)
    assert {"libtorch_python.so", "libtorch_hip.so", "libamdhip64.so.6"} <= set(library.needed)
    assert b"Linker: LLD 19" in path.read_bytes()
    assert str(site.store.root).encode() not in path.read_bytes()
    assert b".debug_info" not in path.read_bytes()


def test_another_folder_gets_the_same_wheel_from_the_cache(first, site):
    build(site)
    assert compiled(site) == set()
    assert site.wheel().read_bytes() == first[0].wheel().read_bytes()


def test_a_failing_source_is_named_and_once_removed_leaves_no_hipified_copy(first, site):
    extra = site.engine / "csrc/cuda/extra.cu"
    extra.write_text("#include <cuda_runtime.h>\n__global__ void extra_kernel() { only_on_nvidia(); }\n")
    assert "csrc/cuda/extra.cu does not compile" in site.build().err

    extra.unlink()  # setup.py globs for .hip files too
    assert kernels(build(site)) == kernels(first[1])


def test_a_plain_build_follows_a_flag(site):
    options = ("--plain", "--ext", "_C")
    assert set(libraries(build(site, *options))) == {"small_kernels/_C"}
    site.edit("setup.py", "FACTOR=2", "FACTOR=3")
    assert kernels(build(site, *options)) == {"_Z12scale_kernelILi3EEvPf"}


def test_a_debug_build_without_ninja_packages_or_a_literal_name(first, site):
    site.edit("setup.py", ": BuildExtension", ": BuildExtension.with_options(use_ninja=False)")
    site.edit("setup.py", '    packages=["small_kernels"],\n', "")
    site.edit("setup.py", '"small_host"', '"_".join(["small", "host"])')
    files = build(site, "--debug")
    shipped = {name.partition(".")[0] for name in files if ".dist-info/" not in name}
    assert shipped == {"small_kernels/_C", "small_host"}
    assert kernels(files) == kernels(first[1])
    assert b".debug_info" in libraries(files)["small_kernels/_C"].read_bytes()


FOR_CUDA_ALONE = """
import subprocess
from importlib.metadata import version

import toml
import torch
from setuptools import setup
from torch.__config__ import parallel_info
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

assert version("torch") == torch.__version__ and "backend: OpenMP" in parallel_info()
kind, sources, macros = CppExtension, ["csrc/module.cpp"], [("LABEL", '"x"'), ("HOST_ONLY", 1)]
if torch.cuda.is_available() and CUDA_HOME is not None:
    banner = subprocess.check_output([f"{CUDA_HOME}/bin/nvcc", "-V"], text=True)
    assert f"release {torch.version.cuda}" in banner
    assert torch.cuda.get_device_capability() == (8, 0)
    kind, sources, macros = CUDAExtension, [*sources, "csrc/cuda/scale.cu"], [macros[0], ("FACTOR", 2)]
flags = {"cxx": ["-std=c++14", "-fopenmp"], "nvcc": ["-std", "c++14"]}
options = dict(include_dirs=["csrc"], define_macros=macros, extra_compile_args=flags, libraries=["cudart"])
setup(
    name="small-kernels",
    version="1.0",
    packages=["small_kernels"],
    setup_requires=["torch", "ninja"],
    ext_modules=[kind(f"small_kernels._{name}", sources, **options) for name in "C"],
    cmdclass={"build_ext": BuildExtension},
)
"""
THREADS = """
static_assert(__cplusplus >= 201703, "older than torch's");
void count(int& threads) {
#pragma omp parallel reduction(+ : threads)
  ++threads;
}
"""


def test_a_setup_py_for_cuda_alone_builds_its_gpu_branch(first, site):
    (site.engine / "setup.py").write_text(FOR_CUDA_ALONE)
    site.edit("csrc/module.cpp", "#define JOIN", f"{THREADS}#define JOIN")
    planned = site.run("plan", site.profile, "--arch", "gfx906", "--json").json
    assert planned["extensions"] == []
    assert "extensions-unknown" in [found["kind"] for found in planned["findings"]]

    files = build(site)
    assert kernels(files) == kernels(first[1])
    imports = {symbol.name for symbol in read_library(libraries(files)["small_kernels/_C"]).imports}
    assert "GOMP_parallel" in imports
    assert "Unknown extension `_D`" in site.build("--ext", "_D").err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("setup(\n", 'raise RuntimeError("CUDA 12 is required")\nsetup(\n', "CUDA 12 is required"),
        ("[kernels, host]", "[host]", "No library holds GPU code"),
    ],
)
def test_a_fault_in_setup_py_is_named(site, old, new, message):
    site.edit("setup.py", old, new)
    failed = site.build()
    assert failed.code != 0
    assert message in failed.err
    assert not list(site.dist.glob("*.whl"))


def test_a_cache_folder_that_hipify_would_misread_is_refused(tmp_path):
    assert "without square brackets" in create_site(tmp_path / "[new]").build().err


def test_the_system_toolchain_builds_it_too(first, tmp_path):
    machine, site = Machine.create(tmp_path, "amd"), create_site(tmp_path)
    machine.add_gcc_without_cxx()
    files = build(site, "--toolchain", "system", "--python", machine.python, ROCM_PATH=str(machine.rocm))
    assert kernels(files) == kernels(first[1])
    assert read_library(libraries(files)["small_kernels/_C"]).rpaths == ("$ORIGIN/lib",)


def test_the_managed_torch_serves_the_imports_of_torch_2_14():
    toolchain = managed("7.2", "2.14.1")
    needs, _ = ensure_requirements(toolchain.python, ["packaging", "typing-extensions"], STORE, SILENT)
    script = "from torch.utils import cpp_extension; print(cpp_extension.include_paths()[0])"
    env = {"PYTHONPATH": os.pathsep.join(map(str, (*toolchain.python_path, needs)))}
    asked = process.run((toolchain.python, "-Bc", script), env=env)
    assert asked.output.strip() == str(toolchain.torch / "include")


def test_exllamav2_is_planned_with_its_patches(cli):
    planned = cli("patches", "exllamav2", "--arch", "gfx906", "--toolchain", "managed", "--diff")
    added = [line for line in planned.out.splitlines() if line.startswith("+ ")]
    assert sum("offset = 32 / 2" in line for line in added) == 2
    assert sum("if (clear) cudaMemsetAsync(c, 0," in line for line in added) == 1
    assert planned.out.count("-    if (clear && blockIdx.z == 0)") == 2


@pytest.mark.engine
def test_exllamav2_builds_whole(cli, tmp_path):
    built = cli("exllamav2", "--arch", "gfx906", "--toolchain", "managed", "-o", tmp_path, "--json")
    assert built.code == 0, built.out + built.err
    with zipfile.ZipFile(built.json["wheels"][0]) as wheel:
        (name,) = (name for name in wheel.namelist() if name.endswith(".so"))
        library = read_library(Path(wheel.extract(name, tmp_path)))
    assert "PyInit_exllamav2_ext" in library.exports
    assert library.archs == ("gfx906",)
    assert library.kernels == library.host_kernels
    for kernel in ("gemm_half_q_half_kernel", "gemm_half_q_half_gptq_kernel", "rms_norm_kernel"):
        assert any(kernel in name for name in library.kernels)
