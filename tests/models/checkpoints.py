"""Model folders with real models' shapes: a config, and safetensors headers without the weights."""

import json
import math

ITEM_BYTES = {"I32": 4, "F32": 4, "I64": 8, "F16": 2, "BF16": 2, "F8_E4M3": 1, "I8": 1}

NEMO = {
    "architectures": ["MistralForCausalLM"],
    "model_type": "mistral",
    "torch_dtype": "bfloat16",
    "hidden_size": 5120,
    "num_hidden_layers": 40,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "intermediate_size": 14336,
    "vocab_size": 131072,
}
QWEN_32B = {
    "model_type": "qwen2",
    "torch_dtype": "float16",
    "hidden_size": 5120,
    "num_hidden_layers": 64,
    "num_attention_heads": 40,
    "num_key_value_heads": 8,
    "intermediate_size": 27648,
    "vocab_size": 152064,
}
QWEN_MOE = {
    "model_type": "qwen3_moe",
    "torch_dtype": "float16",
    "hidden_size": 2048,
    "num_hidden_layers": 2,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 8,
    "moe_intermediate_size": 768,
    "vocab_size": 151936,
}
QWEN_NEXT = {
    "model_type": "qwen3_next",
    "torch_dtype": "bfloat16",
    "hidden_size": 2048,
    "num_hidden_layers": 8,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "num_experts": 8,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "vocab_size": 151936,
}

GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": False, "sym": True}
AWQ = {
    "quant_method": "awq",
    "bits": 4,
    "group_size": 128,
    "zero_point": True,
    "modules_to_not_convert": None,
}
AUTO_ROUND = {
    "quant_method": "auto-round",
    "bits": 4,
    "group_size": 128,
    "sym": True,
    "packing_format": "auto_round:auto_gptq",
}
FP8 = {"quant_method": "fp8", "activation_scheme": "static", "ignored_layers": ["lm_head"]}
BLOCK_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


def compressed(inputs=None, ignore=(), **weights):
    weights = {"num_bits": 4, "type": "int", "symmetric": True, "group_size": 128, "actorder": None} | weights
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized" if weights["type"] == "float" else "pack-quantized",
        "config_groups": {"g": group},
        "ignore": ["lm_head", *ignore],
    }


def linears(config):
    """Each linear module's K and N."""
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    head = config.get("head_dim", hidden // heads)
    hybrid = "linear_num_key_heads" in config
    for index in range(config["num_hidden_layers"]):
        if hybrid and index % 4 != 3:
            shapes = {
                "linear_attn.in_proj_qkvz": (hidden, 12288),
                "linear_attn.in_proj_ba": (hidden, 64),
                "linear_attn.out_proj": (4096, hidden),
            }
        else:
            shapes = {
                "self_attn.q_proj": (hidden, heads * head * (1 + hybrid)),
                "self_attn.k_proj": (hidden, config["num_key_value_heads"] * head),
                "self_attn.v_proj": (hidden, config["num_key_value_heads"] * head),
                "self_attn.o_proj": (heads * head, hidden),
            }
        blocks = [f"mlp.experts.{number}" for number in range(config.get("num_experts", 0))] or ["mlp"]
        width = config.get("moe_intermediate_size") or config["intermediate_size"]
        for block in blocks + ["mlp.shared_expert"] * hybrid:
            shapes |= {f"{block}.{name}": (hidden, width) for name in ("gate_proj", "up_proj")}
            shapes[f"{block}.down_proj"] = (width, hidden)
        yield from ((f"model.layers.{index}.{name}", shape) for name, shape in shapes.items())


def stored(quantization, k, n):
    """The tensors that a quantizer writes for one module."""
    method = quantization["quant_method"]
    if method == "compressed-tensors":
        weights = quantization["config_groups"]["g"]["weights"]
        if quantization["config_groups"]["g"]["input_activations"] or weights["type"] == "float":
            return {"weight": ("I8" if weights["type"] == "int" else "F8_E4M3", [n, k])}
        return {"weight_packed": ("I32", [n, k * weights["num_bits"] // 32]), "weight_shape": ("I64", [2])}
    if method not in ("gptq", "awq", "auto-round"):
        return {"weight": ("F8_E4M3", [n, k]), "weight_scale": ("F32", [])}
    bits, groups = quantization["bits"], max(1, k // quantization["group_size"])
    packed = [k, n * bits // 32] if method == "awq" else [k * bits // 32, n]
    return {
        "qweight": ("I32", packed),
        "qzeros": ("I32", [groups, n * bits // 32]),
        "scales": ("F16", [groups, n]),
    }


def tensors(config, quantization=None, plain=()):
    text = config.get("text_config", config)
    floats = {"float32": "F32", "bfloat16": "BF16"}.get(text.get("torch_dtype", text.get("dtype")), "F16")
    embedding = (floats, [text["vocab_size"], text["hidden_size"]])
    found = {"model.embed_tokens.weight": embedding, "lm_head.weight": embedding}
    for name, (k, n) in linears(text):
        quantized = quantization and not any(part in name for part in plain)
        roles = stored(quantization, k, n) if quantized else {"weight": (floats, [n, k])}
        found |= {f"{name}.{role}": tensor for role, tensor in roles.items()}
    return found


def header(found):
    entries, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, shape) in found.items():
        size = math.prod(shape) * ITEM_BYTES[dtype]
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + size]}
        offset += size
    text = json.dumps(entries).encode()
    return len(text).to_bytes(8, "little") + text


def write(folder, config, quantization=None, *, plain=(), shards=1, found=None):
    """With `shards=0`, only the config is written."""
    folder.mkdir(parents=True)
    section = {"quantization_config": quantization} if quantization else {}
    (folder / "config.json").write_text(json.dumps(config | section))
    if not shards:
        return folder
    items = list((found or tensors(config, quantization, plain)).items())
    if shards == 1:
        (folder / "model.safetensors").write_bytes(header(dict(items)))
        return folder
    places, each = {}, math.ceil(len(items) / shards)
    for number in range(shards):
        name, part = f"model-{number + 1:05}-of-{shards:05}.safetensors", dict(items[number * each :][:each])
        (folder / name).write_bytes(header(part))
        places |= dict.fromkeys(part, name)
    total = sum(math.prod(shape) * ITEM_BYTES[dtype] for _, (dtype, shape) in items)
    index = {"metadata": {"total_size": total}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder
