"""Faults around the bindings, planted in the example and in a real release, before the real compiler."""

import os
from pathlib import Path

import cmake
import pytest

from rocbuild.base import process
from rocbuild.errors import PatchError
from tests.patching.compiling import compile_host, compile_kernel, undefined_functions
from tests.patching.engines import Engine

pytestmark = [pytest.mark.network, pytest.mark.compiler]

BINDINGS = "csrc/torch_bindings.cpp"
FLASH_API = """#pragma once
#include <ATen/cuda/CUDAContext.h>
at::Tensor mha_fwd(at::Tensor& q);
"""
VECTOR_LOAD = """#pragma once
#include <cuda_runtime.h>
__device__ inline float load_cached(const float* from) {
  float value;
  asm volatile("ld.global.nc.f32 %0, [%1];" : "=f"(value) : "l"(from));
  return value;
}
"""
VECTOR_KERNEL = """#include "vector_load.cuh"
__global__ void vector_kernel(float* data) { *data = load_cached(data); }
"""


def plant_flash_attention(engine):
    engine.write("csrc/flash_attn/flash_api.h", FLASH_API)
    engine.bind("fwd(Tensor! q) -> Tensor", "mha_fwd", include="flash_attn/flash_api.h")


def plant_cuda_only_function(engine):
    engine.write("csrc/marlin.h", "void fast_gemm(at::Tensor& out);\n")
    engine.add_source("csrc/marlin.cu", "#ifndef USE_ROCM\nvoid fast_gemm(at::Tensor& out) {}\n#endif\n")
    engine.bind("fast_gemm(Tensor! out) -> ()", "fast_gemm", include="marlin.h")


def plant_ptx(engine):
    engine.write("csrc/vector_load.cuh", VECTOR_LOAD)
    engine.write("csrc/activation_kernels.cu", VECTOR_KERNEL + engine.read("csrc/activation_kernels.cu"))


@pytest.fixture(scope="module", params=["tiny", "aphrodite-0.10.0"])
def broken(request, tmp_path_factory):
    """Three faults in one tree, since one compile of a real engine's bindings takes half a minute."""
    engine = Engine.named(request.param, tmp_path_factory.mktemp("broken"))
    for plant in (plant_flash_attention, plant_cuda_only_function, plant_ptx):
        plant(engine)
    patches = engine.select()
    return engine, {patch.id: patch for patch in patches.applied}, patches


@pytest.fixture(scope="module")
def needed(broken):
    engine, _, patches = broken
    return undefined_functions(engine.patched(patches), BINDINGS)


def test_an_include_that_reaches_cuda_is_guarded_with_its_binding(broken, needed):
    engine, applied, _ = broken
    others = engine.patched(engine.select(names=("*", "!cuda-only-include")))
    before = compile_host(others, BINDINGS, "-E", "-o", os.devnull)
    assert "flash_api.h" in before.output
    assert "'cuda_runtime_api.h' file not found" in before.output
    assert applied["cuda-only-include"].dropped_ops == ("_C::fwd",)
    assert "mha_fwd" not in needed
    assert "rms_norm" in needed


def test_a_binding_without_rocm_code_is_guarded(broken, needed):
    assert broken[1]["unguarded-binding"].dropped_ops == ("_C::fast_gemm",)
    assert "fast_gemm" not in needed


def test_without_its_patch_that_binding_is_an_undefined_symbol(tmp_path):
    engine = Engine.named("tiny", tmp_path)
    plant_cuda_only_function(engine)
    assert "fast_gemm" in undefined_functions(engine, BINDINGS)


def test_activations_with_ptx_are_dropped_with_their_ops(broken, needed):
    _, applied, patches = broken
    dropped = set(applied["nvidia-activations"].dropped_ops)
    assert {"_C::silu_and_mul", "_C::gelu_and_mul"} <= dropped
    assert all(any(word in op for word in ("gelu", "and_mul", "mul_and")) for op in dropped)
    assert needed.isdisjoint(op.removeprefix("_C::") for op in dropped)
    assert patches.dropped_schemas["_C::silu_and_mul"].startswith("silu_and_mul(Tensor! ")
    assert '"csrc/activation_kernels.cu"' not in patches.overlay["CMakeLists.txt"].decode()
    assert "csrc/vector_load.cuh:5" in applied["nvidia-activations"].why


def test_that_ptx_really_does_not_compile(tmp_path):
    engine = Engine(tmp_path, {"csrc/vector_load.cuh": VECTOR_LOAD, "csrc/vector.cu": VECTOR_KERNEL})
    result = compile_kernel(engine, "csrc/vector.cu", "-fsyntax-only", "--offload-device-only")
    assert "invalid output constraint '=f' in asm" in result.output


@pytest.mark.parametrize(
    "code",
    [
        f"#ifndef USE_ROCM\n{VECTOR_KERNEL}#endif\n",
        f"#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800\n{VECTOR_KERNEL}#endif\n",
        '__device__ void wait() { asm volatile("s_waitcnt vmcnt(0)"); asm volatile("" ::: "memory"); }\n',
        '// asm("ld.global.f32 %0, [%1];");\n',
        'template <int N> __device__ void unused() { asm("cp.async.wait_all;"); }\n',
    ],
)
def test_activations_that_rocm_can_compile_stay(tmp_path, code):
    engine = Engine.named("tiny", tmp_path)
    engine.write("csrc/vector_load.cuh", VECTOR_LOAD)
    engine.write("csrc/activation_kernels.cu", code + engine.read("csrc/activation_kernels.cu"))
    assert engine.select().ids == ()


def run_cmake(script):
    return process.run([Path(cmake.CMAKE_BIN_DIR, "cmake"), "-P", script], env={"PATH": os.defpath})


@pytest.mark.parametrize("name", ["tiny", "vllm-0.7.3"])
def test_unlisted_archs_reach_cmakes_list_as_spelled(tmp_path, name):
    engine = Engine.named(name, tmp_path)
    patches = engine.select(names=["arch-not-listed"], archs=("gfx900", "gfx906", "gfx908:sramecc+:xnack-"))
    assert [(f.kind, f.severity, f.arch) for f in patches.findings] == [
        ("arch-not-listed", "warning", "gfx900"),
        ("arch-not-listed", "warning", "gfx908:sramecc+:xnack-"),
    ]
    lines = patches.overlay["CMakeLists.txt"].decode().splitlines()
    listing = next(line for line in lines if line.startswith("set(HIP_SUPPORTED_ARCHS"))
    script = engine.patch_file(
        f"{listing}\nforeach(a ${{HIP_SUPPORTED_ARCHS}})\nmessage(${{a}})\nendforeach()"
    )
    archs = run_cmake(script).output.split()
    assert archs[0] == "gfx906"
    assert archs[-2:] == ["gfx900", "gfx908:sramecc+:xnack-"]
    assert len(archs) == len(set(archs))


def test_an_arch_list_that_cannot_be_found_fails(tmp_path):
    engine = Engine.named("tiny", tmp_path)
    engine.replace("CMakeLists.txt", "set(HIP_SUPPORTED_ARCHS", "read_list(HIP_SUPPORTED_ARCHS")
    with pytest.raises(PatchError, match=r"arch-not-listed does not apply: edit 1 \(list-archs\)"):
        engine.select()


@pytest.mark.parametrize("name", ["tiny", "vllm-0.7.3"])
@pytest.mark.parametrize("old", ["cmake_minimum_required(VERSION 3.3)", "CMAKE_POLICY(VERSION 2.8.12...3.1)"])
def test_old_cmake_policies_are_raised(tmp_path, name, old):
    engine = Engine.named(name, tmp_path)
    assert engine.select(names=["cmake4-policy"]).ids == ()
    engine.write("cmake/utils.cmake", f"{old}\n{engine.read('cmake/utils.cmake')}")
    assert "Compatibility with CMake < 3.5" in run_cmake(engine.root / "cmake/utils.cmake").output
    patched = engine.patched(engine.select(names=["cmake4-policy"]))
    assert run_cmake(patched.root / "cmake/utils.cmake").ok


def test_an_intrinsics_header_that_only_gcc_takes_is_replaced(tmp_path):
    engine = Engine.named("tiny", tmp_path)
    engine.add_source(
        "csrc/spin.cpp", "#include <emmintrin.h>\n#include <mwaitxintrin.h>\nauto wait = &_mm_mwaitx;\n"
    )
    patched = engine.patched(engine.select())
    assert "Never use <mwaitxintrin.h>" in compile_host(engine, "csrc/spin.cpp", "-fsyntax-only").output
    assert compile_host(patched, "csrc/spin.cpp", "-fsyntax-only").ok
    assert "<emmintrin.h>" in patched.read("csrc/spin.cpp")
