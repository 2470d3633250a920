"""Whether two builds of a library hold the same ops, kernels, device code and host code."""

import re
import zipfile
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import takewhile
from pathlib import Path

from rocbuild.binary import read_library
from rocbuild.binary.bundles import PLAIN, split_bundles
from rocbuild.binary.elf import Elf, ElfSymbol, SectionType, Span, mapped
from rocbuild.binary.encodings import family_of
from rocbuild.binary.instructions import branch_targets, notable_instructions
from rocbuild.binary.kernels import described_kernels
from rocbuild.verify.artifact import is_library

# The instructions; the kernel descriptors and constants; each kernel's arguments and registers.
SECTIONS = (".text", ".rodata", ".note")
LOADED = 2  # SHF_ALLOC
NOT_HOST_CODE = (".hip_fatbin", ".note.gnu.build-id")
_ADDS_A_LITERAL = (0x8000FF00, 0x8200FF00)  # s_add_u32 and s_addc_u32
_ADDING_WORDS = 6
_MAX_CALL_DEPTH = 3
_NOP = 0xBF800000
_LOOP_ALIGNMENT = 64

Kernels = Mapping[tuple[str, str], set[tuple]]


def libraries(wheels: Iterable[str | Path]) -> dict[str, Path]:
    """Each library by its name in its wheel, unpacked beside that."""
    found = {}
    for path in map(Path, wheels):
        with zipfile.ZipFile(path) as wheel:
            names = (name for name in wheel.namelist() if is_library(name))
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
    return found + [f"{name} differs" for name in differing_kernels(kernel_code(one), kernel_code(other))]


def differing_kernels(ours: Kernels, theirs: Kernels) -> list[str]:
    return sorted({name for (arch, name), code in ours.items() if theirs.get((arch, name)) != code})


def kernel_code(binary: Path) -> Kernels:
    """For each arch and kernel, the forms that it has in the binary, wherever in a code object they lie."""
    found = defaultdict(set)
    for target, code in _code_objects(binary):
        elf = Elf(Span.of(code))
        defined = [each for each in elf.symbols(SectionType.SYMTAB) if each.defined]
        symbols = {each.name: each for each in defined}
        for kernel in described_kernels(elf):
            descriptor = elf.at_address(symbols[kernel[".symbol"]].value, 64).read()
            instructions = _instructions(elf, target, symbols[kernel[".name"]], defined)
            resources = descriptor[:16] + descriptor[24:]  # between them lies the distance to the code
            found[target, kernel[".name"]].add((instructions, resources, repr(kernel)))
    return found


def _instructions(
    elf: Elf, target: str, function: ElfSymbol, symbols: Collection[ElfSymbol], depth: int = 0
) -> tuple:
    """Its words, with each distance from the program counter replaced by what it leads to."""
    code = elf.at_address(function.value, function.size & ~3).read()
    raw = memoryview(code).cast("I")
    words: list[object] = list(raw)
    effects = notable_instructions(family_of(re.findall(r"gfx\w+", target)[0]), code)
    for after, effect in effects.items():
        if effect == "locate":
            following = range(after, min(after + _ADDING_WORDS, len(words)))
            for place in (each + 1 for each in following if raw[each] & 0xFF80FF00 in _ADDS_A_LITERAL):
                address = (function.value + 4 * after + raw[place]) & 0xFFFFFFFF
                callee = next((s for s in symbols if s.value == address and s.size and not s.is_data), None)
                is_new = callee and callee != function and depth < _MAX_CALL_DEPTH
                words[place] = (
                    _instructions(elf, target, callee, symbols, depth + 1)
                    if is_new
                    else _constant(elf, address, symbols)
                )
    targets = {after - 1: target for after, target in branch_targets(code, effects).items()}
    return _unpadded(words, function.value, targets)


def _unpadded(words: list, address: int, targets: Mapping[int, int]) -> tuple:
    """Without the no-ops that align loops. In a called function their number depends on where it lies."""
    padding = set()
    for branch, loop in targets.items():
        if loop <= branch and (address + 4 * loop) % _LOOP_ALIGNMENT == 0:
            padding.update(takewhile(lambda at: words[at] == _NOP, reversed(range(loop))))
    kept = [at for at in range(len(words)) if at not in padding]
    return tuple(
        (words[at] >> 16, bisect_left(kept, targets[at])) if at in targets else words[at] for at in kept
    )


def _constant(elf: Elf, address: int, symbols: Collection[ElfSymbol]) -> bytes:
    """The rest of the read-only table at an address; nothing for a variable or a message's text."""
    section = elf.by_name[".rodata"]
    for table in symbols if 0 <= address - section.address < section.size else ():
        # The end of one text is the start of whichever comes next.
        if table.value <= address < table.value + table.size and "__PRETTY_FUNCTION__" not in table.name:
            return elf.at_address(address, table.value + table.size - address).read()
    return b""


def device_code(binary: Path) -> list[dict[str, bytes]]:
    """The sections of each code object in a library, an object file or a bare bundle, in link order."""
    return [_sections(Elf(Span.of(code))) for _, code in _code_objects(binary)]


def _code_objects(binary: Path) -> list[tuple[str, bytes]]:
    with mapped(binary) as data:
        if not data.starts_with(PLAIN):
            elf = Elf(data)
            if ".hip_fatbin" not in elf.by_name:
                return []
            data = elf.contents(elf.by_name[".hip_fatbin"])
        return [(target, code.read()) for entries in split_bundles(data) for target, code in entries]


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
