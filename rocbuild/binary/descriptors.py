"""What a kernel's descriptor grants it, as LLVM's AMDGPU guide lays that out under "Kernel Descriptor"."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from rocbuild.binary.elf import Elf, ElfSymbol
from rocbuild.binary.instructions import UNLIMITED, Registers

Misfit = Literal["registers", "waves", "memory", "threads"]

_BYTES = 64
_MAX_THREADS = 1024
_LDS_BYTES, _MORE_LDS_BYTES = 64 << 10, {"gfx950": 160 << 10, "gfx125": 320 << 10, "gfx12-5": 320 << 10}
_ONE_REGISTER_FILE = re.compile(r"gfx90a|gfx9[45]\d|gfx9-4-generic")
_VERSION_5 = 3
_ASSUMED_STACK_BYTES = 16384


@dataclass(frozen=True)
class Descriptor:
    entry: int
    lds_bytes: int
    scratch_bytes: int
    wave_size: int
    registers: Registers
    """With accumulators beside the vector registers, `vectors` is the larger of the two counts."""
    all_vectors: int
    has_open_stack: bool
    """Whether its stack's size is unknown, as with recursion or a call through a pointer."""

    @staticmethod
    def read(elf: Elf, symbol: ElfSymbol, processor: str, family: str) -> "Descriptor":
        fields = elf.at_address(symbol.value, _BYTES).unpack("<II8xq20xII4xH")
        lds_bytes, scratch_bytes, entry, rsrc3, rsrc1, properties = fields
        wave_size = 32 if properties >> 10 & 1 else 64
        granules = (rsrc1 & 63) + 1
        if _ONE_REGISTER_FILE.fullmatch(processor):
            total, first_accumulator = 8 * granules, 4 * ((rsrc3 & 63) + 1)
            vectors = max(min(first_accumulator, total), total - first_accumulator)
        else:
            total = vectors = granules * (16 if family == "gfx12-5" else 8 if wave_size == 32 else 4)
        scalars = 8 * ((rsrc1 >> 6 & 15) + 1) if family == "gfx9" else UNLIMITED.scalars
        # Before version 5 there was no flag for it, and the compiler assumed a size.
        if elf.abi_version >= _VERSION_5:
            open_stack = bool(properties >> 11 & 1)
        else:
            open_stack = scratch_bytes >= _ASSUMED_STACK_BYTES
        return Descriptor(
            entry=symbol.value + entry,
            lds_bytes=lds_bytes,
            scratch_bytes=scratch_bytes,
            wave_size=wave_size,
            registers=Registers(vectors, scalars),
            all_vectors=total,
            has_open_stack=open_stack,
        )

    def misfit(self, metadata: Mapping[str, Any], processor: str, family: str) -> Misfit | None:
        """In what it disagrees with the card, or with the needs that the compiler stated in the metadata."""

        def stated(key: str, absent: int = 0) -> int:
            value = metadata.get(key, absent)
            return value if isinstance(value, int) else 1 << 32

        most_lds = next(
            (n for start, n in _MORE_LDS_BYTES.items() if processor.startswith(start)), _LDS_BYTES
        )
        if stated(".wavefront_size") != self.wave_size or (family == "gfx9" and self.wave_size != 64):
            return "waves"
        if stated(".vgpr_count") > self.all_vectors or stated(".sgpr_count") > self.registers.scalars:
            return "registers"
        if not stated(".group_segment_fixed_size") <= self.lds_bytes <= most_lds:
            return "memory"
        if stated(".private_segment_fixed_size") > self.scratch_bytes:
            return "memory"
        if not 0 < stated(".max_flat_workgroup_size", _MAX_THREADS) <= _MAX_THREADS:
            return "threads"
        return None
