"""What an engine's wheels need around them on some cards, and how well each part is known to work."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from rocbuild.base import schema
from rocbuild.base.arch import processors
from rocbuild.base.versions import Specifier, VersionText, in_range, parse_version, series
from rocbuild.catalog import pairs
from rocbuild.catalog.arches import gpu
from rocbuild.catalog.pairs import Pair
from rocbuild.catalog.pins import Package
from rocbuild.catalog.profile import BuildSettings
from rocbuild.findings import Finding

Evidence = Literal["checked", "reported", "untried"]
"""Checked by this project without a card, reported by users of the card, or neither."""
PartSource = Literal["torch-index", "package-index", "data-wheel", "torch"]

ANY_ENGINE = BuildSettings(needs_triton="attention", needs_packages=("torchvision", "amdsmi"))
"""All that an engine may need of a stack."""


class RuntimeVariable(schema.Model):
    name: str
    value: str
    reason: str
    torch: Specifier = ">=0"
    """The torch releases that need it."""


class StockTriton(schema.Model):
    """The release that replaces torch's own Triton where that cannot compile for a card."""

    version: VersionText
    torch: Specifier
    """The torch releases beside which the engines can use it."""
    checked: Specifier
    """Those of them between the oldest and the newest that it was tried with."""
    inductor: Specifier
    """Those of them whose `torch.compile` works with it too."""
    rocm: Specifier
    """The HIP runtimes that its driver can load."""
    settings: tuple[RuntimeVariable, ...] = ()


class RocblasKernels(schema.Model):
    version: VersionText
    archs: tuple[str, ...]
    """Those that the package has, and that torch has code for but no rocBLAS kernels."""
    package: Package


class RuntimePackages(schema.Model):
    """For an engine that has no torch to bring ROCm's libraries."""

    version: VersionText
    archs: tuple[str, ...]
    """Those that the rocBLAS of the same ROCm has kernels for."""
    unpacked_mb: int = 0
    packages: tuple[Package, ...]
    """The HIP runtime, hipBLAS, and all that they and rocBLAS load."""


class Amdsmi(schema.Model):
    version: VersionText
    packages: tuple[Package, ...]
    """The Python package, its library, and the libraries that this loads."""


class StackTable(schema.Model):
    tritons: tuple[str, ...]
    stock_triton: StockTriton
    rocblas: dict[VersionText, RocblasKernels]
    runtimes: dict[VersionText, RuntimePackages] = {}
    amdsmi: Amdsmi


@dataclass(frozen=True)
class Part:
    name: Literal["torch", "torchvision", "Triton", "rocBLAS", "HIP runtime", "amdsmi"]
    source: PartSource
    requirement: str
    """Empty for what comes with torch."""
    evidence: Evidence
    reason: str
    arch: str | None = None
    """The card that it is for, unless it is for all."""


@dataclass(frozen=True)
class Stack:
    torch: str
    rocm: str
    pair: Pair | None
    """None when PyTorch publishes no such build."""
    parts: tuple[Part, ...]
    gaps: tuple[Finding, ...]
    """What stops a card from being served."""
    settings: tuple[RuntimeVariable, ...]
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

    def requirements(self, source: PartSource) -> tuple[str, ...]:
        return tuple(part.requirement for part in self.parts if part.source == source and part.requirement)

    def substitutes(self) -> tuple[Part, ...]:
        """The parts that serve a card where torch as published does not."""
        return tuple(part for part in self.parts if part.arch)

    def findings(self) -> Iterator[Finding]:
        for part in self.substitutes():
            message = f"{part.requirement} is {part.reason}. This has never run on a card."
            if part.name == "Triton" and not self.has_inductor:
                message += " torch.compile does not work with it, so the engine must run in eager mode."
            yield Finding("stack-untried", "info", message, arch=part.arch, confirmed=False)


def table() -> StackTable:
    return schema.data_table(StackTable, "stack.toml")


def stack_for(torch: str, rocm: str, archs: Sequence[str], build: BuildSettings = ANY_ENGINE) -> Stack:
    cards = processors(archs)
    pair = pairs.find_pair(torch, rocm)
    found: list[Part | Finding | RuntimeVariable] = []
    if torch:
        kernels = list(_rocblas(torch, rocm, pair, cards))
        found += _torch(torch, rocm, pair, [each.arch for each in kernels if each.arch], build)
        found += [*_triton(torch, rocm, pair, cards, build.needs_triton), *kernels]
    else:
        found += _without_torch(rocm, cards)
    found += _crashes(rocm, cards)
    if torch and "amdsmi" in build.needs_packages:
        requirement = f"amdsmi=={table().amdsmi.version}+debian"
        found.append(
            Part("amdsmi", "data-wheel", requirement, "checked", "Debian's, with its library, which loads")
        )
    return Stack(
        torch,
        rocm,
        pair,
        parts=tuple(each for each in found if isinstance(each, Part)),
        gaps=tuple(each for each in found if isinstance(each, Finding)),
        settings=tuple(each for each in found if isinstance(each, RuntimeVariable)),
    )


def own_triton(torch: str) -> str:
    """The version of Triton that goes with a torch; empty when not known."""
    return next((each.triton for each in releases_of(torch)), "")


def tritons_among(distributions: Mapping[str, str]) -> dict[str, str]:
    forks = [name for name in distributions if name.startswith("triton-gfx")]
    return {name: distributions[name] for name in (*forks, *table().tritons) if name in distributions}


def compiles_for(card: str, tritons: Mapping[str, str]) -> bool:
    """A fork says what it is for in its name or version."""
    is_fork = any(card in name + version for name, version in tritons.items())
    return is_fork or pairs.has_triton(card, next(iter(tritons.values())))


def cannot_compile(triton: str, use: str, card: str) -> str:
    return f"Triton {series(triton)} cannot compile for {card}, and this engine's {use} needs it."


def cannot_multiply(torch: str, rocm: str, lacking: str, card: str) -> str:
    return f"torch {torch} for ROCm {rocm} has no {lacking} for {card}, so it cannot multiply matrices."


def _gap(kind: str, card: str, message: str) -> Finding:
    return Finding(kind, "warning", message, arch=card)


def _crashes(rocm: str, cards: Sequence[str]) -> Iterator[Finding]:
    for card in cards:
        if not in_range(rocm, gpu(card).runtime):
            yield _gap("rocm-too-old", card, f"The runtime of ROCm {rocm} is reported to crash on {card}.")


def _without_torch(rocm: str, cards: Sequence[str]) -> Iterator[Part | Finding]:
    """Nothing for a ROCm that only the user's own install has."""
    if runtime := table().runtimes.get(series(rocm)):
        reason = "Debian's, with hipBLAS, rocBLAS and all that they load"
        yield Part("HIP runtime", "data-wheel", f"rocm-runtime=={runtime.version}+debian", "checked", reason)
        for card in cards:
            requirement = f"rocblas-kernels-{card}=={table().rocblas[series(rocm)].version}+debian"
            if card in runtime.archs:
                reason = f"Debian's build of the {card} kernels"
                yield Part("rocBLAS", "data-wheel", requirement, "untried", reason, card)
            else:
                message = f"The rocBLAS that install brings has no {card} kernels to multiply matrices with."
                yield _gap("tensile-missing", card, message)


def _torch(
    torch: str, rocm: str, pair: Pair | None, unproven: Sequence[str], build: BuildSettings
) -> Iterator[Part]:
    local = pairs.local_version(pair.rocm if pair else rocm)
    evidence, reason = _as_published(pair), "published by PyTorch"
    if evidence == "untried":
        reason = "not known to be on PyTorch's index"
    elif unproven:
        evidence, reason = "untried", f"{reason}, but does not serve {', '.join(unproven)} as it is"
    yield Part("torch", "torch-index", f"torch=={torch}+{local}", evidence, reason)
    if "torchvision" in build.needs_packages:
        version = next((each.torchvision for each in releases_of(torch)), "")
        requirement = f"torchvision=={version}+{local}" if version else "torchvision"
        yield Part("torchvision", "torch-index", requirement, evidence, "the release for that torch")


def _triton(
    torch: str, rocm: str, pair: Pair | None, cards: Sequence[str], use: str
) -> Iterator[Part | Finding | RuntimeVariable]:
    stock, own = table().stock_triton, own_triton(torch)
    unserved = [card for card in cards if use and own and not pairs.has_triton(card, own)]
    gained = [card for card in unserved if pairs.has_triton(card, stock.version)]
    lost = [card for card in cards if card not in unserved and not pairs.has_triton(card, stock.version)]
    if gained and not lost and in_range(torch, stock.torch) and in_range(rocm, stock.rocm):
        reason = (
            f"the substitute for torch's Triton {series(own)}, which cannot compile for {', '.join(gained)}"
        )
        evidence: Evidence = "checked" if in_range(torch, stock.checked) else "untried"
        yield Part("Triton", "package-index", f"triton=={stock.version}", evidence, reason, gained[0])
        yield from (setting for setting in stock.settings if in_range(torch, setting.torch))
        unserved = [card for card in unserved if card not in gained]
    elif pair:
        requirement = f"{pair.triton_package}=={pair.triton}"
        # The owners of these cards report on forks, not on this.
        if new := [card for card in cards if use and gpu(card).triton_fork and card not in unserved]:
            yield Part("Triton", "torch-index", requirement, "checked", f"this release compiles for {new[0]}")
        else:
            yield Part("Triton", "torch-index", requirement, _as_published(pair), "torch's own")
    else:
        yield Part("Triton", "torch", "", "untried", "whichever that torch requires")
    for card in unserved:
        message = cannot_compile(own, use, card)
        if card in gained and not lost:
            message += f" Triton {series(stock.version)} can, but is too new for this torch and its engines."
        yield _gap("triton-target", card, message)


def _rocblas(torch: str, rocm: str, pair: Pair | None, cards: Iterable[str]) -> Iterator[Part | Finding]:
    kernels = table().rocblas.get(series(rocm))
    bundled = []
    for card in cards:
        # What others compile their torch for is not on record.
        if pair and not pairs.has_code(card, torch):
            yield _gap("tensile-missing", card, cannot_multiply(torch, rocm, "code", card))
        elif pairs.has_rocblas(card, rocm):
            bundled.append(card)
        elif kernels and card in kernels.archs:
            requirement = f"rocblas-kernels-{card}=={kernels.version}+debian"
            reason = f"Debian's build of the {card} kernels, which this torch's rocBLAS lacks"
            yield Part("rocBLAS", "data-wheel", requirement, "untried", reason, card)
        else:
            yield _gap("tensile-missing", card, cannot_multiply(torch, rocm, "rocBLAS kernels", card))
    if bundled and pair and pair.bundles_rocm:
        yield Part("rocBLAS", "torch", "", _as_published(pair), f"torch bundles {', '.join(bundled)}")
    elif bundled:
        yield Part("rocBLAS", "torch", "", "untried", "from the packages that this torch requires")


def _as_published(pair: Pair | None) -> Evidence:
    return "reported" if pair and pair.confirmed else "untried"


def releases_of(torch: str) -> tuple[Pair, ...]:
    """A nightly or a build from source counts as its release."""
    version = parse_version(torch)
    return pairs.pairs_for(version.base_version) if version else ()
