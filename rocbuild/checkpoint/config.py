"""The parts of `config.json` that are checked before the engine's source sees it."""

from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field

from rocbuild.base.schema import Model, Strings, validate
from rocbuild.errors import InputError

DTYPES = {
    "float16": "float16",
    "half": "float16",
    "fp16": "float16",
    "bfloat16": "bfloat16",
    "bf16": "bfloat16",
    "float32": "float32",
    "float": "float32",
    "fp32": "float32",
}
MAX_LAYERS = 2048
TEXT_SECTIONS = ("thinker_config", "text_config", "llm_config", "language_config")

# A few models give one value for each layer.
Size = Annotated[int, BeforeValidator(lambda v: 0 if isinstance(v, list) else v), Field(ge=0, lt=1 << 31)]


def _either(*names: str) -> Any:
    return Field(0, validation_alias=AliasChoices(*names))


class Config(Model):
    """Sizes are 0 where the file does not give them."""

    model_config = ConfigDict(extra="ignore", protected_namespaces=(), loc_by_alias=True)

    model_type: str = ""
    architectures: Strings = ()
    dtype: str = ""
    hidden_size: Size = _either("hidden_size", "n_embd", "d_model")
    num_hidden_layers: Annotated[Size, Field(le=MAX_LAYERS)] = _either(
        "num_hidden_layers", "n_layer", "num_layers"
    )
    num_attention_heads: Size = _either("num_attention_heads", "n_head", "n_heads")
    tie_word_embeddings: bool = True


def sections(data: dict[str, Any]) -> list[dict[str, Any]]:
    """The whole file, then the nested sections that lead to its language model."""
    found = [data]
    for key in TEXT_SECTIONS:
        if isinstance(found[-1].get(key), dict):
            found.append(found[-1][key])
    return found


def parse_config(data: dict[str, Any], origin: str) -> Config:
    """As in the engines, sizes are the language model's; the type and dtype are the outermost given."""
    nested = sections(data)
    merged = {key: value for section in nested for key, value in section.items()}
    for keys in (("model_type",), ("architectures",), ("dtype", "torch_dtype")):
        merged[keys[0]] = next((section[key] for section in nested for key in keys if section.get(key)), None)
    config = validate(Config, {key: value for key, value in merged.items() if value is not None}, origin)
    dtype = config.dtype.strip().lower().removeprefix("torch.")
    if dtype and dtype not in DTYPES and not dtype.startswith(("float8_", "float64", "auto")):
        raise InputError(
            f"{origin}: `torch_dtype` is `{config.dtype}`, which is no floating-point type of torch's.",
            fix="Set it to float16, bfloat16 or float32, as the weights were saved.",
        )
    return config.model_copy(update={"dtype": DTYPES.get(dtype, "")})
