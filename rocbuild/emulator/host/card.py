"""All that a process needs, so that a wheel's own libraries load in it and launch on the emulator."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rocbuild.base.files import sha256_of
from rocbuild.base.progress import Progress
from rocbuild.base.versions import in_range
from rocbuild.binary import Linkage, read_linkage
from rocbuild.catalog.pairs import Pair, find_pair, pairs_for
from rocbuild.catalog.pins import entry_name
from rocbuild.catalog.record import BuildRecord
from rocbuild.emulator.host.cpu_torch import AREA, cpu_torch, libraries_in
from rocbuild.emulator.host.linking import link
from rocbuild.emulator.host.stubs import write_stubs
from rocbuild.emulator.runtime import EmulatedHip, ensure_runtime
from rocbuild.errors import UnavailableError
from rocbuild.store import Store

SITE = Path(__file__).with_name("site")
"""On PYTHONPATH, it gives the emulated card to every process that imports torch."""

_INDEX_HAS_CXX11_ABI = ">=2.7"
_SOURCES = sorted(Path(__file__).with_name("native").glob("*.cpp"))


@dataclass(frozen=True)
class Host:
    pair: Pair
    torch: Path
    """A folder to import the CPU torch from."""
    runtime: EmulatedHip
    libraries: tuple[Path, ...]
    """The stand-ins, then the stubs."""

    def environment(self, arch: str) -> dict[str, str]:
        """The variables to set, beside PYTHONPATH."""
        return {
            **self.runtime.environment(arch),
            "OMP_WAIT_POLICY": "passive",  # else torch's idle threads spin while a kernel is emulated
            "ROCBUILD_EMULATOR_HIP": f"{self.pair.rocm}.0",
            "ROCBUILD_EMULATOR_LIBRARIES": json.dumps([*map(str, (self.runtime.library, *self.libraries))]),
        }


def pair_of(record: BuildRecord) -> Pair:
    built = record.toolchain
    published = find_pair(built.torch, built.rocm) or next(iter(pairs_for(built.torch)), None)
    if published is None:
        raise UnavailableError(
            f"The wheel is for torch {built.torch}, a release that rocbuild cannot emulate.",
            fix="Build for a released torch, or upgrade rocbuild.",
        )
    if built.cxx11_abi != in_range(built.torch, _INDEX_HAS_CXX11_ABI):
        raise UnavailableError(
            f"torch {built.torch} for ROCm {built.rocm} has another C++ string ABI than the package index's "
            "build of it, so its extensions cannot be emulated.",
            fix="Build with another --rocm or --torch.",
        )
    return replace(published, rocm=built.rocm, cxx11_abi=built.cxx11_abi)


def prepare_host(
    pair: Pair, python: str, libraries: Sequence[Path], store: Store, progress: Progress
) -> Host:
    """`python` is a version, and `libraries` are the engine's."""
    torch = cpu_torch(pair, python, store, progress)
    runtime = ensure_runtime(pair.rocm, store, progress)
    stand_ins = _stand_ins(pair, torch / "torch", runtime.rocm_root, store, progress)
    linkages = [read_linkage(path) for path in libraries]

    def fill(folder: Path) -> None:
        present = [*libraries_in(torch / "torch/lib"), *map(read_linkage, (stand_ins, runtime.library))]
        write_stubs(linkages, present, folder, runtime.rocm_root / "llvm/bin/clang++")

    stubs = store.ensure(
        AREA, entry_name("stubs", (), stand_ins.parent.name, *_needs(linkages)), fill, progress
    )
    return Host(pair, torch, runtime, (stand_ins, *sorted(stubs.iterdir())))


def preloading(
    rocm: str, arch: str, libraries: Sequence[Path], store: Store, progress: Progress
) -> dict[str, str]:
    """The variables with which an engine without torch finds the emulator and the stubs before any ROCm."""
    runtime = ensure_runtime(rocm, store, progress)
    linkages = [read_linkage(path) for path in libraries]

    def fill(folder: Path) -> None:
        write_stubs(linkages, [read_linkage(runtime.library)], folder, runtime.rocm_root / "llvm/bin/clang++")

    stubs = store.ensure(
        AREA, entry_name("stubs", (), runtime.folder.name, *_needs(linkages)), fill, progress
    )
    return {
        **runtime.environment(arch),
        # By name and folder, because the loader splits the first list at any space in a path.
        "LD_PRELOAD": " ".join(path.name for path in (runtime.library, *sorted(stubs.iterdir()))),
        "LD_LIBRARY_PATH": f"{runtime.folder}:{stubs}",
    }


def _needs(linkages: Sequence[Linkage]) -> list[str]:
    return sorted(
        {name for each in linkages for name in (*each.needed, *(symbol.name for symbol in each.imports))}
    )


def _stand_ins(pair: Pair, torch: Path, rocm: Path, store: Store, progress: Progress) -> Path:
    name = "libtorch_hip.so"

    def fill(folder: Path) -> None:
        progress.note(f"Compiling the emulator's stand-ins for torch {pair.torch}")
        standard = re.search(
            r"CXX_STANDARD (\d+)", (torch / "share/cmake/Torch/TorchConfig.cmake").read_text()
        )
        flags = (f"-std=c++{standard[1] if standard else 17}", "-O2", "-w", "-fclang-abi-compat=17")
        macros = (f"-D_GLIBCXX_USE_CXX11_ABI={int(pair.cxx11_abi)}", "-D__HIP_PLATFORM_AMD__")
        places = (f"-I{torch}/include", f"-I{rocm}/include", f"-L{torch}/lib")
        arguments = (*flags, *macros, *places, *map(str, _SOURCES), "-lc10", "-ltorch_cpu")
        link(rocm / "llvm/bin/clang++", folder / name, arguments)

    entry = entry_name(f"stand-ins-{pair.torch}", (), rocm.name, *map(sha256_of, _SOURCES))
    return store.ensure(AREA, entry, fill, progress) / name
