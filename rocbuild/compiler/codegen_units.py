"""Sharing an optimised module's kernels out among parts, where its bitcode shows that this changes none.

Code generation treats a kernel that calls nothing by itself. What it decides for a whole module concerns
functions: the registers of a call through a pointer, and where a function finds its shared memory. So all
kernels that call stay together. The content alone decides the parts, which keeps the bytes reproducible.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rocbuild.binary.names import dtype_of

BYTES_PER_PART = 128 << 10
"""Of bitcode before optimisation. Each part reads the whole module, so smaller ones would not pay."""
MAX_PARTS = 8

_SYMBOL = rb"@([\w.$-]+)"
_FUNCTION = re.compile(rb"(?m)^define ([^@\n]*)" + _SYMBOL + rb"\(.*(?:\{\}|\{\n((?s:.*?))\n\})$")
_VARIABLE = re.compile(rb"(?m)^" + _SYMBOL + rb" = ([^\n]{0,200}?)\b(global|constant) (.*)")
_CALL_THROUGH_POINTER = re.compile(rb"(?m)\bcall [^@\n\"]*%[\w.]+\(")
_LOCAL = (b"internal", b"private")
_SHARED_MEMORY = b"addrspace(3)"
# Anything else, such as an alias, assembly or a table of printf formats, belongs to the module as a whole.
_UNKNOWN_LINE = re.compile(
    rb"(?m)^(?!$|[ ;}%$@]|[\w.-]+:|!\d|(?:source_filename|target|declare|define|attributes) "
    rb"|!(?:llvm\.(?:module\.flags|ident|errno\.tbaa)|opencl\.ocl\.version) )"
)


@dataclass(frozen=True)
class Module:
    leaves: list[str]
    """The kernels that call nothing."""
    rest: list[str]
    """The other kernels and exported functions."""
    variables: list[str]
    """The exported ones. Every part defines them, and the linker takes the first."""

    @staticmethod
    def parse(assembly: bytes) -> "Module | None":
        """From LLVM's text form, which needs bodies only if `has_functions`. None if it cannot be divided."""
        definitions, variables = _FUNCTION.findall(assembly), _VARIABLE.findall(assembly)
        if len(definitions) + len(variables) != len(re.findall(rb"(?m)^(?:define |@)", assembly)):
            return None
        code = {name for _, name, _ in definitions}
        if _UNKNOWN_LINE.search(assembly) or not all(_can_be_copied(each, code) for each in variables):
            return None
        shared = {name for name, attributes, *_ in variables if _SHARED_MEMORY in attributes}
        leaves: list[str] = []
        rest: list[str] = []
        for attributes, name, body in definitions:
            used, is_kernel = set(re.findall(_SYMBOL, body)), b"amdgpu_kernel" in attributes
            if not is_kernel and used & shared:
                return None  # its place depends on every kernel that uses it
            if attributes.startswith(_LOCAL):
                continue
            is_leaf = is_kernel and not used & code and not _CALL_THROUGH_POINTER.search(body)
            (leaves if is_leaf else rest).append(name.decode())
        exported = [name.decode() for name, attributes, *_ in variables if not attributes.startswith(_LOCAL)]
        return Module(leaves, rest, exported)

    def parts(self, size: int) -> Iterator[list[str]]:
        """Of the leaves. None mixes dtypes, so a build without one shares the others with a full build."""
        by_dtype = defaultdict(list)
        for kernel in self.leaves:
            by_dtype[dtype_of(kernel)].append(kernel)
        for kernels in by_dtype.values():
            share = round(part_count(size) * len(kernels) / (len(self.leaves) + len(self.rest)))
            count = min(max(share, 1), len(kernels))
            # Neighbours are of like cost.
            yield from (kernels[start::count] for start in range(count))


def has_functions(assembly: bytes) -> bool:
    return bool(re.search(rb"(?m)^define (?![^@\n]*amdgpu_kernel)", assembly))


def part_count(size: int) -> int:
    return min(size // BYTES_PER_PART, MAX_PARTS)


def _can_be_copied(variable: Sequence[bytes], code: set[bytes]) -> bool:
    name, attributes, kind, value = variable
    if code.intersection(re.findall(_SYMBOL, value)):
        return False
    if name.startswith(b"llvm."):
        return name in (b"llvm.compiler.used", b"llvm.used")
    if not attributes.startswith(_LOCAL) or _SHARED_MEMORY in attributes:
        return True
    return kind == b"constant" and b"unnamed_addr" in attributes
