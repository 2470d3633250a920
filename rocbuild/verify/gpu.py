"""Is there GPU code for the card?"""

from collections.abc import Iterator, Sequence

from rocbuild.base.arch import Arch
from rocbuild.binary import Library
from rocbuild.binary.bundles import SPIRV
from rocbuild.binary.targets import runs_on
from rocbuild.findings import Finding
from rocbuild.verify.expected import Expectations
from rocbuild.verify.kernels import check_kernels
from rocbuild.verify.wording import some


def common_archs(libraries: Sequence[Library]) -> tuple[str, ...]:
    each = [library.archs for library in libraries if library.bundles]
    return tuple(
        arch
        for arch in sorted({arch for archs in each for arch in archs})
        if all(
            any(runs_on(t, arch) and Arch(t).features <= Arch(arch).features for t in archs) for archs in each
        )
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
    has_code = any(library.bundles for library in libraries)
    for library in libraries:
        if library.bundles or (library.host_kernels and not library.code_gaps):
            # With no card named, code that cannot be read must still not pass for checked.
            unread = () if any(code.decoded for code in library.code) else library.archs
            for arch in archs or unread:
                yield from _coverage(library, arch)
        if has_code and not library.code_gaps:
            code = {arch: library.code_for(arch) for arch in archs or library.archs}
            decoded = [arch for arch in code if code[arch] and all(each.decoded for each in code[arch])]
            yield from check_kernels(library, decoded, expect, libraries)


def _coverage(library: Library, arch: str) -> Iterator[Finding]:
    targets = {code.target for code in library.code_for(arch)}
    if not all(code.decoded for code in library.code_for(arch)):
        why = "is SPIR-V, which ROCm compiles on loading" if SPIRV in targets else "has unknown instructions"
        message = f"{library.name} was not checked for {arch}: its code {why}."
        yield Finding("unchecked", "warning", message, arch=arch, file=library.name)
    elif not targets:
        message = f"{library.name} has no code for {arch}, only for {some(library.archs, 8) or 'the host'}."
        fix = f"Build it for the card: rocbuild PROFILE --arch {arch}"
        yield Finding("no-kernel-image", "error", message, fix, arch=arch, file=library.name)
    else:
        demands = [Arch(target).features - Arch(arch).features for target in targets]
        if shared := frozenset.intersection(*demands):
            message = (
                f"{library.name} runs on {arch} only when the card is set to {' and '.join(sorted(shared))}."
            )
            fix = "Compare with the target that rocminfo prints, and pass that to --arch."
            yield Finding("arch-features", "warning", message, fix, arch=arch, file=library.name)
