"""The cards that an installed torch, its rocBLAS and its RCCL have code for, read from their own files."""

from contextlib import suppress
from pathlib import Path

from rocbuild.base.versions import in_range
from rocbuild.binary.bundles import bundled_targets
from rocbuild.binary.elf import FormatError, open_library
from rocbuild.binary.targets import runs_on
from rocbuild.catalog import pairs
from rocbuild.catalog.arches import gpu, processor
from rocbuild.host.python import TorchFacts


def has_kernels(torch: TorchFacts, arch: str) -> bool | None:
    """None, here and below, where the files do not tell."""
    return _has_code(torch.root / "lib", "libtorch_hip.so", arch)


def has_rocblas(torch: TorchFacts, arch: str) -> bool | None:
    return processor(arch) in torch.rocblas_archs if torch.rocblas_archs else None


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
                return any(runs_on(target, processor(arch)) for target in targets)
    return None
