"""A strict reader of 64-bit little-endian ELF files: no offset or length is trusted."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from rocbuild.errors import InputError

MAGIC = b"\x7fELF"
X86_64, AMDGPU = 62, 224
SHARED_OBJECT = 3
MAX_NAME_BYTES = 1 << 16
MAX_TABLE_ENTRIES = 4_000_000
MAX_NAMES_BYTES = 256 << 20


class FormatError(InputError):
    """A binary is damaged, of a kind that is not supported, or past a limit."""


class SectionType(IntEnum):
    SYMTAB = 2
    DYNAMIC = 6
    NOBITS = 8
    DYNSYM = 11
    VERDEF = 0x6FFFFFFD
    VERNEED = 0x6FFFFFFE
    VERSYM = 0x6FFFFFFF


class Tag(IntEnum):
    NULL = 0
    NEEDED = 1
    PLTRELSZ = 2
    RELA = 7
    RELASZ = 8
    INIT = 12
    SONAME = 14
    RPATH = 15
    JMPREL = 23
    INIT_ARRAY = 25
    INIT_ARRAYSZ = 27
    RUNPATH = 29
    RELRSZ = 35
    RELR = 36


@dataclass(frozen=True)
class Span:
    """A window on a file or buffer that copies nothing until it is read."""

    source: bytes | mmap.mmap
    start: int
    size: int

    @classmethod
    def of(cls, source: bytes | mmap.mmap) -> "Span":
        return cls(source, 0, len(source))

    def part(self, offset: int, size: int | None = None) -> "Span":
        size = self.size - offset if size is None else size
        if offset < 0 or size < 0 or offset + size > self.size:
            raise FormatError("it is truncated, or an offset or length in it is false")
        return Span(self.source, self.start + offset, size)

    def read(self) -> bytes:
        return self.source[self.start : self.start + self.size]

    def starts_with(self, prefix: bytes) -> bool:
        return self.size >= len(prefix) and self.part(0, len(prefix)).read() == prefix

    def find(self, needle: bytes, offset: int) -> int | None:
        found = self.source.find(needle, self.start + offset, self.start + self.size)
        return found - self.start if found >= 0 else None

    def unpack(self, layout: str, offset: int = 0) -> tuple[Any, ...]:
        return struct.unpack(layout, self.part(offset, struct.calcsize(layout)).read())

    def table(self, layout: str) -> Iterator[tuple[Any, ...]]:
        entries, rest = divmod(self.size, struct.calcsize(layout))
        if rest:
            raise FormatError("a table's length is not a whole number of entries")
        if entries > MAX_TABLE_ENTRIES:
            raise FormatError(f"a table is past the limit of {MAX_TABLE_ENTRIES:,} entries")
        return struct.iter_unpack(layout, self.read())

    def release(self) -> None:
        """Give the file's pages back, so that memory does not grow with the size of the library."""
        if isinstance(self.source, mmap.mmap):
            self.source.madvise(mmap.MADV_DONTNEED)


class Section(NamedTuple):
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int


class ElfSymbol(NamedTuple):
    name: str
    value: int = 0
    size: int = 0
    defined: bool = False
    weak: bool = False
    is_data: bool = False
    version: str = ""
    """For an import, the symbol version that it asks for."""
    provider: str = ""
    """For a versioned import, the soname that it is expected from."""


class Elf:
    def __init__(self, data: Span) -> None:
        if not data.starts_with(MAGIC):
            raise FormatError("it is not an ELF file")
        if data.unpack("BB", 4) != (2, 1):
            raise FormatError("it is not a 64-bit little-endian ELF file")
        self.data = data
        self.abi_version: int = data.unpack("B", 8)[0]
        header: tuple[int, ...] = data.unpack("<HH12xQQI4xH2xHH", 16)
        self.type, self.machine, segments_at, sections_at, self.flags, segments, sections, names = header
        self.segments = [Segment(*row) for row in data.part(segments_at, segments * 56).table("<IIQQ8xQQ8x")]
        self.sections = [Section(*row) for row in data.part(sections_at, sections * 64).table("<IIQQQQII16x")]
        if not sections:
            raise FormatError("it has no section headers")
        self._names_index = names
        self._name_bytes_left = MAX_NAMES_BYTES

    @cached_property
    def loadable(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == 1]

    @cached_property
    def by_name(self) -> dict[str, Section]:
        names = self._contents_of(self._names_index)
        return {self.string(names, section.name_offset): section for section in self.sections}

    @cached_property
    def dynamic(self) -> list[tuple[int, int]]:
        section = self.of_type(SectionType.DYNAMIC)
        if section is None:
            return []
        return list(takewhile(lambda entry: entry[0] != Tag.NULL, self.contents(section).table("<qQ")))

    def tag(self, wanted: Tag) -> int:
        return next((value for tag, value in self.dynamic if tag == wanted), 0)

    def tag_strings(self, wanted: Tag) -> tuple[str, ...]:
        section = self.of_type(SectionType.DYNAMIC)
        if section is None:
            return ()
        return tuple(self.string(self.strings(section), at) for tag, at in self.dynamic if tag == wanted)

    def of_type(self, wanted: SectionType) -> Section | None:
        return next((section for section in self.sections if section.type == wanted), None)

    def contents(self, section: Section) -> Span:
        empty = section.type == SectionType.NOBITS
        return self.data.part(0, 0) if empty else self.data.part(section.offset, section.size)

    def strings(self, section: Section) -> Span:
        return self._contents_of(section.link)

    def string(self, table: Span, offset: int) -> str:
        start = table.start + offset
        end = table.source.find(b"\0", start, min(start + MAX_NAME_BYTES, table.start + table.size))
        if offset >= table.size or end < 0:
            raise FormatError("a name in it lies outside its table, or has no end")
        # Names may overlap, so a small file could otherwise spell out gigabytes of them.
        self._name_bytes_left -= end - start
        if self._name_bytes_left < 0:
            raise FormatError(f"its names are past the limit of {MAX_NAMES_BYTES >> 20} MB")
        return table.source[start:end].decode(errors="replace")

    def at_address(self, address: int, size: int) -> Span:
        for segment in self.loadable:
            if segment.address <= address < segment.address + segment.file_size:
                return self.data.part(segment.offset, segment.file_size).part(address - segment.address, size)
        if size:
            raise FormatError(f"the address {address:#x} lies outside its segments")
        return self.data.part(0, 0)

    def symbols(self, table: SectionType) -> list[ElfSymbol]:
        section = self.of_type(table)
        if section is None:
            return []
        names = self.strings(section)
        return [
            ElfSymbol(self.string(names, name), value, size, index != 0, info >> 4 == 2, info & 15 == 1)
            for name, info, index, value, size in self.contents(section).table("<IBxHQQ")
        ]

    @cached_property
    def dynamic_symbols(self) -> list[ElfSymbol]:
        return self.symbols(SectionType.DYNSYM)

    def _contents_of(self, index: int) -> Span:
        if index >= len(self.sections):
            raise FormatError("it refers to a section that it does not have")
        return self.contents(self.sections[index])


@contextmanager
def mapped(path: Path) -> Iterator[Span]:
    """The file's bytes, paged in as they are read."""
    if not path.is_file():
        raise FormatError("it is not a regular file" if path.exists() else "it does not exist")
    try:
        with path.open("rb") as file:
            source = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise FormatError(str(error.strerror)) from error
    except ValueError as error:
        raise FormatError("it is empty") from error
    with source:
        yield Span.of(source)


@contextmanager
def open_library(path: Path, name: str = "") -> Iterator[Elf]:
    """An x86-64 shared library. Any `FormatError` raised while it is open comes out naming it."""
    try:
        with mapped(path) as data:
            elf = Elf(data)
            if elf.machine != X86_64:
                raise FormatError(f"it is for another processor (ELF machine {elf.machine}), not x86-64")
            if elf.type != SHARED_OBJECT or not elf.dynamic:
                raise FormatError("it is not a shared library")
            yield elf
    except FormatError as error:
        raise FormatError(f"Cannot read {name or path}: {error.message}.") from error
