"""`--for-model`: what a model's layers can reach in an engine's Python."""

import pytest

from rocbuild.engines.vllm.call_graph import CallGraph
from rocbuild.engines.vllm.source import EngineSource
from tests.models import checkpoints

LLAMA = checkpoints.NEMO | {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "float16",
}
FILES = {
    "engine/__init__.py": "",
    "engine/ops.py": "from engine_kernels.ops import *",
    "engine_kernels/ops.py": """
import torch
def norm(x): torch.ops._C.norm(x)
def scan(x): torch.ops._C.scan(x)
def store(x): torch.ops._C_cache.store.default(x)
def decode(x): torch.ops._C.decode(x)
def product(x): torch.ops._rocm_C.product(x)
""",
    "engine/layers.py": """
import torch
from . import ops
from .helpers import Paged
class Base:
    def forward(self, x): return ops.norm(x)
class Layer(Base):
    def attend(self, x): return Paged.write(x), isinstance(x, Mixer), torch.ops.engine.gemm(x)
class Mixer:
    def forward(self, x): return ops.scan(x)
def gemm_impl(x):
    from engine.ops import product as multiply
    return multiply(x)
""",
    "engine/helpers.py": """
import engine.ops as ops
class Paged:
    @classmethod
    def write(cls, x): cls.inner(x)
    def inner(x): ops.store(x)
    def read(x): ops.decode(x)
""",
}


def test_it_follows_bases_helpers_and_python_ops_but_no_class_that_is_only_named():
    release = EngineSource("engine", {name: text.encode for name, text in FILES.items()})
    assert CallGraph(release).ops(["engine.layers.Layer"]) == {
        "_C::norm",
        "_C_cache::store",
        "_rocm_C::product",
    }
    assert CallGraph(release).ops(["engine.layers.Mixer"]) == {"_C::scan"}


@pytest.fixture
def plan(cli):
    def run(*models, engine="aphrodite"):
        return cli("plan", engine, "--arch", "gfx906", "--json", *(f"--for-model={each}" for each in models))

    return run


@pytest.mark.network
def test_a_llama_needs_no_gptq_gguf_or_mamba_kernels_and_each_model_adds_its_own(plan, model):
    llama, gptq = model(LLAMA), model(LLAMA | {"torch_dtype": "bfloat16"}, checkpoints.GPTQ)
    alone, both = plan(llama).json, plan(llama, gptq).json
    assert (alone["partial"], alone["for_models"]["dtypes"]) == (True, ["float16"])
    assert {"_C::rms_norm", "_C::apply_repetition_penalties_"} <= {*alone["for_models"]["ops"]}
    assert [
        op for op in alone["for_models"]["ops"] if any(map(op.count, ("gptq", "ggml", "scan", "moe")))
    ] == []
    assert {"_C::gptq_gemm", "_C::gptq_shuffle", *alone["for_models"]["ops"]} <= {*both["for_models"]["ops"]}
    assert ".partial.h" in alone["wheel_version"] != both["wheel_version"]


@pytest.mark.network
def test_a_model_is_named_by_its_folder_also_if_its_config_is_a_link(plan, model, tmp_path):
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/config.json").symlink_to(model(LLAMA) / "config.json")
    planned = plan(tmp_path / "snapshot/config.json").json
    assert planned["for_models"]["models"] == ["snapshot"]
    # The record holds the name, so the same needs give other bytes.
    assert planned["wheel_version"] != plan(model(LLAMA)).json["wheel_version"]


@pytest.mark.network
@pytest.mark.parametrize(
    ("config", "said"),
    [
        (None, "there is no folder"),
        (LLAMA | {"architectures": ["UnheardOfForCausalLM"], "model_type": "unheard"}, "has no model"),
        (LLAMA | {"quantization_config": {"quant_method": "unheard"}}, "refuses"),
    ],
)
def test_a_model_that_cannot_be_followed_is_refused(plan, model, tmp_path, config, said):
    refused = plan(model(config) if config else tmp_path / "absent")
    assert (refused.code, said in refused.err) == (2, True)


@pytest.mark.network
def test_a_compressed_tensors_moe_needs_the_kernel_that_the_engine_picks_for_its_card(cli, model):
    weights = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": 128}
    quantization = {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "ignore": ["lm_head", "re:.*mlp.gate$"],
        "config_groups": {"all": {"targets": ["Linear"], "weights": weights, "input_activations": None}},
    }
    moe = {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "num_experts": 8}
    folder = model(LLAMA | moe | {"moe_intermediate_size": 768, "quantization_config": quantization})
    planned = cli("plan", "vllm", "--version=0.35.0", "--arch=gfx1100", "--json", f"--for-model={folder}")
    assert "_rocm_C::moe_gptq_gemm_rdna3" in planned.json["for_models"]["ops"]


@pytest.mark.network
def test_a_patched_engine_keeps_the_ops_that_the_published_one_never_calls_on_the_card(cli, model, tmp_path):
    (tmp_path / "new.diff").write_text("--- /dev/null\n+++ b/NOTES\n@@ -0,0 +1 @@\n+patched\n")
    command = ("plan", "aphrodite", "--arch=gfx906", "--json", f"--for-model={model(LLAMA)}")
    assert "_C_custom_ar::*" in cli(*command, "--patch", tmp_path / "new.diff").json["for_models"]["ops"]
