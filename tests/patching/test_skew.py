"""Source that was written for another compiler or ROCm, before the real compiler."""

import pytest

from rocbuild.explain import explain_text
from tests.patching.compiling import compile_kernel
from tests.patching.engines import Engine

pytestmark = [pytest.mark.network, pytest.mark.compiler]

KERNEL = "csrc/planted.cu"
LISTING = ("--offload-device-only", "-S", "-emit-llvm", "-O1", "-o", "-")
CLAMPS = """#include <cuda_runtime.h>
#include <algorithm>
__device__ int narrow(int x) {
  const int low = -128, high = 127;
  return std::clamp(x, low, high);
}
__global__ void planted(volatile int* out) { *out = narrow(-500); *out = narrow(5); *out = narrow(500); }
"""
ADDS = """#include <cuda_runtime.h>
#include <cuda_fp16.h>
#ifdef NEW_HIP
#include <hip/added_in_7_13.h>
#endif
namespace engine {
__device__ __forceinline__ void atomicAdd(half* address, half value) { *(short*)address = 111; }
__global__ void planted(half* out, half value) { atomicAdd(out, value); }
}
"""
NEW_HIP = (
    "inline __device__ __half atomicAdd(__half* const p, const __half v) { *(short*)p = 222; return v; }\n"
)


def test_clamp_compiles_where_the_library_asserts_in_it(tmp_path):
    # The managed headers are older than GCC 14's, and make the same assertion only when asked to.
    options = (*LISTING, "-D_GLIBCXX_ASSERTIONS")
    engine = Engine(tmp_path / "engine", {KERNEL: CLAMPS})
    patched = engine.patched(engine.select(names=["device-clamp"]))
    assert "reference to __host__ function" in compile_kernel(engine, KERNEL, *options).output
    code = compile_kernel(patched, KERNEL, *options).output
    assert [line.split()[3] for line in code.splitlines() if "store volatile" in line] == [
        "-128,",
        "5,",
        "127,",
    ]


def test_half_atomics_compile_whether_or_not_hip_has_them(tmp_path):
    engine = Engine(tmp_path / "engine", {KERNEL: ADDS, "include/hip/added_in_7_13.h": NEW_HIP})
    new_hip = (*LISTING, "-DNEW_HIP", f"-I{engine.root / 'include'}")
    assert engine.select(names=["half-atomics"], rocm="7.2").ids == ()
    patched = engine.patched(engine.select(names=["half-atomics"], rocm="7.13"))
    assert explain_text(compile_kernel(engine, KERNEL, *new_hip).output)[0].kind == "rocm-skew"
    assert "store i16 222" in compile_kernel(patched, KERNEL, *new_hip).output
    assert "store i16 111" in compile_kernel(patched, KERNEL, *LISTING).output
