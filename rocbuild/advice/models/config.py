"""The parts of `config.json` that decide whether a model runs."""

from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field, model_validator

from rocbuild.base.schema import Model, validate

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
_TEXT_SECTIONS = ("thinker_config", "text_config", "llm_config", "language_config")

# A few models give one value for each layer. Their shapes are known from the headers only.
Size = Annotated[int, BeforeValidator(lambda v: 0 if isinstance(v, list) else v), Field(ge=0, lt=1 << 31)]


class Foreign(Model):
    """A format that others own: unknown keys are ignored, and null means absent."""

    model_config = ConfigDict(extra="ignore", protected_namespaces=(), loc_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: object) -> object:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


def either(*names: str, default: object = 0) -> Any:
    """A field that publishers spell in several ways."""
    return Field(default, validation_alias=AliasChoices(*names))


class Config(Foreign):
    """Sizes are 0 where the file does not give them."""

    model_type: str = ""
    saved_dtype: str = either("dtype", "torch_dtype", default="")
    hidden_size: Size = either("hidden_size", "n_embd", "d_model")
    layers: Annotated[Size, Field(le=MAX_LAYERS)] = either("num_hidden_layers", "n_layer", "num_layers")
    heads: Size = either("num_attention_heads", "n_head", "n_heads")
    kv_heads: Size = either("num_key_value_heads", "n_head_kv", "multi_query_group_num")
    head_dim: Size = 0
    intermediate_size: Size = 0
    vocab_size: Size = 0
    experts: Size = either("num_experts", "num_local_experts", "n_routed_experts")
    moe_intermediate_size: Size = 0
    shared_expert_intermediate_size: Size = 0
    first_k_dense_replace: Size = 0
    kv_lora_rank: Size = 0
    linear_num_key_heads: Size = 0
    linear_num_value_heads: Size = 0
    linear_key_head_dim: Size = 0
    linear_value_head_dim: Size = 0
    full_attention_interval: Size = 4

    @property
    def dtype(self) -> str | None:
        return DTYPES.get(self.saved_dtype.lower().removeprefix("torch."))


def sections(data: dict[str, Any]) -> list[dict[str, Any]]:
    """The whole file, then the nested sections that lead to its language model."""
    found = [data]
    for key in _TEXT_SECTIONS:
        if isinstance(found[-1].get(key), dict):
            found.append(found[-1][key])
    return found


def parse_config(data: dict[str, Any], origin: str) -> Config:
    """As in the engines, sizes are the language model's; the type and dtype are the outermost given."""
    nested = sections(data)
    merged = {key: value for section in nested for key, value in section.items() if value is not None}
    for keys in (("model_type",), ("dtype", "torch_dtype")):
        merged[keys[0]] = next((section[key] for section in nested for key in keys if section.get(key)), None)
    return validate(Config, merged, origin)
