"""Everything that is read from a model, gathered once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rocbuild.advice.models import modules
from rocbuild.advice.models.config import Config, parse_config
from rocbuild.advice.models.files import ModelFiles, read_json
from rocbuild.advice.models.headers import Headers, read_headers
from rocbuild.advice.models.layers import Layer, fuse
from rocbuild.advice.models.patterns import bounded_matching
from rocbuild.advice.models.quantization import Quantization, read_quantization
from rocbuild.advice.models.rules import rules
from rocbuild.base.errors import InputError

_FLOAT_NAMES = {"F16": "float16", "BF16": "bfloat16", "F32": "float32"}


@dataclass(frozen=True)
class Weights:
    """The weights' size. Floating-point tensors take the dtype in which the model runs."""

    fixed_bytes: int
    floats: int = 0
    estimated: bool = False

    def size(self, dtype: str) -> int:
        return self.fixed_bytes + self.floats * (4 if dtype == "float32" else 2)


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    dtype: str
    quantization: Quantization | None
    layers: tuple[Layer, ...]
    weights: Weights
    from_headers: bool
    """False when the layers are worked out from the config."""
    missing_files: tuple[str, ...]

    @property
    def method(self) -> str:
        return self.quantization.method if self.quantization else ""


def read_checkpoint(files: ModelFiles) -> Checkpoint:
    data = read_json(files, "config.json")
    if data is None:
        raise InputError(
            f"There is no {files.locate('config.json')}.",
            fix="Name a model in Hugging Face's layout. GGUF files are not read.",
        )
    config = parse_config(data, files.locate("config.json"))
    quantization = read_quantization(files, data)
    headers = read_headers(files)
    if not (config.model_type or config.hidden_size or quantization or headers.tensors):
        raise InputError(f"{files.locate('config.json')} describes no model: it has no `model_type`.")
    with bounded_matching():
        found = modules.from_headers(headers, quantization)
        # Stacked or oddly named tensors can hide every quantized module.
        read = bool(found) and (quantization is None or any(module.scheme for module in found))
        if not read:
            found = modules.from_config(config, quantization)
    return Checkpoint(
        config=config,
        dtype=config.dtype or _commonest_float(headers),
        quantization=quantization,
        layers=fuse(found, config),
        weights=_weights(headers, config, found),
        from_headers=read,
        missing_files=headers.missing_files,
    )


def _commonest_float(headers: Headers) -> str:
    counts = Counter(tensor.dtype for tensor in headers.tensors.values() if tensor.dtype in _FLOAT_NAMES)
    return _FLOAT_NAMES[counts.most_common(1)[0][0]] if counts else "float32"


def _weights(headers: Headers, config: Config, found: Sequence[modules.Module]) -> Weights:
    if headers.tensors and not headers.missing_files:
        sizes: Counter[str] = Counter()
        is_loaded = rules().layers.is_loaded
        alike = Counter(tensor for name, tensor in headers.tensors.items() if is_loaded(name))
        for tensor, number in alike.items():
            sizes[tensor.dtype] += tensor.size * number
        floats = (sizes.pop("F16", 0) + sizes.pop("BF16", 0)) // 2 + sizes.pop("F32", 0) // 4
        return Weights(sizes.total(), floats)
    if headers.indexed_size and config.dtype == "float32":
        return Weights(0, headers.indexed_size // 4)
    if headers.indexed_size:
        return Weights(headers.indexed_size)
    return _estimate(config, found)


def _estimate(config: Config, found: Sequence[modules.Module]) -> Weights:
    """On the low side: without scales, norms or a separate output head."""
    bits, floats = 0, config.vocab_size * config.hidden_size
    for module in found:
        values = module.k * module.n * (config.experts if ".experts." in module.name else 1)
        if module.scheme is None:
            floats += values
        else:
            bits += values * (4 if module.scheme.format == "other" else module.scheme.bits)
    return Weights(bits // 8, floats, estimated=True)
