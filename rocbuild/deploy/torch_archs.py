"""The cards that an installed torch, its rocBLAS and its RCCL have code for, read from their own files."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rocbuild.base.arch import Arch
from rocbuild.base.versions import in_range
from rocbuild.binary.bundles import bundled_targets
from rocbuild.binary.elf import FormatError, open_library
from rocbuild.binary.targets import runs_on
from rocbuild.catalog import pairs
from rocbuild.catalog.arches import gpu
from rocbuild.catalog.stack import cannot_multiply
from rocbuild.findings import Finding
from rocbuild.host.python import TorchFacts

LACKING = "tensile-missing"
"""The kind of the error for a card that the tables promised."""


def check_archs(
    torch: TorchFacts | None, claimed: Sequence[str], arch: str, engine: str
) -> Iterator[str | Finding]:
    """What was shown, or found. `claimed` holds the archs that torch itself names, if it does."""
    if torch is None:
        yield Finding("unchecked", "warning", f"torch's files could not be read for {arch}.", arch=arch)
        return
    own = has_kernels(torch, arch)
    if own is None and claimed:
        own = any(runs_on(target, arch) for target in claimed)
    parts = {"torch": own, "rocBLAS": has_rocblas(torch, arch), "RCCL": has_rccl(torch, arch)}
    if shown := [name for name, found in parts.items() if found]:
        yield f"found {arch} code in {', '.join(shown)}"
    if unread := [name for name, found in parts.items() if found is None]:
        message = f"Whether {arch} has code in the installed {', '.join(unread)} could not be read."
        yield Finding("unchecked", "warning", message, arch=arch)
    for name, lacking in (("torch", "code"), ("rocBLAS", "rocBLAS kernels")):
        if parts[name] is False:
            message = f"The installed {cannot_multiply(torch.version, torch.rocm or '', lacking, arch)}"
            fix = f"rocbuild install {engine} --arch {arch} --into DIR builds for a stack that has them."
            yield Finding(LACKING, "error", message, fix, arch=arch)
    if not serves_several_ranks(torch, arch):
        rocm = rocm_for_several_ranks(arch)
        is_other = rocm and rocm != torch.rocm
        fix = (
            f"For several: rocbuild install {engine} --arch {arch} --rocm {rocm} --into DIR"
            if is_other
            else ""
        )
        message = f"This torch's RCCL has no {arch} code, so a server can use only one such card."
        yield Finding("rccl-failed", "warning", message, fix, arch=arch)


def has_kernels(torch: TorchFacts, arch: str) -> bool | None:
    """None, here and below, where the files do not tell."""
    return _has_code(torch.root / "lib", "libtorch_hip.so", arch)


def has_rocblas(torch: TorchFacts, arch: str) -> bool | None:
    return Arch(arch).processor in torch.rocblas_archs if torch.rocblas_archs else None


def has_rccl(torch: TorchFacts, arch: str) -> bool | None:
    return _has_code(torch.root / "lib", "librccl.so*", arch)


def serves_several_ranks(torch: TorchFacts, arch: str) -> bool:
    """Where RCCL cannot be read, the table decides."""
    found = has_rccl(torch, arch)
    return found if found is not None else not torch.rocm or in_range(torch.rocm, gpu(arch).rccl)


def rocm_for_several_ranks(arch: str) -> str:
    """The newest ROCm whose torch is reported to have RCCL and rocBLAS for the card. Empty if none is."""
    serving = [each.rocm for each in pairs.all_pairs() if each.bundles_rocm and each.serves(arch)]
    return next((rocm for rocm in reversed(serving) if in_range(rocm, gpu(arch).rccl)), "")


def _has_code(folder: Path, pattern: str, arch: str) -> bool | None:
    for library in sorted(folder.glob(pattern)):
        with suppress(FormatError, OSError), open_library(library) as elf:
            section = elf.by_name.get(".hip_fatbin")
            targets = set(bundled_targets(elf.contents(section))) if section else set()
            if targets:
                return any(runs_on(target, Arch(arch).processor) for target in targets)
    return None
