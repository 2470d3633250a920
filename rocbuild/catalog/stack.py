"""What an engine's wheels need around them on some cards, and how well each part is known to work."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from rocbuild.base import schema
from rocbuild.base.findings import Finding
from rocbuild.base.resources import data_file
from rocbuild.base.versions import Specifier, VersionText, in_range, parse_version, series
from rocbuild.catalog import pairs
from rocbuild.catalog.arches import processor
from rocbuild.catalog.pairs import Pair
from rocbuild.catalog.pins import Package
from rocbuild.catalog.profile import BuildSettings

Evidence = Literal["checked", "reported", "untried"]
"""Checked by this project without a card, reported by users of the card, or neither."""
Source = Literal["torch-index", "package-index", "data-wheel", "torch"]

_EVERYTHING = BuildSettings(needs_triton="attention", needs_packages=("torchvision", "amdsmi"))


class Setting(schema.Model):
    name: str
    value: str
    reason: str
    torch: Specifier = ">=0"
    """The torch releases that need it."""


class StockTriton(schema.Model):
    """The release that stands in for torch's own Triton where that cannot compile for a card."""

    version: VersionText
    torch: Specifier
    """The torch releases beside which the engines can use it."""
    inductor: Specifier
    """Those of them whose `torch.compile` works with it too."""
    rocm: Specifier
    """The HIP runtimes that its driver can load."""
    settings: tuple[Setting, ...] = ()


class RocblasKernels(schema.Model):
    version: VersionText
    archs: tuple[str, ...]
    """Those that the package has, and that torch has code for but no rocBLAS kernels."""
    package: Package


class Amdsmi(schema.Model):
    version: VersionText
    packages: tuple[Package, ...]
    """The Python package, its library, and the libraries that this loads."""


class StackTable(schema.Model):
    tritons: tuple[str, ...]
    stock_triton: StockTriton
    rocblas: dict[VersionText, RocblasKernels]
    amdsmi: Amdsmi


@dataclass(frozen=True)
class Part:
    name: str
    source: Source
    requirement: str
    """Empty for what comes with torch."""
    evidence: Evidence
    reason: str
    arch: str | None = None
    """The card that it is for, unless it is for all."""


@dataclass(frozen=True)
class Gap:
    kind: Literal["tensile-missing", "triton-target"]
    arch: str
    message: str


@dataclass(frozen=True)
class Stack:
    torch: str
    rocm: str
    pair: Pair | None
    """None when PyTorch publishes no such build."""
    parts: tuple[Part, ...]
    gaps: tuple[Gap, ...]
    settings: tuple[Setting, ...]
    """The variables that the engine must run with."""

    @property
    def complete(self) -> bool:
        return not self.gaps

    @property
    def has_inductor(self) -> bool:
        """Whether `torch.compile` works. If not, the engine must be started with its compilation off."""
        return not self.requirements("package-index") or in_range(self.torch, table().stock_triton.inductor)

    @property
    def excluded(self) -> tuple[str, ...]:
        """The Tritons that would overwrite this stack's."""
        own = "".join(part.requirement for part in self.parts if part.name == "Triton").partition("==")[0]
        return tuple(name for name in table().tritons if own and name != own)

    def requirements(self, source: Source) -> tuple[str, ...]:
        return tuple(part.requirement for part in self.parts if part.source == source and part.requirement)

    def stand_ins(self) -> tuple[Part, ...]:
        """The parts that serve a card where torch as published does not."""
        return tuple(part for part in self.parts if part.arch)

    def findings(self) -> Iterator[Finding]:
        for part in self.stand_ins():
            message = f"{part.requirement} is {part.reason}. It has never run on a card."
            yield Finding("stack-untried", "info", message, arch=part.arch, confirmed=False)


def table() -> StackTable:
    return _load(data_file("stack.toml"))


def stack_for(torch: str, rocm: str, archs: Sequence[str], build: BuildSettings = _EVERYTHING) -> Stack:
    cards = tuple(dict.fromkeys(map(processor, archs)))
    pair = pairs.find_pair(torch, rocm)
    found = [
        *_torch(torch, rocm, pair, build),
        *_triton(torch, rocm, pair, cards, build.needs_triton),
        *_rocblas(torch, rocm, pair, cards),
    ]
    if "amdsmi" in build.needs_packages:
        reason = "Debian's, with its library; it loads, and finds that there is no driver"
        found.append(
            Part("amdsmi", "data-wheel", f"amdsmi=={table().amdsmi.version}+debian", "checked", reason)
        )
    return Stack(
        torch,
        rocm,
        pair,
        parts=tuple(each for each in found if isinstance(each, Part)),
        gaps=tuple(each for each in found if isinstance(each, Gap)),
        settings=tuple(each for each in found if isinstance(each, Setting)),
    )


def _torch(torch: str, rocm: str, pair: Pair | None, build: BuildSettings) -> Iterator[Part]:
    local = pairs.local_version(pair.rocm if pair else rocm)
    evidence = _as_published(pair)
    reason = "published by PyTorch" if evidence == "reported" else "not known to be on PyTorch's index"
    yield Part("torch", "torch-index", f"torch=={torch}+{local}", evidence, reason)
    if "torchvision" in build.needs_packages:
        version = next((each.torchvision for each in _releases(torch)), "")
        requirement = f"torchvision=={version}+{local}" if version else "torchvision"
        yield Part("torchvision", "torch-index", requirement, evidence, "the release for that torch")


def _triton(
    torch: str, rocm: str, pair: Pair | None, cards: Sequence[str], use: str
) -> Iterator[Part | Gap | Setting]:
    stock, own = table().stock_triton, next((each.triton for each in _releases(torch)), "")
    unserved = [card for card in cards if use and own and not pairs.has_triton(card, own)]
    gained = [card for card in unserved if pairs.has_triton(card, stock.version)]
    lost = [card for card in cards if card not in unserved and not pairs.has_triton(card, stock.version)]
    if gained and not lost and in_range(torch, stock.torch) and in_range(rocm, stock.rocm):
        reason = f"in place of torch's Triton {series(own)}, which cannot compile for {', '.join(gained)}"
        yield Part("Triton", "package-index", f"triton=={stock.version}", "checked", reason, gained[0])
        yield from (setting for setting in stock.settings if in_range(torch, setting.torch))
        unserved = [card for card in unserved if card not in gained]
    elif pair:
        requirement = f"{pair.triton_package}=={pair.triton}"
        yield Part("Triton", "torch-index", requirement, _as_published(pair), "torch's own")
    else:
        yield Part("Triton", "torch", "", "untried", "whichever that torch requires")
    for card in unserved:
        message = f"Triton {series(own)} cannot compile for {card}, and this engine's {use} needs it."
        if card in gained:
            message += f" Triton {series(stock.version)} can, but needs torch {stock.torch}."
        yield Gap("triton-target", card, message)


def _rocblas(torch: str, rocm: str, pair: Pair | None, cards: Iterable[str]) -> Iterator[Part | Gap]:
    kernels = table().rocblas.get(series(rocm))
    bundled = []
    for card in cards:
        # What others compile their torch for is not on record.
        lacks = "code" if pair and not pairs.has_code(card, torch) else "rocBLAS kernels"
        if lacks != "code" and pairs.has_rocblas(card, rocm):
            bundled.append(card)
        elif lacks != "code" and kernels and card in kernels.archs:
            requirement = f"rocblas-kernels-{card}=={kernels.version}+debian"
            reason = f"Debian's build of the {card} kernels, which this torch's rocBLAS lacks"
            yield Part("rocBLAS", "data-wheel", requirement, "untried", reason, card)
        else:
            fails = "so the first matrix multiplication will fail"
            yield Gap(
                "tensile-missing", card, f"torch {torch} for ROCm {rocm} has no {lacks} for {card}, {fails}."
            )
    if bundled and pair and pair.bundles_rocm:
        yield Part("rocBLAS", "torch", "", _as_published(pair), f"torch bundles {', '.join(bundled)}")
    elif bundled:
        yield Part("rocBLAS", "torch", "", "untried", "from the packages that this torch requires")


def _as_published(pair: Pair | None) -> Evidence:
    return "reported" if pair and pair.confirmed else "untried"


def _releases(torch: str) -> tuple[Pair, ...]:
    """A nightly or a build from source counts as its release."""
    version = parse_version(torch)
    return pairs.pairs_for(version.base_version) if version else ()


@cache
def _load(path: Path) -> StackTable:
    return schema.load(StackTable, path)
