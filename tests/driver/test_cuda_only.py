"""Which of the real compiler's errors show that a file needs CUDA."""

import pytest

from rocbuild.driver.cuda_only import cuda_only_cause
from tests.toolchains import clang

pytestmark = [pytest.mark.compiler, pytest.mark.network]

KERNEL = "__attribute__((global)) void kernel(float* x, unsigned* u) { %s }"
CAUSES = {
    "cudaLaunchConfig_t config;": "`cudaLaunchConfig_t`",
    "hipLaunchConfig_t renamed_by_hipify;": "`cudaLaunchConfig_t`",
    "CUtensorMap map;": "`CUtensorMap`",
    "#include <cuda/barrier>": "<cuda/barrier>",
    "using namespace nvcuda::wmma;": "`nvcuda`",
    KERNEL % "cudaGridDependencySynchronize(); mistake;": "`cudaGridDependencySynchronize`",
    KERNEL % "*u = __vabsdiffu4(1, 2);": "`__vabsdiffu4`",
    KERNEL % 'asm("tanh.approx.f32 %0, %0;" : "+f"(*x));': "PTX assembly",
    KERNEL % 'asm volatile("fence.proxy.async;");': "PTX assembly",
    KERNEL % "mistake; cudaGridDependencySynchronize();": "",
    KERNEL % "cudaMemcpyAsnyc();": "",
    KERNEL % "cuSum(x);": "",
    KERNEL % 'asm("v_dot4_i32_iu8 v0, v0, v0, v0");': "",
    "cudaStream_t which_hip_has_too;": "",
    '#include "cuda_helpers.h"': "",
    "int missing_semicolon": "",
}


def test_only_what_cuda_really_has_counts(tmp_path):
    found = {}
    for code in CAUSES:
        (tmp_path / "a.hip").write_text(f"{code}\n")
        side = ("--offload-arch=gfx906", "--offload-device-only", "-nogpuinc", "-nogpulib")
        failed = clang(*side, "-c", "a.hip", cwd=tmp_path)
        assert not failed.ok, code
        found[code] = cuda_only_cause(failed.output)
    assert found == CAUSES
