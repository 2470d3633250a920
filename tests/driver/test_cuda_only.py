"""Which of the real compiler's errors show that a file needs CUDA, and which ops may go with it."""

import pytest

from rocbuild.driver.cuda_only import cuda_only_cause, why_needed
from rocbuild.plan.gather import make_plan
from rocbuild.plan.model import Request
from tests.toolchains import EXAMPLES, STORE, clang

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


def plan_of(tmp_path, ops, arch):
    profile = tmp_path / "engine.toml"
    profile.write_text(f'source.path = "{EXAMPLES / "tiny-engine"}"\nbuild.variable_prefix = "TINY"\n{ops}')
    return make_plan(Request(str(profile), (arch,), toolchain="managed"), STORE)


def test_the_ops_that_common_models_need_on_the_card_are_never_spared(tmp_path):
    ops = 'ops.required._C = "_C::rms_norm"\nops.cards."_rocm_C::wvSplitK" = "gfx94?"'
    old, new = (plan_of(tmp_path, ops, arch) for arch in ("gfx906", "gfx942"))
    needed = ["rms_norm", "gptq_gemm", "awq_gemm", "ggml_dequantize", "static_scaled_fp8_quant", "moe_sum"]
    spare = ["dsv3_fused_a_gemm", "gptq_marlin_repack", "awq_marlin_repack", "cutlass_scaled_mm"]
    assert [op for op in (*needed, *spare) if why_needed([f"_C::{op}"], old)] == needed
    assert (why_needed(["_rocm_C::wvSplitK"], old), bool(why_needed(["_rocm_C::wvSplitK"], new))) == (
        "",
        True,
    )
    assert "does not say" in why_needed([], plan_of(tmp_path, "", "gfx906"))
