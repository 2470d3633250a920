"""The published pairs of torch and ROCm, and which cards their kernels, rocBLAS and Triton serve."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.version import Version

from rocbuild.base import schema
from rocbuild.base.resources import data_file
from rocbuild.base.versions import Specifier, VersionText, in_range, parse_version, series
from rocbuild.catalog.arches import gpu


class TorchRelease(schema.Model):
    rocm: tuple[VersionText, ...]
    """The ROCm versions that it was published for, spelled as in the wheels' names."""
    old_abi: tuple[str, ...] = ()
    """Those of them whose wheel has the pre-C++11 `std::string`."""
    unconfirmed: tuple[str, ...] = ()
    torchvision: VersionText = ""
    """Empty when not known."""
    triton: str
    """The ROCm build of Triton, as `name==version`."""
    python: Specifier


class PairTable(schema.Model):
    index: str
    bundled_until: VersionText
    previews: tuple[VersionText, ...]
    amdsmi: dict[VersionText, VersionText]
    archs_since: dict[VersionText, tuple[str, ...]]
    torch: dict[VersionText, TorchRelease]


@dataclass(frozen=True)
class Pair:
    torch: str
    rocm: str
    cxx11_abi: bool
    confirmed: bool
    bundles_rocm: bool
    torchvision: str
    triton_package: str
    triton: str
    python: str
    index_url: str

    def serves(self, arch: str) -> bool:
        """Whether the wheel, as published, can multiply matrices on the card."""
        return has_code(arch, self.torch) and has_rocblas(arch, self.rocm)


def table() -> PairTable:
    return schema.data_table(PairTable, "torch-pairs.toml")


def all_pairs() -> tuple[Pair, ...]:
    """Oldest first."""
    return _pairs(data_file("torch-pairs.toml"))


def pairs_for(torch: str) -> tuple[Pair, ...]:
    return tuple(pair for pair in all_pairs() if Version(pair.torch) == parse_version(torch))


def find_pair(torch: str, rocm: str) -> Pair | None:
    """The published pair; `6.3.3` finds `6.3`, and `6.2` finds `6.2.4`."""
    return next((pair for pair in pairs_for(torch) if series(pair.rocm) == series(rocm)), None)


def local_version(rocm: str) -> str:
    """The part of a torch's version that names its ROCm."""
    return f"rocm{rocm}.0" if rocm in table().previews else f"rocm{rocm}"


def usual_abi(torch: str, rocm: str) -> bool:
    """Whether a torch that does not say has the C++11 string ABI: as the nearest pair before it."""
    key = (Version(torch).release[:2], Version(rocm))
    earlier = [p for p in all_pairs() if (Version(p.torch).release[:2], Version(p.rocm)) <= key]
    return bool(earlier) and earlier[-1].cxx11_abi


def has_code(arch: str, torch: str) -> bool:
    """Whether PyTorch compiles that release's own kernels for the card."""
    since = table().archs_since
    return any(gpu(arch).name in since[first] for first in since if in_range(torch, f">={first}"))


def has_rocblas(arch: str, rocm: str) -> bool:
    """Whether torch's wheels for that ROCm bundle rocBLAS kernels for the card."""
    return in_range(rocm, gpu(arch).rocblas)


def has_triton(arch: str, triton: str) -> bool:
    """Whether that version of stock Triton has a back end for the card."""
    return in_range(triton, gpu(arch).triton)


@cache
def _pairs(path: Path) -> tuple[Pair, ...]:
    data = schema.load(PairTable, path)
    pairs = (
        Pair(
            torch=torch,
            rocm=rocm,
            cxx11_abi=rocm not in release.old_abi,
            confirmed=rocm not in release.unconfirmed,
            bundles_rocm=Version(series(rocm)) <= Version(data.bundled_until),
            torchvision=release.torchvision,
            triton_package=release.triton.partition("==")[0],
            triton=release.triton.partition("==")[2],
            python=release.python,
            index_url=data.index.replace("{rocm}", rocm),
        )
        for torch, release in data.torch.items()
        for rocm in release.rocm
    )
    return tuple(sorted(pairs, key=lambda pair: (Version(pair.torch), Version(pair.rocm))))
