"""Which kernel the engine takes for a layer, or why each of them refuses it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from rocbuild.advice.models.checkpoint import Checkpoint
from rocbuild.advice.models.layers import Layer, Shard
from rocbuild.advice.models.quantization import PER_CHANNEL, Scheme
from rocbuild.advice.models.rules import Condition, Kernel, Limits, Route, rules
from rocbuild.advice.models.target import Target
from rocbuild.base.versions import in_range, series
from rocbuild.catalog import pairs


@dataclass(frozen=True)
class Choice:
    """With a kernel the layer runs; with a doubt it may; with neither it does not."""

    layer: Layer
    route: Route | None
    kernel: Kernel | None = None
    refusals: tuple[tuple[str, str], ...] = ()
    doubt: str = ""
    shard: Shard | None = None


def applies(rule: Condition, layer: Layer | None, model: Checkpoint, target: Target) -> bool:
    scheme = layer.scheme if layer else None
    facts = (
        (rule.methods, model.method),
        (rule.model_types, model.config.model_type),
        (rule.formats, scheme and scheme.format),
        (rule.types, scheme and scheme.type),
        (rule.groups, scheme and scheme.group),
    )
    return (
        all(not wanted or fact in wanted for wanted, fact in facts)
        and rule.act_order in (None, scheme and scheme.act_order)
        and rule.experts in (None, layer and layer.experts)
        and target.within(rule)
    )


def route_for(layer: Layer, model: Checkpoint, target: Target) -> Route | None:
    if layer.scheme is None or target.engine.follows is None:
        return None
    for route in rules().routes:
        if applies(route, layer, model, target) and (
            not route.if_kernel or _knows(route.if_kernel, layer.scheme, target)
        ):
            return route
    return None


def only_dtype(model: Checkpoint, target: Target) -> str:
    """The engine asks the method for its dtypes, so the limit holds even if only experts are quantized."""
    routes = (route_for(replace(layer, experts=False), model, target) for layer in model.layers)
    return next((route.only_dtype for route in routes if route and route.only_dtype), "")


def choose(layer: Layer, route: Route | None, target: Target, dtype: str) -> Choice:
    if route is None or layer.scheme is None or not (route.kernels or route.refused):
        return Choice(layer, route, doubt="no rule covers them")
    kernels = [kernel for name in route.kernels for kernel in _named(name, target)]
    choices = [_first_taker(layer, route, kernels, shard, target, dtype) for shard in layer.shards(target.tp)]
    if len({choice.kernel is None for choice in choices}) > 1:
        return Choice(layer, route, doubt="it depends on how ranks share this layer, which no rule says")
    return choices[0]


def _named(name: str, target: Target) -> Iterator[Kernel]:
    for kernel in rules().kernels:
        if name in (kernel.name, kernel.family) and target.within(kernel):
            for change in filter(target.within, kernel.changes):
                keys = change.model_fields_set & Limits.model_fields.keys()
                kernel = kernel.model_copy(update={key: getattr(change, key) for key in keys})
            yield kernel


def _knows(name: str, scheme: Scheme, target: Target) -> bool:
    return any(
        not any((*_card_refusals(kernel, target), *_weight_refusals(kernel, scheme)))
        for kernel in _named(name, target)
    )


def _first_taker(
    layer: Layer, route: Route, kernels: list[Kernel], shard: Shard, target: Target, dtype: str
) -> Choice:
    """A kernel in doubt is passed over: if a later one accepts, the layer runs either way."""
    assert layer.scheme
    refusals, doubts = [], []
    for kernel in kernels:
        if reason := next(_refusals(kernel, layer.scheme, shard, target, dtype), None):
            refusals.append((kernel.name, reason))
        elif doubt := _doubt(kernel, target):
            doubts.append(doubt)
        else:
            return Choice(layer, route, kernel, shard=shard)
    return Choice(layer, route, None, tuple(refusals), "; ".join(doubts), shard)


def _refusals(kernel: Kernel, scheme: Scheme, shard: Shard, target: Target, dtype: str) -> Iterator[str]:
    yield from _card_refusals(kernel, target)
    yield from _weight_refusals(kernel, scheme)
    if dtype not in kernel.dtypes:
        yield f"takes {' or '.join(kernel.dtypes)} activations only, not {dtype}"
    yield from _shape_refusals(kernel, scheme, shard)
    packages = target.build.packages
    if kernel.package and packages is not None and kernel.package not in packages:
        yield f"needs {kernel.package}, which is not installed"
    if kernel.package and packages is None and kernel.package_listed_on != target.card.vendor:
        yield f"needs {kernel.package}, which the engine does not install"


def _card_refusals(kernel: Kernel, target: Target) -> Iterator[str]:
    card = target.card
    if card.capability and kernel.needs_capability and not in_range(card.capability, kernel.needs_capability):
        yield f"needs compute capability {kernel.needs_capability}, and {card.arch} has {card.capability}"
    if kernel.fp8 == "required" and not card.fp8:
        yield f"{card.arch} has no FP8 hardware, and there is no fallback"
    if kernel.archs and not any(fnmatchcase(card.arch, pattern) for pattern in kernel.archs):
        yield f"runs on {', '.join(kernel.archs)} only"
    if kernel.fp8 == "required" and _fp8_rocm(kernel, target) == {False}:
        yield f"on {card.arch} it needs a torch built with ROCm {kernel.fp8_rocm[card.fp8]} or newer"


def _weight_refusals(kernel: Kernel, scheme: Scheme) -> Iterator[str]:
    if kernel.types and scheme.type not in kernel.types:
        spelled = ", ".join(kernel.types).replace("-zp", " with zero points")
        yield f"takes {spelled}; these weights are {scheme.type.replace('-zp', ' with zero points')}"
    if kernel.groups and scheme.group not in kernel.groups:
        yield f"takes group sizes {', '.join(map(str, kernel.groups))}, not {scheme.group}"
    if not kernel.per_channel and scheme.group == PER_CHANNEL:
        yield "does not take per-channel scales"


def _shape_refusals(kernel: Kernel, scheme: Scheme, shard: Shard) -> Iterator[str]:
    if scheme.act_order and kernel.act_order == "no":
        yield "does not take act-order"
    if scheme.act_order and kernel.act_order == "unsplit" and shard.split == "row":
        yield "does not take act-order when ranks share K"
    word = 32 // math.gcd(32, scheme.bits) if kernel.n_packed else 1
    if shard.n % (multiple := math.lcm(kernel.n_multiple, word)):
        yield f"N = {shard.n} is not a multiple of {multiple}"
    if shard.k % kernel.k_multiple:
        yield f"K = {shard.k} is not a multiple of {kernel.k_multiple}"
    k = shard.k if kernel.group_divides == "rank" else shard.whole_k
    if kernel.group_divides and k % scheme.group:
        yield f"K = {k} is not a multiple of the group size {scheme.group}"
    if kernel.whole_blocks and scheme.block:
        yield from _block_refusals(scheme.block, shard)


def _block_refusals(block: tuple[int, int], shard: Shard) -> Iterator[str]:
    if shard.split == "row" and shard.k % block[1]:
        yield f"K = {shard.k} is not a multiple of the block size {block[1]}"
    for n in shard.parts if shard.split == "column" else shard.parts[:-1]:
        if n % block[0]:
            yield f"a part with N = {n} is not a multiple of the block size {block[0]}"


def _doubt(kernel: Kernel, target: Target) -> str:
    card = target.card
    if kernel.package and target.build.packages is None:
        return f"{kernel.name} takes them only if {kernel.package} is installed, which --python would show"
    if kernel.fp8 == "expected" and not card.fp8:
        return f"{kernel.name} does not check the card, and {card.arch} has no FP8 hardware"
    if False in _fp8_rocm(kernel, target):
        first = kernel.fp8_rocm[card.fp8]
        return f"FP8 on {card.arch} needs a torch built with ROCm {first} or newer, which --rocm would show"
    return "" if kernel.confirmed else f"{kernel.name} accepts them, but is not known to compute them"


def _fp8_rocm(kernel: Kernel, target: Target) -> set[bool]:
    """Whether the ROCm is new enough, for each ROCm that the target may have."""
    first = kernel.fp8_rocm.get(target.card.fp8)
    if first is None:
        return {True}
    versions = [target.rocm] if target.rocm else [pair.rocm for pair in possible_pairs(target)]
    return {in_range(version, f">={first}") for version in versions}


def possible_pairs(target: Target) -> tuple[pairs.Pair, ...]:
    """The published builds of torch that agree with what is known of the target."""
    torch = target.build.torch or target.engine.torch
    found = pairs.pairs_for(torch) or pairs.all_pairs()
    return tuple(pair for pair in found if series(pair.rocm) == series(target.rocm)) or found
