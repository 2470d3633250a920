"""Choosing the torch and the ROCm that the wheels will run with."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

from rocbuild.base.versions import in_range, parse_version, series
from rocbuild.catalog import pairs
from rocbuild.catalog.pairs import Pair
from rocbuild.catalog.stack import Stack, stack_for, table
from rocbuild.errors import InputError
from rocbuild.findings import Finding
from rocbuild.plan.facts import Notes, file_of
from rocbuild.plan.model import Request
from rocbuild.plan.stack_query import StackQuery

_STEPS = {"tensile-missing": 1, "rocm-too-old": 2}
"""How many minor releases of torch a gap is worth. ROCm moves on only with every second one."""


@dataclass(frozen=True)
class TorchRuntime:
    torch: str
    """Empty for an engine that needs none."""
    rocm: str
    cxx11_abi: bool
    pair: Pair | None
    """None when PyTorch publishes no such build."""
    installed: bool
    """Whether this is the torch that the target Python holds."""
    stack: Stack


def choose_runtime(query: StackQuery, notes: Notes) -> TorchRuntime:
    asked_torch, asked_rocm = read_flags(query.request)
    installed, build = query.installed_torch, query.profile.build
    if not build.needs_torch:
        rocm = notes.chose("rocm", *_rocm_alone(query, asked_rocm))
        notes.origins["torch"] = file_of(query.profile, "needs_torch")
        return TorchRuntime("", rocm, True, None, False, stack_for("", rocm, query.archs, build))
    torch = notes.chose("torch", *_torch(query, asked_torch, asked_rocm, notes))
    if (
        installed
        and installed.rocm
        and torch == installed.version
        and _is_within(installed.rocm, series(asked_rocm))
    ):
        rocm = notes.chose("rocm", installed.rocm, f"the torch of {query.host.python.executable}")
        stack = stack_for(torch, rocm, query.archs, build)
        published = stack.pair and installed.full_version == f"{stack.pair.torch}+rocm{stack.pair.rocm}"
        return TorchRuntime(torch, rocm, installed.cxx11_abi, stack.pair if published else None, True, stack)
    rocm = notes.chose("rocm", *_rocm(query, torch, asked_rocm))
    stack = stack_for(torch, rocm, query.archs, build)
    abi = stack.pair.cxx11_abi if stack.pair else pairs.usual_abi(torch, rocm)
    return TorchRuntime(torch, rocm, abi, stack.pair, False, stack)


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


def _torch(query: StackQuery, asked: str, asked_rocm: str, notes: Notes) -> tuple[str, str]:
    installed, profile, need = query.installed_torch, query.profile, query.need
    if installed and _is_within(installed.version, asked):
        return installed.version, "--torch" if asked else f"installed in {query.host.python.executable}"
    if asked or profile.build.torch:
        return _in_full(asked or profile.build.torch), "--torch" if asked else file_of(profile, "torch")
    rocm = series(asked_rocm or profile.build.rocm)
    if need.pin:
        torch = next((pair.torch for pair in pairs.pairs_for(need.pin)), need.pin)
        if rocm or not (step := _step_up(query, torch)):
            return torch, need.origin
        later, card = step
        message = (
            f"This release asks for torch {torch}, which does not serve {card}. "
            f"It is built with torch {later}, which its makers did not test it with."
        )
        notes.findings.append(Finding("stack-untried", "info", message, arch=card, confirmed=False))
        return later, f"{need.origin} has {torch}, which does not serve {card}"
    fitting = [pair for pair in pairs.all_pairs() if in_range(pair.torch, need.specifier)]
    if not fitting:
        message = f"No known ROCm torch meets torch{need.specifier} in {need.origin}."
        raise InputError(message, fix="Pass --torch.")
    narrowed = [pair for pair in fitting if _is_within(pair.rocm, rocm)]
    return _best(narrowed or fitting, query).torch, need.origin


def _step_up(query: StackQuery, torch: str) -> tuple[str, str | None] | None:
    """A later minor release and the card that it gains, if it completes a stack that could not run at all.

    An engine follows torch's changes one release at a time, so a longer step is left to the user.
    """
    if not (own := pairs.pairs_for(torch)):
        return None
    gaps = [gap for gap in _stack(_best(own, query), query).gaps if gap.kind in _STEPS]
    major, minor = Version(torch).release[:2]
    for step in range(1, max((_STEPS[gap.kind] for gap in gaps), default=0) + 1):
        later = [p for p in pairs.all_pairs() if series(p.torch) == f"{major}.{minor + step}" and p.confirmed]
        if later and _stack(best := _best(later, query), query).complete:
            return best.torch, gaps[0].arch
    return None


def _rocm(query: StackQuery, torch: str, asked: str) -> tuple[str, str]:
    published, installed = pairs.pairs_for(torch), query.installed_torch
    if not asked and installed and installed.rocm and (pair := pairs.find_pair(torch, installed.rocm)):
        return pair.rocm, f"the torch of {query.host.python.executable}"
    if wanted := asked or query.profile.build.rocm:
        origin = "--rocm" if asked else file_of(query.profile, "rocm")
        fitting = [pair for pair in published if _is_within(pair.rocm, series(wanted))]
        return _best(fitting, query).rocm if fitting else _known_rocm(wanted, origin), origin
    if not published:
        known = ", ".join(dict.fromkeys(pair.torch for pair in pairs.all_pairs()))
        raise InputError(
            f"No ROCm build of torch {torch} is known.",
            fix=f"Pass --torch with one of {known}; or name its ROCm version with --rocm.",
        )
    best = _best(published, query)
    return best.rocm, _why(best, published, query.archs)


def _rocm_alone(query: StackQuery, asked: str) -> tuple[str, str]:
    """With no torch, the wheels load the machine's own ROCm, or the one that `install` brings."""
    own = query.host.own_rocm
    if wanted := asked or query.profile.build.rocm:
        origin = "--rocm" if asked else file_of(query.profile, "rocm")
        return _known_rocm(wanted, origin), origin
    if own and not query.request.installs and series(own.version) in pairs.table().amdsmi:
        return series(own.version), f"installed at {own.root}"
    return max(table().runtimes, key=Version), "the runtime that install brings"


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


def _best(candidates: Sequence[Pair], query: StackQuery) -> Pair:
    def merit(pair: Pair) -> tuple[int, int, bool, bool, bool, Version, Version]:
        stack = _stack(pair, query)
        borrowed = sum(part.name == "rocBLAS" for part in stack.substitutes())
        usual = pair.rocm in query.host.managed, pair.confirmed, pair.bundles_rocm
        return -len(stack.gaps), -borrowed, *usual, Version(pair.torch), Version(pair.rocm)

    return max(candidates, key=merit)


def _stack(pair: Pair, query: StackQuery) -> Stack:
    return stack_for(pair.torch, pair.rocm, query.archs, query.profile.build)


def _known_rocm(wanted: str, origin: str) -> str:
    known = list(pairs.table().amdsmi)
    if wanted in known:
        return wanted
    bundled = {pair.rocm for pair in pairs.all_pairs() if pair.bundles_rocm}
    fitting = [rocm for rocm in known if _is_within(rocm, series(wanted))]
    if not fitting:
        raise InputError(f"ROCm {wanted} ({origin}) is not known.", fix=f"Choose from {', '.join(known)}.")
    return max(fitting, key=lambda rocm: (rocm in bundled, Version(rocm)))


def _is_within(version: str, prefix: str) -> bool:
    """`6.2.4` is within `6.2`, `6`, and no prefix at all."""
    return not prefix or f"{version}.".startswith(f"{prefix}.")


def _in_full(torch: str) -> str:
    """`2.9` means the newest 2.9 release."""
    releases = [pair.torch for pair in pairs.all_pairs() if _is_within(pair.torch, torch)]
    return releases[-1] if releases else Version(torch).public
