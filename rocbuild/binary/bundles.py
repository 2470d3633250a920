"""GPU code: clang's offload bundles, plain or compressed, and the code objects inside them."""

import io
import re
import sys
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import zstandard

from rocbuild.base.arch import Arch
from rocbuild.binary.elf import AMDGPU, SHARED_OBJECT, Elf, FormatError, SectionType, Span, open_library
from rocbuild.binary.encodings import family_of
from rocbuild.binary.instructions import machine_number
from rocbuild.binary.kernels import Flaw, find_flaws

PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED = b"CCOB"
SPIRV = "amdgcnspirv"
MAX_ENTRIES = 256
MAX_EXPANDED_BYTES = 1 << 30
MAX_RATIO = 1000
_HSA_ABI = 64
_CODE_OBJECT_VERSIONS = range(3, 7)
_CHUNK = 1 << 16
_TARGET = re.compile(r"gfx[0-9a-z-]+(:\w+[+-])*$|amdgcnspirv$")
_NAMED_TARGET = re.compile(rb"amdhsa--?(gfx[0-9a-z-]+(?::\w+[+-])*|amdgcnspirv)")
# The header's sizes and hash by version: 2 added the total size, 3 widened both sizes.
_COMPRESSED_HEADERS = {1: ("<I", 20), 2: ("<4xI", 24), 3: ("<8xQ", 32)}
_FEATURE_SHIFTS = {"sramecc": 10, "xnack": 8}


@dataclass(frozen=True)
class CodeObject:
    """The code of one source file for one target."""

    target: str
    """A clang target id such as `gfx906:xnack-`, a generic target, or `amdgcnspirv`."""
    kernels: frozenset[str] = field(default=frozenset(), repr=False)
    """Mangled names. SPIR-V is not looked into."""
    flaws: Mapping[str, Flaw] = field(default_factory=dict, repr=False, hash=False)
    """What is wrong with each kernel that cannot do its work."""
    decoded: bool = True
    """False for SPIR-V and for an instruction set that is not known here, whose flaws cannot be seen."""

    @property
    def stubs(self) -> frozenset[str]:
        return frozenset(kernel for kernel, flaw in self.flaws.items() if flaw != "checks")


Bundle = tuple[CodeObject, ...]
Entry = tuple[str, Span]
"""A code object's id in its bundle, and its bytes."""


def read_bundles(section: Span) -> Iterator[Bundle]:
    """The bundles of a `.hip_fatbin` section: one for each source file."""
    for entries in split_bundles(section):
        yield tuple(read_code_object(*entry) for entry in entries)
        del entries  # before the next one is expanded


def split_bundles(section: Span) -> Iterator[list[Entry]]:
    rest = _skip_padding(section)
    while rest.size:
        if rest.starts_with(COMPRESSED):
            expanded, length = _expand(rest)
            yield _device_entries(Span.of(expanded))[0]
            del expanded
        else:
            entries, length = _device_entries(rest)
            yield entries
        section.release()
        rest = _skip_padding(rest.part(length))


def library_targets(library: Path) -> tuple[str, ...]:
    """The targets of the GPU code that a library holds. Empty if it cannot be read."""
    try:
        with open_library(library) as elf:
            section = elf.by_name.get(".hip_fatbin")
            return tuple(sorted(set(_bundled_targets(elf.contents(section))))) if section else ()
    except FormatError:
        return ()


def _bundled_targets(section: Span) -> Iterator[str]:
    """The targets that each bundle names. Only its first bytes are expanded, so its size is no bar."""
    rest = _skip_padding(section)
    while rest.size:
        head, length = _head(rest)
        yield from (target.decode() for target in _NAMED_TARGET.findall(head))
        rest = _skip_padding(rest.part(length))


def _head(data: Span) -> tuple[bytes, int]:
    """The part of a bundle that holds its entries' ids, and its length in the file."""
    if not data.starts_with(COMPRESSED):
        entries, length = _device_entries(data)
        return " ".join(entry_id for entry_id, _ in entries).encode(), length
    version, method = data.unpack("<HH", len(COMPRESSED))
    if version not in _COMPRESSED_HEADERS or method != 1:
        expanded, length = _expand(data)
        return expanded[:_CHUNK], length
    header = _COMPRESSED_HEADERS[version][1]
    length = _zstd_frame_length(data.part(header))
    decompressor = zstandard.ZstdDecompressor(max_window_size=MAX_EXPANDED_BYTES)
    try:
        head = decompressor.stream_reader(data.part(header, min(length, 4 * _CHUNK)).read()).read(_CHUNK)
    except zstandard.ZstdError as error:
        raise FormatError(f"its compressed GPU code is damaged ({error})") from error
    return head, header + length


def read_code_object(entry_id: str, data: Span) -> CodeObject:
    named = _TARGET.search(entry_id)
    if named is None:
        raise FormatError(f"its GPU code is for an unknown target, {entry_id[:80]!r}")
    if named[0] == SPIRV:
        return CodeObject(SPIRV, decoded=False)
    elf = Elf(data)
    if elf.machine != AMDGPU or elf.type != SHARED_OBJECT or data.unpack("B", 7) != (_HSA_ABI,):
        raise FormatError(f"its code for {named[0]} is not linked AMD GPU code")
    if (version := elf.abi_version + 2) not in _CODE_OBJECT_VERSIONS:
        raise FormatError(f"its code for {named[0]} is of the unknown code object version {version}")
    processor = Arch(named[0]).processor
    if machine_number(processor) not in (None, elf.flags & 0xFF):
        raise FormatError(f"the code that it labels {processor} was compiled for another GPU")
    # Interned, because every arch repeats the same long names.
    kernels = frozenset(
        sys.intern(symbol.name.removesuffix(".kd"))
        for symbol in elf.dynamic_symbols or elf.symbols(SectionType.SYMTAB)
        if symbol.defined and symbol.name.endswith(".kd")
    )
    family = family_of(processor)
    flaws = dict(find_flaws(elf, processor, family)) if family else {}
    return CodeObject(_with_features(named[0], elf), kernels, flaws, decoded=family is not None)


def expand_zstd(frame: Span, size: int) -> bytes:
    check_expansion(size, frame.size)
    try:
        with zstandard.ZstdDecompressor(max_window_size=MAX_EXPANDED_BYTES).stream_reader(
            io.BytesIO(frame.read())
        ) as reader:
            return _of_size(reader.read(size + 1), size)
    except zstandard.ZstdError as error:
        raise FormatError(f"its compressed GPU code is damaged ({error})") from error


def check_expansion(size: int, compressed_size: int) -> None:
    if size > MAX_EXPANDED_BYTES or size > max(compressed_size * MAX_RATIO, 1 << 20):
        raise FormatError(
            f"its compressed GPU code would expand to {size >> 20:,} MB, past the limit of "
            f"{MAX_EXPANDED_BYTES >> 20:,} MB or {MAX_RATIO:,} times its size"
        )


def _device_entries(data: Span) -> tuple[list[Entry], int]:
    """Those of a plain bundle, and its length."""
    if not data.starts_with(PLAIN):
        raise FormatError("its GPU code is not a clang offload bundle")
    (entries,) = data.unpack("<Q", len(PLAIN))
    if entries > MAX_ENTRIES:
        raise FormatError(f"a bundle claims {entries:,} entries, past the limit of {MAX_ENTRIES}")
    position = end = len(PLAIN) + 8
    found = []
    for _ in range(entries):
        offset, size, id_length = data.unpack("<QQQ", position)
        entry_id = data.part(position + 24, id_length).part(0, min(id_length, 1024)).read()
        position += 24 + id_length
        contents = data.part(offset, size)
        end = max(end, position, offset + size)
        if size and not entry_id.startswith(b"host-"):
            found.append((entry_id.decode(errors="replace"), contents))
    return found, end


def _expand(data: Span) -> tuple[bytes, int]:
    """A compressed bundle's contents, and its length in the file."""
    version, method = data.unpack("<HH", len(COMPRESSED))
    if version not in _COMPRESSED_HEADERS or method > 1:
        raise FormatError(f"a compressed bundle has the unknown version {version} or method {method}")
    layout, header = _COMPRESSED_HEADERS[version]
    (size,) = data.unpack(layout, 8)
    stream = data.part(header)
    if version > 1:
        stream = stream.part(0, data.unpack("<I" if version == 2 else "<Q", 8)[0] - header)
    if method == 0:
        expanded, length = _expand_zlib(stream, size)
    else:
        length = _zstd_frame_length(stream)
        expanded = expand_zstd(stream.part(0, length), size)
    return expanded, header + length


def _expand_zlib(stream: Span, size: int) -> tuple[bytes, int]:
    check_expansion(size, stream.size)
    inflater, expanded, position = zlib.decompressobj(), io.BytesIO(), 0
    try:
        while not inflater.eof and expanded.tell() <= size:
            chunk = stream.part(position, max(1, min(_CHUNK, stream.size - position))).read()
            position += len(chunk)
            expanded.write(inflater.decompress(chunk, size + 1 - expanded.tell()))
    except zlib.error as error:
        raise FormatError(f"its compressed GPU code is damaged ({error})") from error
    return _of_size(expanded.getvalue(), size), position - len(inflater.unused_data)


def _zstd_frame_length(stream: Span) -> int:
    """Version 1 stores no length, so walk the frame's block headers (RFC 8878)."""
    start = stream.part(0, min(18, stream.size)).read()
    try:
        position: int = zstandard.frame_header_size(start)
        checksum = 4 * zstandard.get_frame_parameters(start).has_checksum
    except zstandard.ZstdError as error:
        raise FormatError(f"its compressed GPU code is damaged ({error})") from error
    while True:
        block = int.from_bytes(stream.part(position, 3).read(), "little")
        if not block:
            raise FormatError("its compressed GPU code is damaged (an empty block)")
        repeats_one_byte = block >> 1 & 3 == 1
        position += 3 + (1 if repeats_one_byte else block >> 3)
        if block & 1:
            return position + checksum


def _of_size(expanded: bytes, size: int) -> bytes:
    if len(expanded) != size:
        raise FormatError("its compressed GPU code does not expand to the size that it claims")
    return expanded


def _skip_padding(data: Span) -> Span:
    while data.size:
        chunk = data.part(0, min(8192, data.size)).read()
        kept = len(chunk.lstrip(b"\0"))
        data = data.part(len(chunk) - kept)
        if kept:
            break
    return data


def _with_features(target: str, elf: Elf) -> str:
    """Add what the code object's own flags demand (code object version 4 and later)."""
    named = Arch(target)
    features = {feature[:-1]: feature[-1] for feature in named.features}
    for feature, shift in _FEATURE_SHIFTS.items():
        setting = elf.flags >> shift & 3
        if elf.abi_version >= 2 and setting >= 2:
            features[feature] = "+" if setting == 3 else "-"
    return Arch.of(named.processor, (name + sign for name, sign in features.items()))
