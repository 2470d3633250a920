"""Is there GPU code for the card, and does it hold real kernels?"""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal

from rocbuild.base.findings import Finding, Severity
from rocbuild.base.text import count
from rocbuild.binary import CodeObject, Library
from rocbuild.binary.bundles import SPIRV, Bundle
from rocbuild.binary.names import qualified
from rocbuild.binary.targets import runs_on
from rocbuild.verify.expected import Expectations
from rocbuild.verify.wording import some, some_symbols

OpState = Literal[
    "ok", "library", "partial", "stub", "none", "host", "fallback", "unchecked", "unimplemented"
]


def common_archs(libraries: Sequence[Library]) -> tuple[str, ...]:
    each = [library.archs for library in libraries if library.bundles]
    return tuple(
        arch
        for arch in sorted({arch for archs in each for arch in archs})
        if all(any(runs_on(t, arch) and _features(t) <= _features(arch) for t in archs) for archs in each)
    )


def check_gpu_code(
    libraries: Sequence[Library], archs: Sequence[str], expect: Expectations
) -> Iterator[Finding]:
    rebuild = f"Build it for the card: rocbuild PROFILE --arch {archs[0] if archs else 'ARCH'}"
    if cuda := [library.name for library in libraries if library.cuda and not library.bundles]:
        yield Finding(
            "cuda-torch", "error", f"This is a CUDA build, with no AMD code: {some(cuda)}.", rebuild
        )
    elif not any(library.bundles or library.code_gaps for library in libraries):
        for arch in archs:
            message = f"No library holds GPU code, for {arch} or any other card."
            yield Finding("no-kernel-image", "error", message, rebuild, arch=arch)
    for library in libraries:
        if library.bundles or (library.host_kernels and not library.code_gaps):
            for arch in archs:
                yield from _coverage(library, arch)
            covered = [arch for arch in archs or library.archs if _code_for(library, arch)]
            yield from _left_behind(library, covered, expect)
            yield from _missing_kernels(library, covered)
            yield from _stubs(library, covered, expect)


def op_state(owners: Sequence[Library], patterns: Sequence[str], arch: str) -> OpState:
    """What the libraries that implement an op hold for it on one arch."""
    if not owners:
        return "unimplemented"
    if not any(library.bundles for library in owners):
        return "none" if any(library.cuda for library in owners) else "host"
    code = [each for library in owners for each in _code_for(library, arch)]
    if not code:
        return "unchecked" if any(SPIRV in library.archs for library in owners) else "none"
    wanted = _matching({kernel for each in owners for kernel in each.host_kernels | each.kernels}, patterns)
    stubs = wanted & {kernel for each in code for kernel in each.stubs}
    real = wanted & {kernel for each in code for kernel in each.kernels} - stubs
    if not wanted:
        return "library"
    return "ok" if real == wanted else "partial" if real else "stub" if stubs else "none"


def _coverage(library: Library, arch: str) -> Iterator[Finding]:
    targets = {code.target for code in _code_for(library, arch)}
    if not targets and SPIRV in library.archs:
        message = (
            f"{library.name} has only SPIR-V for {arch}. ROCm compiles that on loading; it was not checked."
        )
        yield Finding("unchecked", "warning", message, arch=arch, file=library.name)
    elif not targets:
        message = f"{library.name} has no code for {arch}, only for {some(library.archs, 8) or 'the host'}."
        fix = f"Build it for the card: rocbuild PROFILE --arch {arch}"
        yield Finding("no-kernel-image", "error", message, fix, arch=arch, file=library.name)
    else:
        demands = [_features(target) - _features(arch) for target in targets]
        if shared := set.intersection(*demands):
            message = (
                f"{library.name} runs on {arch} only when the card is set to {' and '.join(sorted(shared))}."
            )
            fix = "Compare with the target that rocminfo prints, and pass that to --arch."
            yield Finding("arch-features", "warning", message, fix, arch=arch, file=library.name)


def _left_behind(library: Library, archs: Sequence[str], expect: Expectations) -> Iterator[Finding]:
    """Required ops whose source file was compiled for other cards only, as a stale object file is."""
    uneven = [arch for arch in archs if not all(_runs(bundle, arch) for bundle in library.bundles)]
    for op in sorted(expect.required & expect.settings.kernels.keys()) if uneven else ():
        patterns = expect.settings.kernels[op]
        for arch in uneven if _matching(library.kernels, patterns) else ():
            if op_state([library], patterns, arch) == "none":
                message = f"{op} is required, but {library.name} has its kernels for other cards than {arch}."
                fix = f"Build all of it for the card: rocbuild PROFILE --arch {arch}"
                yield Finding("no-kernel-image", "error", message, fix, op, arch, library.name)


def _missing_kernels(library: Library, archs: Sequence[str]) -> Iterator[Finding]:
    groups = defaultdict(list)
    for arch in archs:
        built = frozenset().union(*(code.kernels for code in _code_for(library, arch)))
        groups[library.host_kernels - built].append(arch)
    for kernels, where in groups.items():
        if kernels:
            message = (
                f"{library.name} registers {count(len(kernels), 'kernel')} that its code for {some(where)} "
                f"lacks: {some_symbols(kernels)}. Launching one fails."
            )
            yield Finding("kernel-missing", "warning", message, arch=_only(where), file=library.name)


def _stubs(library: Library, archs: Sequence[str], expect: Expectations) -> Iterator[Finding]:
    groups = defaultdict(list)
    for arch in archs:
        stubs = frozenset().union(*(code.stubs for code in _code_for(library, arch)))
        untied = stubs
        for op, patterns in expect.settings.kernels.items() if stubs else ():
            if own := _matching(stubs, patterns):
                groups[op, own, op_state([library], patterns, arch) == "stub"].append(arch)
                untied -= own
        if untied:
            groups["", untied, False].append(arch)
    for (op, kernels, wholly), where in groups.items():
        severity: Severity = expect.severity(op) if op else "warning"
        if severity == "error" and not wholly:
            severity = "warning"
        number, verb = count(len(kernels), "kernel"), "aborts" if len(kernels) == 1 else "abort"
        if wholly:
            message = f"{op} cannot run on {some(where)}: its {number} only {verb}."
        else:
            subject = f"of {op}" if op else f"({some_symbols(kernels)})"
            message = f"On {some(where)}, {number} {subject} only {verb}."
        yield Finding("kernel-stub", severity, message, op=op or None, arch=_only(where), file=library.name)


def _code_for(library: Library, arch: str) -> list[CodeObject]:
    """The code objects that the runtime would choose: a card's own before generic ones."""
    chosen = []
    for bundle in library.bundles:
        fitting = [code for code in bundle if code.target != SPIRV and runs_on(code.target, arch)]
        chosen += [code for code in fitting if "generic" not in code.target] or fitting
    return chosen


def _runs(bundle: Bundle, arch: str) -> bool:
    return any(runs_on(code.target, arch) for code in bundle)


def _matching(kernels: Iterable[str], patterns: Collection[str]) -> frozenset[str]:
    """The kernels whose bare or mangled name a pattern matches."""
    if not patterns:
        return frozenset()
    matches = re.compile("|".join(map(fnmatch.translate, patterns))).match
    return frozenset(kernel for kernel in kernels if matches(qualified(kernel)[-1]) or matches(kernel))


def _features(target: str) -> set[str]:
    return set(target.split(":")[1:])


def _only(archs: Sequence[str]) -> str | None:
    return archs[0] if len(archs) == 1 else None
