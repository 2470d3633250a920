"""The format of `models.toml`: what the engines' Python does not say."""

from functools import cache
from pathlib import Path
from typing import Any, Literal

from rocbuild.base.resources import data_file
from rocbuild.base.schema import Model, Strings, load
from rocbuild.base.versions import Specifier
from rocbuild.findings import Severity

Vendor = Literal["amd", "nvidia"]


class Hazard(Model):
    """A fault outside the engine's Python. A key that is left out holds everywhere; names may be globs."""

    vendor: Vendor | None = None
    archs: Strings = ()
    releases: dict[str, Specifier] = {}
    rocm: Specifier = ""
    torch: Specifier = ""
    calls: Strings = ()
    """What a layer may call outside the engine's Python."""
    surely: bool = False
    """Whether the call must be certain."""
    classes: Strings = ()
    """The layers that the model is made of, as `module.Name`."""
    kernels: Strings = ()
    methods: Strings = ()
    dtypes: Strings = ()
    saved_dtypes: Strings = ()
    native_bf16: bool | None = None
    native_fp8: bool | None = None
    patches: Strings = ()
    """The patches that remove it."""
    op: str | None = None
    """The op for whose lack it fails."""
    kind: str
    severity: Severity
    message: str
    fix: str = ""
    source: str
    confirmed: bool = True


class Remedy(Model):
    """A way to start the engine that is tried when its defaults fail."""

    when: str
    """A regular expression for the failure."""
    vendor: Vendor | None = None
    env: dict[str, str] = {}
    """Without the engine's prefix."""
    options: dict[str, str] = {}
    modules: Strings = ()


class Rules(Model):
    memory_share: float
    nvidia: tuple[int, ...]
    nvidia_bf16: Specifier
    optional: dict[Vendor, Strings]
    deciding: Strings
    kinds: dict[str, str]
    returns: dict[str, Any]
    passed_over: Strings
    process_state: str
    config_defaults: dict[str, Any]
    type_defaults: dict[str, dict[str, int]]
    config_aliases: dict[str, Strings]
    settings: dict[str, dict[str, Any]]
    remedies: tuple[Remedy, ...]
    hazards: tuple[Hazard, ...]


def rules() -> Rules:
    return _load(data_file("models.toml"))


@cache
def _load(path: Path) -> Rules:
    return load(Rules, path)
