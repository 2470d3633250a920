"""Which ops may go with a source that only CUDA can compile."""

import pytest

from rocbuild.catalog.profile import OpsSettings
from rocbuild.patching.needed_ops import why_needed
from tests.patching.engines import Engine

OPS = OpsSettings(required={"_C": ("_C::rms_norm",)}, cards={"_rocm_C::wvSplitK": ("gfx94?",)})


def test_the_ops_that_common_models_need_on_the_card_are_never_spared():
    needed = ["rms_norm", "gptq_gemm", "awq_gemm", "ggml_dequantize", "static_scaled_fp8_quant", "moe_sum"]
    spare = ["dsv3_fused_a_gemm", "gptq_marlin_repack", "awq_marlin_repack", "cutlass_scaled_mm"]
    assert [op for op in (*needed, *spare) if why_needed([f"_C::{op}"], OPS, ["gfx906"])] == needed
    assert not why_needed(["_rocm_C::wvSplitK"], OPS, ["gfx906"])
    assert why_needed(["_rocm_C::wvSplitK"], OPS, ["gfx906", "gfx942:xnack-"])
    assert "does not say" in why_needed([], OpsSettings(), ["gfx906"])


@pytest.mark.parametrize(("op", "dropped"), [("awq_gemm", ()), ("marlin_gemm", ("_C::marlin_gemm",))])
def test_a_foreseen_drop_spares_them_too(tmp_path, op, dropped):
    engine = Engine.named("tiny", tmp_path)
    engine.add_source("csrc/gemm.cu", f"#include <mma.h>\nvoid {op}() {{}}\n")
    engine.write("csrc/gemm.h", f"void {op}();\n")
    engine.bind(f"{op}() -> ()", op, "gemm.h")
    patches = engine.select(names=["nvidia-only-source"], required=("_C::rms_norm",))
    assert patches.dropped_ops == dropped
    assert ("AWQ models need" in patches.findings[0].message) == (not dropped)
