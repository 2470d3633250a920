"""What the engine finds around it in a walk: torch, the card, its ranks, and the model's config."""

import copy
import math
import re
from dataclasses import dataclass
from functools import cache, partial
from numbers import Rational
from typing import Any

from packaging.version import Version

from rocbuild.base.arch import Arch
from rocbuild.checkpoint.config import DTYPES, TEXT_SECTIONS
from rocbuild.engines.vllm.deployment import Deployment
from rocbuild.engines.vllm.model_rules import rules
from rocbuild.interpreter.objects import Plain
from rocbuild.interpreter.values import NOT_NONE, UNKNOWN, Instance, Unknown
from rocbuild.interpreter.walker import Walker

_TORCH_TYPES = (
    "float16 bfloat16 float32 float64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz "
    "float8_e8m0fnu float4_e2m1fn_x2 int8 uint8 int16 uint16 int32 uint32 int64 bool"
)
_ALIASES = {"half": "float16", "float": "float32", "int": "int32", "long": "int64"}
_STORED_TYPES = {
    "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "F8_E4M3": "float8_e4m3fn",
    "I8": "int8", "U8": "uint8", "I16": "int16", "I32": "int32", "I64": "int64", "BOOL": "bool",
    "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu",
}  # fmt: skip
_DATA_SECTIONS = ("quantization_config", "compression_config")
_QUANTIZATION_ARGS = {
    "num_bits": 8, "type": "int", "symmetric": True, "group_size": None, "block_structure": None,
    "dynamic": False, "actorder": None, "scale_dtype": None, "zp_dtype": None,
}  # fmt: skip


@cache
@dataclass(eq=False)
class DType(Plain):
    name: str

    @property
    def itemsize(self) -> int:
        return max(1, int(bits[0]) // 8) if (bits := re.search(r"\d+", self.name)) else 1

    @property
    def is_floating_point(self) -> bool:
        return "float" in self.name

    def __repr__(self) -> str:
        return f"torch.{self.name}"


class _Word(str):
    """A member of one of compressed-tensors' enumerations."""

    @property
    def value(self) -> str:
        return str(self)


class _Words(Plain):
    def __init__(self, separator: str) -> None:
        self._separator = separator

    def __getattr__(self, name: str) -> _Word:
        return _Word(name.lower().replace("_", self._separator))

    def __call__(self, value: str) -> _Word:
        return _Word(value)


def tensor(*shape: Any, dtype: Any, **_: Any) -> Instance:
    shape = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
    made = Instance(shape=shape, dtype=dtype, ndim=len(shape), dim=lambda: len(shape), is_meta=False)
    made.attributes |= {"data": made, "size": lambda axis=None: shape if axis is None else shape[axis]}
    made.kinds = {"Tensor", "Parameter"}
    return made


def size_of(value: Any) -> int:
    """A matrix's bytes; 0 for anything else."""
    attributes = value.attributes if isinstance(value, Instance) else {}
    shape, dtype = attributes.get("shape", ()), attributes.get("dtype")
    known = type(shape) is tuple and len(shape) > 1 and all(isinstance(each, Rational) for each in shape)
    return int(math.prod(shape) * getattr(dtype, "itemsize", 0)) if known else 0


def install_mocks(walker: Walker, target: Deployment, env: dict[str, str]) -> None:
    walker.mocks |= _torch(walker, target) | _compressed_tensors()
    walker.mocks |= {"os.environ": env, "os.getenv": lambda key, default=None: env.get(key, default)}
    walker.mocks |= {"platform.machine": lambda: "x86_64", "sys.platform": "linux"}
    walker.mocks["transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES"] = {}
    walker.inherited = {
        **walker.inherited,
        **{f"Module.{name}": walker.put for name in ("register_parameter", "add_module")},
        "Module.register_buffer": lambda module, name, value, **_: walker.put(module, name, value),
        "Parameter.__new__": _parameter,
        "ModuleList.__new__": list,
    }
    for base in ("PretrainedConfig", "PreTrainedConfig"):
        walker.inherited |= {f"{base}.{name}": method for name, method in _CONFIG_METHODS.items()}
    ranks = {"tp": target.tp, "ep": target.tp, "world": target.tp, "pp": 1, "dp": 1, "pcp": 1, "dcp": 1}
    walker.replaced = {
        **walker.replaced,
        **{f"get_{name}_group": partial(_group, size) for name, size in ranks.items()},
        "get_tensor_model_parallel_world_size": lambda: target.tp,
        "init_logger": lambda *_: UNKNOWN,
        "LazyLoader": lambda _name, _names, module: walker.module(module),
        "HAS_TRITON": True,
        "triton": walker.outside("triton"),
    }


def _group(size: int) -> Instance:
    group = Instance(world_size=size, rank=0, rank_in_group=0, is_first_rank=True, is_last_rank=True)
    group.attributes["device_group"] = Instance(size=lambda: size, rank=lambda: 0)
    return group


def _parameter(data: Any = UNKNOWN, *_: Any, **attributes: Any) -> Any:
    if isinstance(data, Instance):
        data.attributes |= attributes
    return NOT_NONE if data is UNKNOWN else data


def _torch(walker: Walker, target: Deployment) -> dict[str, Any]:
    def new(*shape: Any, size: Any = None, dtype: Any = None, **_: Any) -> Instance:
        return tensor(*(shape or [size]), dtype=dtype or walker.mocks["torch.get_default_dtype"]())

    card, amd = target.card, target.card.vendor == "amd"
    major, minor = Arch(card.arch).version[:2] if amd else map(int, card.capability.split("."))
    device = Instance(gcnArchName=card.arch, major=major, minor=minor)
    version = Version(target.torch).base_version if target.torch else UNKNOWN
    return {
        **{f"torch.{name}": DType(name) for name in _TORCH_TYPES.split()},
        **{f"torch.{alias}": DType(name) for alias, name in _ALIASES.items()},
        **dict.fromkeys(("torch.empty", "torch.zeros", "torch.ones"), new),
        **dict.fromkeys(
            ("torch.nn.Parameter", "torch.nn.parameter.Parameter"), _named("Parameter", _parameter)
        ),
        "torch.nn.ModuleList": _named("ModuleList", lambda items=(): list(items)),
        "torch.dtype": type(DType("bool")),
        "torch.__version__": version,
        "torch.version.hip": target.rocms[-1] if amd else None,
        "torch.version.cuda": None if amd else "12.9",
        "torch.cuda.is_available": lambda: True,
        "torch.cuda.get_device_properties": lambda *_: device,
        "torch.cuda.get_device_capability": lambda *_: (int(major), int(minor)),
        "torch.compiler.is_compiling": lambda: False,
        "torch.compile": lambda function=UNKNOWN, **_: function,
        "safetensors.torch._TYPES": {name: DType(kind) for name, kind in _STORED_TYPES.items()},
        "amdsmi.amdsmi_get_processor_handles": lambda: [UNKNOWN],
        "amdsmi.amdsmi_get_gpu_asic_info": lambda _: {"target_graphics_version": card.arch},
    }


def _named(name: str, function: Any) -> Any:
    """A function that mocks a class, and so is a base and a type by that name."""
    mock: Any = partial(function)
    mock.__name__ = name
    return mock


def _compressed_tensors() -> dict[str, Any]:
    def arguments(data: dict[str, Any]) -> Instance:
        fields: dict[str, Any] = _QUANTIZATION_ARGS | data
        by_group = {None: "tensor", -1: "channel"}.get(fields["group_size"], "group")
        fields["strategy"] = fields.get("strategy") or by_group
        fields["actorder"] = {True: "group", False: None}.get(fields["actorder"], fields["actorder"])
        made = Instance(**{key: _Word(v.lower()) if isinstance(v, str) else v for key, v in fields.items()})
        made.kinds = {"QuantizationArgs", "BaseModel"}
        return made

    found: dict[str, Any] = {"compressed_tensors.config.CompressionFormat": _Words("-")}
    found["compressed_tensors.CompressionFormat"] = _Words("-")
    for module in ("compressed_tensors.quantization", "compressed_tensors.quantization.quant_args"):
        for name in ("QuantizationStrategy", "QuantizationType", "ActivationOrdering"):
            found[f"{module}.{name}"] = _Words("_")
        for name in ("model_validate", "parse_obj"):
            found[f"{module}.QuantizationArgs.{name}"] = arguments
    return found


def hf_config(data: dict[str, Any]) -> Instance:
    """A config whose class is transformers' own, and so cannot be read: it has only what the file gives."""
    made = Instance()
    made.kinds = {"PretrainedConfig", "PreTrainedConfig"}
    made.attributes = {name: partial(method, made) for name, method in _CONFIG_METHODS.items()}
    aliases = {
        name: data[key] for name, keys in rules().config_aliases.items() for key in keys if key in data
    }
    _set_fields(made, **{"architectures": None} | aliases | data)
    return made


def left_out(config: Instance, name: str, layers: int) -> Any:
    """What transformers gives for a key that the file lacks."""
    given = config.attributes

    def periodic(kind: str, there: Any, elsewhere: Any) -> list[Any]:
        period, offset = given[f"{kind}_layer_period"], given[f"{kind}_layer_offset"]
        return [there if index % period == offset else elsewhere for index in range(layers)]

    match name:
        case "layer_types":
            slides = given.get("sliding_window") and given.get("use_sliding_window", True)
            return (["sliding_attention" if slides else "full_attention", "full_attention"] * layers)[:layers]
        case "layers_block_type":
            return given.get("layer_types") or periodic("attn", "attention", "mamba")
        case "layers_num_experts":
            return periodic("expert", given["num_experts"], 1)
    return rules().config_defaults.get(name, UNKNOWN)


def _set_fields(config: Instance, /, **fields: Any) -> None:
    for key, value in fields.items():
        is_section = isinstance(value, dict) and key.endswith("_config") and key not in _DATA_SECTIONS
        if is_section:
            value = hf_config(rules().type_defaults.get(str(value.get("model_type")), {}) | value)
        config.attributes[key] = value if is_section else copy.copy(value)
        if key in ("dtype", "torch_dtype") and isinstance(value, str):
            config.attributes[key] = DType(DTYPES[value]) if value in DTYPES else None


def _text_config(config: Instance, **_: Any) -> Instance:
    for key in TEXT_SECTIONS:
        if isinstance(section := config.attributes.get(key), Instance):
            config = section
    return config


_CONFIG_METHODS: dict[str, Any] = {
    "__init__": _set_fields,
    "get_text_config": _text_config,
    "update": lambda config, fields: _set_fields(config, **fields),
    "to_dict": lambda config: {
        k: v for k, v in config.attributes.items() if not isinstance(v, partial | Unknown)
    },
}
