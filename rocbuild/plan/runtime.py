"""Choosing the torch and the ROCm that the wheels will run with."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

from rocbuild.base.errors import InputError
from rocbuild.base.versions import in_range, parse_version, series
from rocbuild.catalog import pairs
from rocbuild.catalog.pairs import Pair
from rocbuild.plan.facts import Facts, Notes, file_of
from rocbuild.plan.model import Request


@dataclass(frozen=True)
class Runtime:
    torch: str
    rocm: str
    cxx11_abi: bool
    pair: Pair | None
    """None when PyTorch publishes no such build."""
    installed: bool
    """Whether this is the torch that the target Python holds."""


def choose_runtime(facts: Facts, archs: Sequence[str], notes: Notes) -> Runtime:
    asked_torch, asked_rocm = read_flags(facts.request)
    held = facts.host.python.rocm_torch
    torch, origin = _torch(facts, archs, asked_torch, asked_rocm)
    notes.origins["torch"] = origin
    if held and held.rocm and torch == held.version and _is_within(held.rocm, series(asked_rocm)):
        rocm = notes.chose("rocm", held.rocm, f"the torch of {facts.host.python.executable}")
        pair = pairs.find_pair(torch, rocm)
        published = pair is not None and held.full_version == f"{pair.torch}+rocm{pair.rocm}"
        return Runtime(torch, rocm, held.cxx11_abi, pair if published else None, installed=True)
    rocm = notes.chose("rocm", *_rocm(facts, archs, torch, asked_rocm))
    pair = pairs.find_pair(torch, rocm)
    _warn_of_doubts(facts, torch, rocm, pair, notes)
    return Runtime(torch, rocm, pair.cxx11_abi if pair else _usual_abi(torch, rocm), pair, installed=False)


def read_flags(request: Request) -> tuple[str, str]:
    """`--torch` and `--rocm`, checked. `--torch 2.9.1+rocm6.4` gives both."""
    rocm = re.sub(r"(?i)^(rocm)?[ v-]*", "", (request.rocm or "").strip())
    if request.rocm is not None and not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3}){0,2}", rocm):
        raise InputError(f"--rocm {request.rocm!r} is not a version.", fix="Give one like 6.3.")
    if request.torch is None:
        return "", rocm
    torch = parse_version(request.torch)
    if torch is None or len(torch.release) < 2:
        raise InputError(f"--torch {request.torch!r} is not a version.", fix="Give one like 2.9.1.")
    if torch.local is None:
        return torch.public, rocm
    tagged = re.match(r"rocm(\d+\.\d+(\.\d+)?)", torch.local)
    if not tagged:
        raise InputError(f"--torch {torch} is not a ROCm build.", fix=f"Pass --torch {torch.public}.")
    if not _is_within(tagged[1], series(rocm)):
        raise InputError(f"--torch {torch} and --rocm {rocm} disagree.")
    return torch.public, tagged[1]


def _torch(facts: Facts, archs: Sequence[str], asked: str, rocm: str) -> tuple[str, str]:
    held, build = facts.host.python.rocm_torch, facts.profile.build
    if held and _is_within(held.version, asked):
        return held.version, "--torch" if asked else f"installed in {facts.host.python.executable}"
    if asked or build.torch:
        return _in_full(asked or build.torch), "--torch" if asked else file_of(facts.profile, "torch")
    specifier, origin = ">=0", "the newest that suits"
    if facts.layout.torch:
        specifier, origin = facts.layout.torch[0].specifier, f"the source's {facts.layout.torch[0].file}"
    if (pin := re.fullmatch(r"===?([\w.]*\w)(\+[\w.]+)?", specifier)) and parse_version(pin[1]):
        return next((pair.torch for pair in pairs.pairs_for(pin[1])), Version(pin[1]).public), origin
    fitting = [pair for pair in pairs.all_pairs() if in_range(pair.torch, specifier)]
    if not fitting:
        raise InputError(f"No known ROCm torch meets torch{specifier} in {origin}.", fix="Pass --torch.")
    narrowed = [pair for pair in fitting if _is_within(pair.rocm, series(rocm or build.rocm))]
    return _best(narrowed or fitting, facts, archs).torch, origin


def _rocm(facts: Facts, archs: Sequence[str], torch: str, asked: str) -> tuple[str, str]:
    published, held = pairs.pairs_for(torch), facts.host.python.rocm_torch
    if not asked and held and held.rocm and (pair := pairs.find_pair(torch, held.rocm)):
        return pair.rocm, f"the torch of {facts.host.python.executable}"
    if wanted := asked or facts.profile.build.rocm:
        origin = "--rocm" if asked else file_of(facts.profile, "rocm")
        fitting = [pair for pair in published if _is_within(pair.rocm, series(wanted))]
        return _best(fitting, facts, archs).rocm if fitting else _known_rocm(wanted, origin), origin
    if not published:
        known = ", ".join(dict.fromkeys(pair.torch for pair in pairs.all_pairs()))
        raise InputError(
            f"No ROCm build of torch {torch} is known.",
            fix=f"Pass --torch with one of {known}; or name its ROCm version with --rocm.",
        )
    best = _best(published, facts, archs)
    return best.rocm, _why(best, published, archs)


def _why(best: Pair, published: Sequence[Pair], archs: Sequence[str]) -> str:
    newest = published[-1]
    if best == newest:
        return f"the newest that torch {best.torch} is published for"
    gained = [a for a in archs if pairs.has_rocblas(a, best.rocm) and not pairs.has_rocblas(a, newest.rocm)]
    if gained:
        return f"the rocBLAS of {newest.rocm} lacks {', '.join(gained)}"
    if best.bundles_rocm:
        return f"the newest that torch {best.torch} bundles"
    return f"there is no managed toolchain for {newest.rocm}"


def _best(candidates: Sequence[Pair], facts: Facts, archs: Sequence[str]) -> Pair:
    def merit(pair: Pair) -> tuple[int, bool, bool, bool, Version, Version]:
        served = sum(pairs.has_rocblas(arch, pair.rocm) for arch in archs)
        managed = pair.rocm in facts.host.managed
        return served, managed, pair.confirmed, pair.bundles_rocm, Version(pair.torch), Version(pair.rocm)

    return max(candidates, key=merit)


def _known_rocm(wanted: str, origin: str) -> str:
    known = list(pairs.table().amdsmi)
    if wanted in known:
        return wanted
    bundled = {pair.rocm for pair in pairs.all_pairs() if pair.bundles_rocm}
    fitting = [rocm for rocm in known if _is_within(rocm, series(wanted))]
    if not fitting:
        raise InputError(f"ROCm {wanted} ({origin}) is not known.", fix=f"Choose from {', '.join(known)}.")
    return max(fitting, key=lambda rocm: (rocm in bundled, Version(rocm)))


def _warn_of_doubts(facts: Facts, torch: str, rocm: str, pair: Pair | None, notes: Notes) -> None:
    if pair is None:
        others = " and ".join(each.rocm for each in pairs.pairs_for(torch))
        torches = [each.torch for each in pairs.all_pairs() if series(each.rocm) == series(rocm)]
        notes.warn(
            "pair-unpublished",
            f"PyTorch publishes no torch {torch} for ROCm {rocm}"
            + (f", only for {others}." if others else "."),
            "The wheels will need such a torch from elsewhere."
            + (f" For ROCm {rocm} there is --torch {torches[-1]}." if torches else ""),
        )
    elif not pair.confirmed:
        message = f"That PyTorch publishes torch {torch} for ROCm {rocm} is unconfirmed."
        notes.warn("pair-unpublished", message, f"Check {pair.index_url} before you build.")
    if held := facts.host.python.rocm_torch:
        notes.warn(
            "torch-abi",
            f"{facts.host.python.executable} holds torch {held.full_version}, which will not load wheels "
            f"built for torch {torch} and ROCm {rocm}.",
            "Leave out --torch and --rocm to match it.",
        )


def _is_within(version: str, prefix: str) -> bool:
    """`6.2.4` is within `6.2`, `6`, and no prefix at all."""
    return not prefix or f"{version}.".startswith(f"{prefix}.")


def _in_full(torch: str) -> str:
    """`2.9` means the newest 2.9 release."""
    releases = [pair.torch for pair in pairs.all_pairs() if _is_within(pair.torch, torch)]
    return releases[-1] if releases else Version(torch).public


def _usual_abi(torch: str, rocm: str) -> bool:
    """The string ABI of a pair that is not in the table: that of the nearest one before it."""
    key = (Version(torch).release[:2], Version(rocm))
    earlier = [p for p in pairs.all_pairs() if (Version(p.torch).release[:2], Version(p.rocm)) <= key]
    return bool(earlier) and earlier[-1].cxx11_abi
