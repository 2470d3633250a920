"""Wheels made from Debian's packages, for the parts of a stack that no package index has."""

import base64
import hashlib
import re
import zipfile
from collections.abc import Iterable, Mapping
from functools import partial
from importlib import resources
from pathlib import Path, PurePosixPath

from rocbuild.base.errors import UnavailableError
from rocbuild.base.progress import SILENT, Progress
from rocbuild.base.versions import series
from rocbuild.binary.elf import Elf, Span, Tag
from rocbuild.catalog.pins import AREA, Package, entry_name
from rocbuild.catalog.stack import Amdsmi, RocblasKernels, Stack, table
from rocbuild.deploy.older_glibc import PLATFORM, for_older_glibc
from rocbuild.store import Store
from rocbuild.toolchain.packages import contents

_RECIPE = "1"
"""Raise this when the wheels' content changes, so that caches are filled again."""
_LICENCE = r"/share/doc/[^/]+/copyright$"
_BINDINGS = r"/dist-packages/amdsmi/\w+\.py$"
_LIBRARY = r"/lib[^/]+\.so[.\d]+$"
_KERNELS = "torch/lib/rocblas/library"
"""rocBLAS looks first in a subfolder that is named after the card, so nothing here is overwritten."""

Files = Mapping[str, bytes]


def make_data_wheels(stack: Stack, store: Store, progress: Progress = SILENT) -> tuple[Path, ...]:
    """The stack's data wheels, in the cache. The same pins always give the same bytes."""
    wheels: list[Path] = []
    for part in stack.parts:
        if part.source != "data-wheel":
            continue
        if part.name == "amdsmi":
            fill = partial(_amdsmi, table().amdsmi, store, progress)
            name = entry_name("amdsmi", table().amdsmi.packages, _RECIPE)
        else:
            kernels = table().rocblas[series(stack.rocm)]
            fill = partial(_rocblas, kernels, store, progress)
            name = entry_name(f"rocblas-{kernels.version}", [kernels.package], _RECIPE, *kernels.archs)
        wheels += store.ensure(AREA, name, fill, progress).glob(f"{_stem(part.requirement)}-*.whl")
    return tuple(wheels)


def _rocblas(kernels: RocblasKernels, store: Store, progress: Progress, folder: Path) -> None:
    """A wheel for each arch, since reading the package is the slow part."""
    # Each card's index also refers to the `fallback.dat` files, whose names have no arch.
    shared = r"/library/[^/]*fallback\.dat$"
    with progress.stage(f"Taking kernels from Debian's rocBLAS {kernels.version}"):
        wanted = "|".join([_LICENCE, shared, *map(_kernels_of, kernels.archs)])
        found = contents(kernels.package, wanted, store, progress)
        for arch in kernels.archs:
            own = _by_name(found, f"{shared}|{_kernels_of(arch)}")
            if f"TensileLibrary_lazy_{arch}.dat" not in own:
                raise UnavailableError(f"{kernels.package.name} has no rocBLAS kernels for {arch}.")
            files = {f"{_KERNELS}/{arch}/{name}": data for name, data in own.items()}
            requirement = f"rocblas-kernels-{arch}=={kernels.version}+debian"
            _write_wheel(folder, requirement, "any", files, _licences(found), [kernels.package])


def _kernels_of(arch: str) -> str:
    return rf"/library/[^/]*{arch}(?![0-9a-f])[^/]*$"


def _amdsmi(amdsmi: Amdsmi, store: Store, progress: Progress, folder: Path) -> None:
    found: dict[str, bytes] = {}
    for package in amdsmi.packages:
        found |= contents(package, f"{_LICENCE}|{_BINDINGS}|{_LIBRARY}", store, progress)
    files = _by_name(found, _BINDINGS)
    files["__init__.py"] = b"from . import _libraries\n" + files["__init__.py"]
    files["_libraries.py"] = resources.files(__package__).joinpath("amdsmi_libraries.py.in").read_bytes()
    for library in _by_name(found, _LIBRARY).values():
        (soname,) = Elf(Span.of(library)).tag_strings(Tag.SONAME)
        # The bindings prefer a library of this name beside them to the system's.
        name = "libamd_smi_python.so" if soname.startswith("libamd_smi.") else soname
        files[name] = for_older_glibc(library)
    packaged = {f"amdsmi/{name}": data for name, data in files.items()}
    requirement = f"amdsmi=={amdsmi.version}+debian"
    _write_wheel(folder, requirement, PLATFORM, packaged, _licences(found), amdsmi.packages)


def _by_name(found: Files, pattern: str) -> dict[str, bytes]:
    return {PurePosixPath(path).name: data for path, data in found.items() if re.search(pattern, path)}


def _licences(found: Files) -> Files:
    return {"/".join(path.split("/")[-2:]): data for path, data in found.items() if re.search(_LICENCE, path)}


def _stem(requirement: str) -> str:
    return requirement.replace("-", "_").replace("==", "-")


def _write_wheel(
    folder: Path, requirement: str, platform: str, files: Files, licences: Files, origin: Iterable[Package]
) -> None:
    name, version = requirement.split("==")
    info, tag = f"{_stem(requirement)}.dist-info", f"py3-none-{platform}"
    metadata = [
        *("Metadata-Version: 2.4", f"Name: {name}", f"Version: {version}"),
        f"Summary: Repacked by rocbuild from Debian's {', '.join(package.name for package in origin)}",
        *(f"License-File: {path}" for path in sorted(licences)),
    ]
    wheel = ["Wheel-Version: 1.0", "Generator: rocbuild", "Root-Is-Purelib: false", f"Tag: {tag}"]
    members = {
        **dict(sorted(files.items())),
        **{f"{info}/licenses/{path}": data for path, data in sorted(licences.items())},
        f"{info}/METADATA": _lines(metadata),
        f"{info}/WHEEL": _lines(wheel),
    }
    record = [f"{path},sha256={_digest(data)},{len(data)}" for path, data in members.items()]
    members[f"{info}/RECORD"] = _lines([*record, f"{info}/RECORD,,"])
    with zipfile.ZipFile(folder / f"{_stem(requirement)}-{tag}.whl", "w") as archive:
        for path, data in members.items():
            entry = zipfile.ZipInfo(path)  # dated 1980, whenever it is made
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
