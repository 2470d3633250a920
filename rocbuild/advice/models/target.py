"""Where and how the model is to run: the card, the engine and the settings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from packaging.version import Version

from rocbuild.advice.models.config import DTYPES
from rocbuild.advice.models.rules import Scope, Vendor, rules
from rocbuild.base.errors import InputError
from rocbuild.base.findings import Finding
from rocbuild.base.text import did_you_mean
from rocbuild.base.versions import in_range, parse_version
from rocbuild.catalog import arches
from rocbuild.catalog.profile import Profile
from rocbuild.catalog.profiles import bundled_names, for_release, load_profile, profile_for_distribution
from rocbuild.host.cards import find_cards

GIB = 1 << 30
_NVIDIA = re.compile(r"(?i)sm[_-]?(\d{2,3})[af]?")
_SIZE = re.compile(r"(?i)(\d{1,7}(?:\.\d+)?)\s*(?:([mg])(?:i?b)?)?")


@dataclass(frozen=True)
class Card:
    arch: str
    vendor: Vendor
    bf16: bool
    fp8: str = ""
    capability: str = ""
    """NVIDIA's, such as `8.9`."""
    memory: tuple[int, ...] = ()
    """The sizes in bytes that it may have, smallest first."""


@dataclass(frozen=True)
class Engine:
    name: str
    version: str
    follows: str | None
    """The vLLM release whose rules apply; None for an engine without rules."""
    read: bool
    """Whether the rules were read from this line of releases."""
    torch: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class Build:
    """What a wheel or an install holds. None stands for not known."""

    ops: frozenset[str] | None = None
    ops_complete: bool = True
    patches: tuple[str, ...] = ()
    packages: Mapping[str, str] | None = None
    torch: str = ""
    findings: tuple[Finding, ...] = ()

    def has_op(self, pattern: str) -> bool:
        return any(fnmatchcase(op, pattern) for op in self.ops or ())

    def has_patch(self, pattern: str) -> bool:
        return any(fnmatchcase(patch, pattern) for patch in self.patches)


@dataclass(frozen=True)
class Target:
    card: Card
    engine: Engine
    tp: int = 1
    dtype: str | None = None
    """A dtype, `auto`, or None when the user has not chosen."""
    rocm: str = ""
    build: Build = field(default_factory=Build)

    def within(self, scope: Scope) -> bool:
        own = scope.forks.get(self.engine.name)
        version, releases = (self.engine.version, own) if own else (self.engine.follows, scope.releases)
        return (
            scope.vendor in (None, self.card.vendor)
            and (not scope.capability or in_range(self.card.capability, scope.capability))
            and (not releases or in_range(version or "", releases))
        )


def parse_card(text: str, vram: str | None = None) -> Card:
    memory = (_parse_size(vram),) if vram is not None else ()
    if match := _NVIDIA.fullmatch(text.strip()):
        return _nvidia(int(match[1]), memory)
    if "." in text and (digits := text.strip().replace(".", "", 1)) in map(str, rules().general.nvidia):
        raise InputError(f"Unknown GPU `{text}`. For NVIDIA's compute capability, pass sm_{digits}.")
    native = [card.arch for card in find_cards()] if text.strip().lower() == "native" else []
    product = arches.product(text)
    found = (product.arch,) if product else arches.parse_archs([text], native)
    if len(found) != 1:
        raise InputError(f"--arch takes one card here, and `{text}` stands for {len(found)}.")
    gpu = arches.gpu(found[0])
    sold = tuple(size * GIB for size in product.vram_gb) if product else ()
    return Card(gpu.name, "amd", gpu.bf16, gpu.fp8, memory=memory or sold)


def _nvidia(number: int, memory: tuple[int, ...]) -> Card:
    general = rules().general
    if number not in general.nvidia:
        known = [f"sm_{each}" for each in general.nvidia]
        raise InputError(f"Unknown NVIDIA card `sm_{number}`.", fix=f"Name one of {', '.join(known)}.")
    capability = f"{number // 10}.{number % 10}"
    bf16 = in_range(capability, general.nvidia_bf16)
    return Card(f"sm_{number}", "nvidia", bf16, capability=capability, memory=memory)


def _parse_size(text: str) -> int:
    match = _SIZE.fullmatch(text.strip())
    size = int(float(match[1]) * (1 << 20 if match[2] in ("m", "M") else GIB)) if match else 0
    if not 0 < size <= 4096 * GIB:
        raise InputError(f"--vram takes one card's memory in GB, such as 32, not `{text}`.")
    return size


def split_engine(text: str) -> tuple[str, str]:
    """The name and the version, which is empty when it is not given."""
    name, _, version = (part.strip() for part in text.partition("=="))
    if not name or re.search("[<>=~!]", name):
        raise InputError(f"--engine takes NAME==VERSION, such as vllm==0.7.3, not `{text}`.")
    return name, version


def find_profile(name: str) -> Profile:
    """`name` is a profile, bundled or a file, or one of an engine's distributions."""
    return (name not in bundled_names() and profile_for_distribution(name)) or load_profile(name)


def find_engine(name: str, version: str) -> Engine:
    parsed = parse_version(version)
    if parsed is None:
        raise InputError(
            f"`{version}` is not a version.", fix="Pass --engine NAME==VERSION, as in vllm==0.7.3."
        )
    version = parsed.public
    profile = find_profile(name)
    torch = for_release(profile, version).build.torch
    known = rules().engines.get(profile.name)
    if known is None:
        return Engine(profile.name, version, None, False, torch)
    line = next((line for line in known.lines if in_range(version, line.versions)), None)
    nearest = line or known.lines[0 if parsed < Version(known.upgrades[0]) else -1]
    return Engine(profile.name, version, nearest.follows or version, line is not None, torch)


def parse_dtype(text: str | None) -> str | None:
    if text is None:
        return None
    choices = {"auto": "auto", **DTYPES}
    if (name := text.strip().lower().removeprefix("torch.")) not in choices:
        raise InputError(
            f"Unknown dtype `{text}`. {did_you_mean(text, choices)}".rstrip(),
            fix="Pass auto, float16, bfloat16 or float32.",
        )
    return choices[name]
