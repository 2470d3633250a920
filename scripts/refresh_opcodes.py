"""Rewrite rocbuild/data/opcodes.toml from the disassembler of the newest managed LLVM.

Usage: python scripts/refresh_opcodes.py (about two minutes)

Each opcode of each layout in encodings.toml is offered with many operands, on each processor of its family.
"""

import ctypes
import random
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path

import tomli_w

from rocbuild.base.progress import SILENT
from rocbuild.binary.elf import Elf, Span
from rocbuild.binary.encodings import Encoding, family_of, layouts
from rocbuild.store import Store
from rocbuild.toolchain.rocm import ensure_rocm

TARGET = Path(__file__).parent.parent / "rocbuild/data/opcodes.toml"
ROCM = "7.2"
TRIPLE = "amdgcn-amd-amdhsa"
HEADER = """\
# From LLVM's assembler and disassembler. scripts/refresh_opcodes.py writes this file.
# `machines` has each processor's number in an ELF header. The other tables have, for each layout in
# encodings.toml, the opcodes that exist, by what they do, how many words they take, and how many registers
# they fill.

"""
EFFECTS = {
    "write": r"(global|flat|t?buffer|s|s_buffer)_(store|atomic)",
    "branch": r"s_cbranch_(scc|vcc|exec|cdbg)",
    "jump": r"s_branch",
    "call": r"s_(swap_?pc|call)_",
    "locate": r"s_get_?pc_",
    "leave": r"s_(set_?pc|add_pc)_",
    "trap": r"s_trap",
    "end": r"s_endpgm",
    "plain": r"(?!s_code_end|v_illegal)",
}
RANDOM_OPERANDS = 150
# As the sources of a long vector instruction: s0 or nothing, and v0 in one to three of them.
VECTOR_SOURCES = tuple(sources << 32 for sources in (0, 0x100, 0x20100, 0x4020100))


class Disassembler:
    def __init__(self, llvm: ctypes.CDLL, processor: str) -> None:
        self._llvm = llvm
        llvm.LLVMCreateDisasmCPU.restype = ctypes.c_void_p
        made = llvm.LLVMCreateDisasmCPU(TRIPLE.encode(), processor.encode(), None, 0, None, None)
        self._context = ctypes.c_void_p(made)
        self._text = ctypes.create_string_buffer(512)

    def read(self, bits: int) -> tuple[str, int] | None:
        """The effect of the instruction, and its length in words."""
        text, words = self._disassemble(bits)
        effects = (effect for effect, pattern in EFFECTS.items() if words and re.match(pattern, text))
        return next(((effect, words) for effect in effects), None)

    def registers_filled(self, layout: Encoding, bits: int) -> int:
        """Zero if the destination's field names none: it may be unused, or hold half of a register."""
        if not layout.destinations:
            return 0
        files, first = ("s", 64) if layout.is_scalar else ("va", 200)
        field = layout.destinations[0]
        text, words = self._disassemble(bits & ~field.mask | first << field.shift)
        named = re.search(rf" [{files}](?:{first}|\[{first}:(\d+)\])(?:,| |$)", text) if words else None
        return int(named[1] or first) - first + 1 if named else 0

    def _disassemble(self, bits: int) -> tuple[str, int]:
        sizes = ctypes.c_uint64(32), ctypes.c_uint64(0), self._text, ctypes.c_size_t(len(self._text))
        size = self._llvm.LLVMDisasmInstruction(self._context, bits.to_bytes(32, "little"), *sizes)
        return self._text.value.decode().strip(), size // 4


def operands(layout: Encoding) -> list[int]:
    """None set, each run of set bits that may stand for "off", and a seeded sample."""
    bits, choose = 32 * layout.words, random.Random(0).getrandbits
    runs = [run << shift for run in (1, 0x7C, 0x7D, 0x7F) for shift in range(bits)]
    mixed = [choose(bits) & choose(bits) & choose(bits) for _ in range(RANDOM_OPERANDS)]
    paired = [run | 0x7F << 48 for run in runs[:32]] + [run | 0x7C for run in runs[:bits]]
    vectors = [run | 0x04020100 << 32 for run in (0, 7 << 59 | 1 << 14, *runs[:32])]
    free = (1 << bits) - 1 & ~layout.mask & ~layout.opcode.mask
    candidates = dict.fromkeys(each & free for each in (0, *runs, *paired, *vectors, *mixed))
    return [
        each
        for each in candidates
        if not any(each & field.mask == value << field.shift for field, value, _ in layout.additions)
    ]


def opcodes(layout: Encoding, others: list[Encoding], disassemblers: list[Disassembler]) -> dict[str, str]:
    found = defaultdict(list)
    tries = VECTOR_SOURCES if layout.any_opcode else operands(layout)
    for opcode in range(1 << layout.opcode.width):
        bits = layout.fixed | opcode << layout.opcode.shift
        if any(bits & other.mask == other.fixed and other.mask > layout.mask for other in others):
            continue
        readings = (
            (bits | more, answer)
            for more in tries
            for each in disassemblers
            if (answer := each.read(bits | more))
        )
        known = dict(readings if layout.any_opcode else islice(readings, 1))
        # Processors of one family may give an opcode different meanings. The least holds for all.
        counts = (
            each.registers_filled(layout, one) for one in known for each in disassemblers if each.read(one)
        )
        filled = min(counts, default=0)
        if layout.any_opcode:
            found[f"plain {layout.words} {filled}"].append(opcode)
        elif known:
            ((effect, words),) = known.values()
            found[f"{effect} {words} {filled}"].append(opcode)
    return {key: " ".join(ranges(numbers)) for key, numbers in sorted(found.items())}


def ranges(numbers: list[int]) -> Iterator[str]:
    for _, group in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in group)
        yield f"{first}-{rest[-1]}" if rest else str(first)


def machines(assembler: Path) -> dict[str, int]:
    def run(*arguments: str) -> subprocess.CompletedProcess[bytes]:
        command = [assembler, f"-triple={TRIPLE}", "--amdhsa-code-object-version=6", *arguments]
        return subprocess.run(command, input=b"", capture_output=True, check=True)

    names = filter(family_of, re.findall(r"(?m)^ +(gfx\S+) +- Select", run("-mcpu=help").stderr.decode()))
    return {name: Elf(Span.of(run(f"-mcpu={name}", "-filetype=obj").stdout)).flags & 0xFF for name in names}


def main() -> None:
    root = ensure_rocm(ROCM, Store.default(), SILENT) / "llvm"
    llvm = ctypes.CDLL(str(next(root.glob("lib/libLLVM.so.*"))))
    for part in ("TargetInfo", "TargetMC", "Disassembler"):
        getattr(llvm, f"LLVMInitializeAMDGPU{part}")()
    numbers = machines(root / "bin/llvm-mc")
    families = defaultdict(list)
    for processor in numbers:
        families[family_of(processor)].append(Disassembler(llvm, processor))
    table: dict[str, object] = {"machines": numbers}
    for family, disassemblers in families.items():
        known = layouts(family)
        table[family] = {
            name: opcodes(layout, [*known.values()], disassemblers)
            for name, layout in known.items()
            if layout.opcode.width
        }
    TARGET.write_text(HEADER + tomli_w.dumps(table), encoding="utf-8")


if __name__ == "__main__":
    main()
