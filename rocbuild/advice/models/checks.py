"""The checks that hold whichever kernels are chosen: dtype, ranks, memory and missing inputs."""

from collections.abc import Iterator

from rocbuild.advice.models.checkpoint import Checkpoint
from rocbuild.advice.models.rules import rules
from rocbuild.advice.models.target import GIB, Target
from rocbuild.base.findings import Finding
from rocbuild.base.text import count
from rocbuild.base.versions import in_range

UNKNOWN = "support-unknown"
"""The rules do not say whether the model runs."""
UNCHECKED = "unchecked"
"""As a warning: an input that the answer depends on is missing."""


def resolve_dtype(model: Checkpoint, target: Target, only: str) -> str:
    if target.dtype not in (None, "auto"):
        return str(target.dtype)
    if target.dtype is None and only:
        return only
    return auto_dtype(model, target)


def auto_dtype(model: Checkpoint, target: Target) -> str:
    by_card = in_range(target.engine.follows or "", rules().general.auto_dtype)
    if by_card and model.dtype != "float16":
        # ROCm reports bfloat16 on every card, native or not.
        return "bfloat16" if target.card.bf16 or target.card.vendor == "amd" else "float16"
    return "float16" if model.dtype == "float32" else model.dtype


def dtype_findings(model: Checkpoint, target: Target, dtype: str, only: str) -> Iterator[Finding]:
    if not only:
        return
    limit = f"On {target.card.arch}, {target.engine} runs {model.method} in {only} only"
    if dtype != only:
        yield Finding("dtype-unsupported", "error", f"{limit}, and refuses {dtype}.")
    elif target.dtype is None and (default := auto_dtype(model, target)) != only:
        message = f"{limit}, and would pick {default} for this model. The checks assume {only}."
        yield Finding("setting-needed", "warning", message, f"Start the engine with --dtype {only}.")


def split_findings(model: Checkpoint, target: Target) -> Iterator[Finding]:
    problem = _uneven_split(model, target.tp)
    if problem is None:
        if target.tp > 1 and not model.config.heads:
            message = "The config does not give the number of attention heads, so --tp is unchecked."
            yield Finding(UNCHECKED, "warning", message)
        return
    engine = rules().engines.get(target.engine.name)
    if engine and not model.quantization and in_range(target.engine.version, engine.uneven_heads):
        yield Finding(UNKNOWN, "warning", f"{problem} {target.engine} splits some models unevenly.")
    else:
        yield Finding("tp-indivisible", "error", problem)


def _uneven_split(model: Checkpoint, tp: int) -> str | None:
    config = model.config
    heads = {
        "attention heads": config.heads,
        "key/value heads": 0 if config.kv_lora_rank or tp % (config.kv_heads or 1) == 0 else config.kv_heads,
        "linear-attention key heads": config.linear_num_key_heads,
        "linear-attention value heads": config.linear_num_value_heads,
    }
    for name, number in heads.items():
        if number % tp:
            return f"{tp} ranks cannot share the model's {number} {name}."
    # The engines pad the vocabulary.
    for layer in (layer for layer in model.layers if not layer.name.endswith("lm_head")):
        if size := layer.uneven(tp):
            return f"{tp} ranks cannot share the {size} features of {layer.name}."
    return None


def memory_findings(model: Checkpoint, target: Target, dtype: str) -> Iterator[Finding]:
    weights, sizes = model.weights, target.card.memory
    each = weights.size(dtype) / target.tp
    if not each:
        yield Finding(UNCHECKED, "warning", "The weights' size is unknown.")
        return
    per_card = f" on each of {target.tp} cards" if target.tp > 1 else ""
    need = f"The weights take {'at least ' * weights.estimated}{each / GIB:.1f} GB{per_card}"
    share = rules().general.memory_share
    if not sizes:
        fix = "Pass --vram, or a product's name as --arch."
        yield Finding(UNCHECKED, "info", f"{need}. Whether they fit is unchecked.", fix)
    elif each >= sizes[-1]:
        message = f"{need}, and the card has {sizes[-1] / GIB:g} GB."
        yield Finding("gpu-memory", "error", message, confirmed=not weights.estimated)
    elif each > share * sizes[-1]:
        message = f"{need}, over the {share:.0%} of {sizes[-1] / GIB:g} GB that the engine takes by default."
        yield Finding(
            "gpu-memory", "warning", message, "Raise --gpu-memory-utilization, with a short context."
        )
    elif each > share * sizes[0]:
        sold = " or ".join(f"{size / GIB:g}" for size in sizes)
        yield Finding(UNKNOWN, "warning", f"{need}, and the card was sold with {sold} GB.", "Pass --vram.")
    elif weights.estimated:
        yield Finding(UNCHECKED, "warning", f"{need}, by the config alone. Whether they fit is unchecked.")


def input_findings(model: Checkpoint, target: Target) -> Iterator[Finding]:
    """What limits the other checks."""
    if target.engine.follows is None:
        yield Finding(
            UNKNOWN, "warning", f"There are no rules for {target.engine.name}'s kernels and dtypes."
        )
    elif not target.engine.read:
        message = f"The rules were not read from {target.engine}. Those of the nearest release stand in."
        yield Finding(UNCHECKED, "warning", message)
    schemes = [layer.scheme for layer in model.layers if layer.scheme]
    if model.quantization and not schemes:
        yield Finding(UNKNOWN, "warning", f"The {model.method} config selects no layer that the rules know.")
    if model.quantization and model.quantization.side_file and any(scheme.integer for scheme in schemes):
        message = f"The engine does not look for {model.quantization.side_file} by itself."
        fix = f'Copy it into config.json as "quantization_config", with "quant_method": "{model.method}".'
        yield Finding("setting-needed", "warning", message, fix)
    shapes_matter = any(scheme.integer or (scheme.block and target.tp > 1) for scheme in schemes)
    if model.missing_files or not model.from_headers:
        if model.missing_files:
            cause = f"{count(len(model.missing_files), 'safetensors file')} could not be found"
            cause += f" ({model.missing_files[0]})"
        else:
            cause = "No safetensors header gives the layers' shapes"
        effect = "their layers are unchecked" if model.from_headers else "the config's sizes stand in"
        fix = "Finish the download, or pass the model's Hugging Face id."
        yield Finding(UNCHECKED, "warning" if shapes_matter else "info", f"{cause}, so {effect}.", fix)
