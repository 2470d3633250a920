"""Quantization configs: how each layer's weights are stored."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, PositiveInt

from rocbuild.advice.models.config import Foreign, either, sections
from rocbuild.advice.models.files import ModelFiles, read_json
from rocbuild.advice.models.patterns import bare, compiled
from rocbuild.base.errors import InputError
from rocbuild.base.schema import Strings, validate

Format = Literal["gptq", "awq", "packed", "fp8", "fp8-block", "fp8-weights", "int8", "other"]
Bits = Annotated[int, Field(ge=1, le=32)]
Group = Annotated[int, Field(ge=-1, lt=1 << 31), AfterValidator(lambda size: size or -1)]
Block = Annotated[
    tuple[PositiveInt, PositiveInt], BeforeValidator(lambda v: v.split("x") if isinstance(v, str) else v)
]

PER_CHANNEL = -1
_GPTQ_FILE = "quantize_config.json"
_SIDE_FILES = (_GPTQ_FILE, "quant_config.json", "quantization_config.json", "hf_quant_config.json")
_LOOKS_LIKE_A_PATTERN = re.compile(r"[*+?^$()\[\]{}|\\]")


@dataclass(frozen=True)
class Scheme:
    format: Format
    bits: int = 8
    group: int = PER_CHANNEL
    zero_points: bool = False
    act_order: bool = False
    block: tuple[int, int] | None = None
    """The N and K that share one scale."""

    @property
    def integer(self) -> bool:
        return self.format in ("gptq", "awq", "packed")

    @property
    def type(self) -> str:
        """The weights' type, as the rules spell it."""
        return f"int{self.bits}{'-zp' * self.zero_points}" if self.integer else self.format

    def __str__(self) -> str:
        if not self.integer:
            return self.format
        group = "per channel" if self.group == PER_CHANNEL else f"group {self.group}"
        return f"int{self.bits}, {group}{', zero points' * self.zero_points}{', act-order' * self.act_order}"


class Quantization(Foreign):
    """A method whose layers no rule describes. The subclasses are those that the rules know."""

    method: str = either("quant_method", default="")
    side_file: str = ""
    """The file that holds the config, when `config.json` has none."""

    def scheme_for(self, layer: str) -> Scheme | None:
        """None for a layer that the config leaves unquantized."""
        return Scheme("other")


class _Override(Foreign):
    bits: Bits | None = None
    group_size: Group | None = None
    sym: bool | None = None
    desc_act: bool | None = None


class _Integers(Quantization):
    bits: Bits = Field(validation_alias=AliasChoices("bits", "w_bit"))
    group_size: Group = either("group_size", "q_group_size", default=PER_CHANNEL)
    sym: bool = True
    desc_act: bool = False

    def _scheme(self, packing: Format, override: _Override | None) -> Scheme | None:
        own = self.model_copy(update=override.model_dump(exclude_none=True)) if override else self
        act_order = own.desc_act and own.group_size != PER_CHANNEL
        return Scheme(packing, own.bits, own.group_size, not own.sym, act_order) if own.bits < 16 else None


def _flatten(value: object) -> object:
    if not isinstance(value, list):
        return value
    return [name for item in value for name in (item if isinstance(item, list) else [item])]


class Gptq(_Integers):
    dynamic: dict[str, Annotated[_Override, BeforeValidator(lambda v: v or {})]] = {}
    modules_in_block_to_quantize: Annotated[tuple[str, ...], BeforeValidator(_flatten)] = ()
    checkpoint_format: str = "gptq"
    is_marlin_format: bool = False

    def scheme_for(self, layer: str) -> Scheme | None:
        if self.is_marlin_format or not self.checkpoint_format.lower().startswith("gptq"):
            return Scheme("other")  # packed for one particular kernel
        chosen = self.modules_in_block_to_quantize
        if chosen and layer != "lm_head" and not any(name in layer for name in chosen):
            return None
        for pattern, override in self.dynamic.items():
            if compiled(pattern.removeprefix("-:").removeprefix("+:")).match(layer):
                return None if pattern.startswith("-:") else self._scheme("gptq", override)
        return self._scheme("gptq", None)


class Awq(_Integers):
    zero_point: bool = True
    modules_to_not_convert: Strings = ()
    version: str = "gemm"

    def scheme_for(self, layer: str) -> Scheme | None:
        if self.version.lower() != "gemm":
            return Scheme("other")  # packed for one particular kernel
        if _is_listed(layer, self.modules_to_not_convert):
            return None
        return Scheme("awq", self.bits, self.group_size, self.zero_point)


class AutoRound(_Integers):
    data_type: str = "int"
    packing_format: str = either("packing_format", "backend", default="auto_round:auto_gptq")
    extra_config: dict[str, _Override] = {}

    @cached_property
    def _by_name(self) -> dict[str, _Override]:
        return {bare(name): override for name, override in self.extra_config.items()}

    @cached_property
    def _patterns(self) -> list[str]:
        return [name for name in self.extra_config if _LOOKS_LIKE_A_PATTERN.search(name)]

    def scheme_for(self, layer: str) -> Scheme | None:
        if self.data_type != "int":
            return Scheme("other")
        matching = (self.extra_config[name] for name in self._patterns if _finds(name, layer))
        override = self._by_name.get(bare(layer)) or next(matching, None)
        return self._scheme("awq" if "awq" in self.packing_format else "gptq", override)


def _finds(pattern: str, layer: str) -> bool:
    try:
        return bool(compiled(pattern).search(layer))
    except InputError:
        return False  # The engines pass over an AutoRound key that is no valid pattern.


class Fp8(Quantization):
    weight_block_size: Block | None = None
    ignored: Strings = either("ignored_layers", "modules_to_not_convert", default=())

    def scheme_for(self, layer: str) -> Scheme | None:
        if _is_listed(layer, self.ignored):
            return None
        return Scheme("fp8-block" if self.weight_block_size else "fp8", block=self.weight_block_size)


def _is_listed(layer: str, names: tuple[str, ...]) -> bool:
    """Whether a name is a run of whole parts of the layer's: `gate` is the router, not `gate_proj`."""
    dotted = f".{layer}."
    return any(f".{bare(name).strip('.')}." in dotted for name in names if name.rpartition(".")[2] in layer)


class _Arguments(Foreign):
    num_bits: Bits = 8
    type: str = "int"
    symmetric: bool = True
    group_size: Group = PER_CHANNEL
    block_structure: Block | None = None
    actorder: str | bool = False


class _ConfigGroup(Foreign):
    targets: Strings = ("Linear",)
    weights: _Arguments | None = None
    input_activations: _Arguments | None = None

    def scheme(self) -> Scheme | None:
        weights, inputs = self.weights, self.input_activations
        if weights is None:
            return None
        if weights.type == "int" and inputs is None:
            act_order = weights.actorder in (True, "group", "dynamic")
            return Scheme("packed", weights.num_bits, weights.group_size, not weights.symmetric, act_order)
        if weights.num_bits != 8 or (inputs and (inputs.type, inputs.num_bits) != (weights.type, 8)):
            return Scheme("other", weights.num_bits)
        if weights.type == "int":
            return Scheme("int8")
        if weights.group_size != PER_CHANNEL and not weights.block_structure:
            return Scheme("other")
        if inputs is None:
            return Scheme("fp8-weights")
        return Scheme("fp8-block" if weights.block_structure else "fp8", block=weights.block_structure)


class CompressedTensors(Quantization):
    config_groups: dict[str, _ConfigGroup] = {}
    ignore: Strings = ()
    sparsity_config: dict[str, Any] = {}

    @cached_property
    def _ignored_names(self) -> frozenset[str]:
        return frozenset(map(bare, self.ignore))

    def scheme_for(self, layer: str) -> Scheme | None:
        patterns = (target for target in self.ignore if target.startswith("re:"))
        if bare(layer) in self._ignored_names or any(_is_target(target, layer) for target in patterns):
            return None
        if self.sparsity_config.get("format", "dense") != "dense":
            return Scheme("other")
        groups = self.config_groups.values()
        by_name = (group for group in groups if any(_is_target(target, layer) for target in group.targets))
        by_class = (group for group in groups if "Linear" in group.targets)
        group = next(by_name, None) or next(by_class, None)
        return group.scheme() if group else None


def _is_target(target: str, layer: str) -> bool:
    return (
        bool(compiled(target[3:]).match(layer)) if target.startswith("re:") else bare(target) == bare(layer)
    )


_METHODS: dict[str, type[Quantization]] = {
    "gptq": Gptq,
    "awq": Awq,
    "auto-round": AutoRound,
    "fp8": Fp8,
    "fbgemm_fp8": Fp8,
    "compressed-tensors": CompressedTensors,
}
_SPELLINGS = {
    "auto_round": "auto-round",
    "autoround": "auto-round",
    "compressed_tensors": "compressed-tensors",
}


def read_quantization(files: ModelFiles, config: dict[str, Any]) -> Quantization | None:
    """The config's own section, else a file that a quantizer left beside it."""
    for section in sections(config):
        for key in ("quantization_config", "compression_config"):
            if section.get(key):
                return _parse(section[key], f"{files.locate('config.json')} ({key})")
    for name in _SIDE_FILES:
        if data := read_json(files, name):
            return _parse({**data, "side_file": name}, files.locate(name))
    return None


def _parse(data: object, origin: str) -> Quantization:
    if not isinstance(data, dict):
        raise InputError(f"{origin} must be a JSON object.")
    method = " ".join(str(data.get("quant_method") or _guess_method(data)).lower().split())
    method = _SPELLINGS.get(method, method)
    return validate(_METHODS.get(method, Quantization), {**data, "quant_method": method}, origin)


def _guess_method(data: dict[str, Any]) -> str:
    """Older quantizers do not name themselves."""
    telling_keys = {
        "config_groups": "compressed-tensors",
        "zero_point": "awq",
        "w_bit": "awq",
        "desc_act": "gptq",
        "damp_percent": "gptq",
        "producer": "modelopt",
        "load_in_4bit": "bitsandbytes",
    }
    by_name = "gptq" if data.get("side_file") == _GPTQ_FILE and "bits" in data else "unnamed"
    return next((method for key, method in telling_keys.items() if key in data), by_name)
