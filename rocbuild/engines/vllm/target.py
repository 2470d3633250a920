"""Where and how the model is to run: the card, the engine and the settings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from rocbuild.base.text import did_you_mean
from rocbuild.base.versions import in_range, parse_version
from rocbuild.catalog import arches, pairs
from rocbuild.catalog.profile import Profile
from rocbuild.catalog.profiles import bundled_names, for_release, load_profile, profile_for_distribution
from rocbuild.catalog.record import BuildRecord
from rocbuild.checkpoint.config import DTYPES
from rocbuild.engines.vllm.release import Release
from rocbuild.engines.vllm.rules import Vendor, rules
from rocbuild.errors import InputError
from rocbuild.findings import Finding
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
    profile: Profile
    version: str

    @property
    def name(self) -> str:
        return self.profile.name

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class Build:
    """What a wheel or an install holds. None stands for not known."""

    ops: frozenset[str] | None = None
    ops_complete: bool = True
    patches: tuple[str, ...] = ()
    packages: Mapping[str, str] | None = None
    folders: tuple[Path, ...] | None = None
    """Those from which the install imports."""
    torch: str = ""
    findings: tuple[Finding, ...] = ()
    partial: BuildRecord | None = None
    """Its record, if it was built with `--for-model`."""

    def has_op(self, pattern: str) -> bool:
        return any(fnmatchcase(op, pattern) for op in self.ops or ())

    def has_patch(self, pattern: str) -> bool:
        return any(fnmatchcase(patch, pattern) for patch in self.patches)


@dataclass(frozen=True)
class Deployment:
    card: Card
    engine: Engine
    tp: int = 1
    dtype: str | None = None
    """A dtype, `auto`, or None when the user has not chosen."""
    rocm: str = ""
    build: Build = field(default_factory=Build)
    release: Release | None = None
    """The engine's Python; None when it could not be had."""
    unread: str = ""
    """Why it could not."""

    @property
    def torch(self) -> str:
        return (
            self.build.torch
            or self.engine.profile.build.torch
            or (self.release.torch if self.release else "")
        )

    @property
    def rocms(self) -> tuple[str, ...]:
        """The ROCm versions that its torch may have been built with, oldest first."""
        if self.rocm:
            return (self.rocm,)
        return tuple(pair.rocm for pair in pairs.pairs_for(self.torch) or pairs.all_pairs())


def parse_card(text: str, vram: str | None = None) -> Card:
    memory = (_parse_size(vram),) if vram is not None else ()
    if match := _NVIDIA.fullmatch(text.strip()):
        return _nvidia(int(match[1]), memory)
    if "." in text and (digits := text.strip().replace(".", "", 1)) in map(str, rules().nvidia):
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
    general = rules()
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
    return Engine(for_release(find_profile(name), parsed.public), parsed.public)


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
