"""Sharing a file's kernels out among parts. Its content alone decides, so the bytes are reproducible."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from rocbuild.binary.names import dtype_of

BYTES_PER_PART = 128 << 10
"""Of bitcode before optimisation. Each part reads the whole module, so smaller ones would not pay."""
MAX_PARTS = 12

_FUNCTION = re.compile(rb"(?m)^define ([^@\n]*)@([^(\n]+)\(")
_VARIABLE = re.compile(rb"(?m)^@(\S+) = ([^\n]{0,200}?)\b(global|constant|alias)\b")
_LOCAL = (b"internal", b"private")
_SHARED_MEMORY = b"addrspace(3)"


@dataclass(frozen=True)
class Module:
    kernels: list[str]
    others: list[str]
    """The other symbols that it exports. Every part defines them, and the linker takes the first."""
    divisible: bool

    @staticmethod
    def parse(assembly: bytes) -> "Module":
        """From LLVM's text form."""
        kernels: list[str] = []
        others: list[str] = []
        # Two tables of format strings would clash in the code object's metadata.
        divisible = b"\n!llvm.printf.fmts" not in assembly
        for attributes, name in _FUNCTION.findall(assembly):
            if not attributes.startswith(_LOCAL):
                (kernels if b"amdgpu_kernel" in attributes else others).append(name.decode())
        for name, attributes, kind in _VARIABLE.findall(assembly):
            if not attributes.startswith(_LOCAL):
                others.append(name.decode())
            elif kind == b"global" and _SHARED_MEMORY not in attributes:
                divisible = False  # each part would write to a copy of its own
        quoted = any(name.startswith('"') for name in (*kernels, *others))
        return Module(kernels, others, divisible and not quoted)

    def parts(self, size: int) -> Iterator[list[str]]:
        """No part mixes dtypes, so a build that leaves one out shares the other parts with a full build."""
        by_dtype = defaultdict(list)
        for kernel in self.kernels:
            by_dtype[dtype_of(kernel)].append(kernel)
        for kernels in by_dtype.values():
            share = round(part_count(size) * len(kernels) / len(self.kernels))
            count = min(max(share, 1), len(kernels))
            # Neighbours are of like cost.
            yield from (kernels[start::count] for start in range(count))


def part_count(size: int) -> int:
    return min(size // BYTES_PER_PART, MAX_PARTS)
