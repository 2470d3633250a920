"""The formats of the three data files behind `check-model`."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from rocbuild.base.errors import InputError
from rocbuild.base.findings import Severity
from rocbuild.base.resources import data_file
from rocbuild.base.schema import Model, Strings, load
from rocbuild.base.versions import Specifier, VersionText

Vendor = Literal["amd", "nvidia"]
Split = Literal["column", "row", "none"]


class Sourced(Model):
    source: str
    """Where the fact was read."""
    confirmed: bool = True
    """False when the source makes it likely without proving it."""


class Scope(Model):
    """Where an entry holds. A key that is left out holds everywhere."""

    vendor: Vendor | None = None
    releases: Specifier = ""
    """The vLLM releases, and with them the releases of forks that follow those."""
    forks: dict[str, Specifier] = {}
    """A fork's own releases, where they differ from the vLLM release that it follows."""
    capability: Specifier = ""
    """NVIDIA's compute capabilities, such as `>=8.0`."""


class Condition(Scope):
    """A scope, and the layers to which an entry applies."""

    methods: Strings = ()
    """The config's `quant_method`."""
    formats: Strings = ()
    """How the weights are packed."""
    types: Strings = ()
    groups: tuple[int, ...] = ()
    act_order: bool | None = None
    experts: bool | None = None
    model_types: Strings = ()


class Limits(Model):
    """What a kernel accepts. A key that is left out accepts anything."""

    needs_capability: Specifier = ""
    archs: Strings = ()
    """AMD processors (globs allowed)."""
    fp8: Literal["", "required", "expected"] = ""
    """Without FP8 hardware, a kernel that requires it refuses, and one that expects it is unknown."""
    fp8_rocm: dict[str, VersionText] = {}
    """The first ROCm with which torch computes in each of the cards' FP8 formats."""
    dtypes: Strings = ("float16", "bfloat16")
    types: Strings = ()
    groups: tuple[int, ...] = ()
    per_channel: bool = True
    group_divides: Literal["", "rank", "whole"] = ""
    """The K that must be a multiple of the group size."""
    act_order: Literal["yes", "unsplit", "no"] = "yes"
    k_multiple: int = 1
    n_multiple: int = 1
    n_packed: bool = False
    """Whether N must fill whole 32-bit words."""
    whole_blocks: bool = False
    """Whether a rank's share must end where a scale's block ends."""
    ops: Strings = ()
    """The ops that it calls (globs allowed)."""
    confirmed: bool = True


class Change(Limits, Scope):
    """Limits that replace a kernel's own within a scope."""


class Kernel(Limits, Scope, Sourced):
    name: str
    family: str = ""
    """A name under which routes take several kernels, in the order of the file."""
    triton: bool = False
    package: str = ""
    """The distribution without which the engine passes over the kernel."""
    package_listed_on: Vendor | None = None
    """The platform whose requirements name that distribution."""
    changes: tuple[Change, ...] = ()


class Route(Condition, Sourced):
    """What the engine does with a layer. With neither `kernels` nor `refused`, that is unknown."""

    if_kernel: str = ""
    """The route is taken only if this kernel knows the card, the weights' type and the group size."""
    kernels: Strings = ()
    only_dtype: str = ""
    """The one dtype with which the engine starts."""
    refused: str = ""
    kind: str = "quant-unsupported"
    fix: str = ""


class Hazard(Condition, Sourced):
    """A fault that the choice of kernels does not show."""

    kernels: Strings = ()
    dtypes: Strings = ()
    saved_dtypes: Strings = ()
    native_bf16: bool | None = None
    patches: Strings = ()
    """The patches that remove it (globs allowed)."""
    op: str | None = None
    """The op for whose lack it fails."""
    kind: str
    severity: Severity
    message: str
    fix: str = ""


class Line(Model):
    versions: Specifier
    follows: VersionText = ""
    """The vLLM release whose rules these follow; their own number when empty."""


class EngineRules(Sourced):
    lines: tuple[Line, ...]
    """The releases that were read, oldest first."""
    upgrades: tuple[VersionText, ...]
    """The releases to suggest, oldest first."""
    uneven_heads: Specifier = ""
    """The releases that can share an unquantized model's heads unevenly."""


class General(Sourced):
    hub: str
    """Where a model id is looked up."""
    memory_share: float
    """The share of a card's memory that the engines take by default."""
    auto_dtype: Specifier
    """The releases in which `--dtype auto` picks by the card."""
    expert_ops: Strings
    nvidia: tuple[int, ...]
    """The known `sm_NN`."""
    nvidia_bf16: Specifier


class ModelRules(Model):
    general: General
    engines: dict[str, EngineRules]
    routes: tuple[Route, ...]
    hazards: tuple[Hazard, ...]


class _KernelsFile(Model):
    kernels: tuple[Kernel, ...]


class LayerNames(Sourced):
    fused: dict[str, Strings]
    column: Strings
    row: Strings
    replicated: Strings
    key_value: Strings
    query_key_value: Strings
    not_loaded: str
    outside_decoder: str

    def is_loaded(self, name: str) -> bool:
        return not re.match(self.not_loaded, name)

    def fused_name(self, name: str) -> str:
        parent, _, leaf = name.rpartition(".")
        return next((f"{parent}.{whole}" for whole, parts in self.fused.items() if leaf in parts), name)

    def split_of(self, name: str) -> Split | None:
        if re.search(self.outside_decoder, name):
            return None
        leaf = name.rpartition(".")[2]
        splits: dict[Split, Strings] = {"column": self.column, "row": self.row, "none": self.replicated}
        return next((split for split, names in splits.items() if leaf in names), None)


@dataclass(frozen=True)
class Rules:
    general: General
    engines: dict[str, EngineRules]
    routes: tuple[Route, ...]
    hazards: tuple[Hazard, ...]
    kernels: tuple[Kernel, ...]
    layers: LayerNames


def rules() -> Rules:
    return _load(data_file("models.toml"), data_file("model-kernels.toml"), data_file("model-layers.toml"))


@cache
def _load(models: Path, kernels_file: Path, layers: Path) -> Rules:
    main, kernels = load(ModelRules, models), load(_KernelsFile, kernels_file).kernels
    used = {name for route in main.routes for name in (*route.kernels, route.if_kernel) if name}
    used |= {name for hazard in main.hazards for name in hazard.kernels}
    if unknown := used - {name for kernel in kernels for name in (kernel.name, kernel.family)}:
        raise InputError(f"{models} names kernels that {kernels_file} lacks: {', '.join(sorted(unknown))}.")
    return Rules(main.general, main.engines, main.routes, main.hazards, kernels, load(LayerNames, layers))
