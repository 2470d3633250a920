"""Whether two builds of a library hold the same ops, kernels, device code and host code."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

from rocbuild.binary import read_library
from rocbuild.binary.bundles import PLAIN, split_bundles
from rocbuild.binary.elf import Elf, mapped

# The instructions; the kernel descriptors and constants; each kernel's arguments and registers.
SECTIONS = (".text", ".rodata", ".note")
LOADED = 2  # SHF_ALLOC
NOT_HOST_CODE = (".hip_fatbin", ".note.gnu.build-id")


def libraries(wheels: Iterable[str | Path]) -> dict[str, Path]:
    """Each library by its name in its wheel, unpacked beside that."""
    found = {}
    for path in map(Path, wheels):
        with zipfile.ZipFile(path) as wheel:
            names = (name for name in wheel.namelist() if name.endswith(".so"))
            found |= {name: Path(wheel.extract(name, path.parent)) for name in names}
    return found


def differences(one: Path, other: Path) -> list[str]:
    first, second = read_library(one), read_library(other)
    found = [
        f"its {name} differ"
        for name in ("ops", "host_kernels", "kernels", "archs")
        if getattr(first, name) != getattr(second, name)
    ]
    ours, theirs = host_code(one), host_code(other)
    found += [
        f"the host's {name} differs"
        for name in sorted({*ours, *theirs})
        if ours.get(name) != theirs.get(name)
    ]
    codes = [device_code(path) for path in (one, other)]
    if len(codes[0]) != len(codes[1]):
        return [*found, "its code objects differ in number"]
    for number, (left, right) in enumerate(zip(*codes, strict=True)):
        found += [f"{name} of code object {number} differs" for name in SECTIONS if left[name] != right[name]]
    return found


def device_code(binary: Path) -> list[dict[str, bytes]]:
    """The sections of each code object in a library, an object file or a bare bundle, in link order."""
    with mapped(binary) as data:
        if not data.starts_with(PLAIN):
            elf = Elf(data)
            if ".hip_fatbin" not in elf.by_name:
                return []
            data = elf.contents(elf.by_name[".hip_fatbin"])
        return [_sections(Elf(code)) for entries in split_bundles(data) for _, code in entries]


def host_code(binary: Path) -> dict[str, bytes]:
    """Each section that the host loads. An object file has one for every inline function and vtable."""
    with mapped(binary) as data:
        elf = Elf(data)
        return {
            name: elf.contents(section).read()
            for name, section in elf.by_name.items()
            if section.flags & LOADED and name not in NOT_HOST_CODE
        }


def _sections(code: Elf) -> dict[str, bytes]:
    return {
        name: code.contents(code.by_name[name]).read() if name in code.by_name else b"" for name in SECTIONS
    }
