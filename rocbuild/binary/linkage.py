"""What a library asks of the dynamic loader, and what it offers to others."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rocbuild.binary.elf import Elf, ElfSymbol, FormatError, SectionType, Span, Tag, open_library

MAX_VERSIONS = 512


@dataclass(frozen=True)
class Linkage:
    soname: str
    needed: tuple[str, ...]
    rpaths: tuple[str, ...]
    """The folders of both RPATH and RUNPATH."""
    imports: tuple[ElfSymbol, ...] = field(repr=False)
    exports: frozenset[str] = field(repr=False)
    needed_versions: frozenset[tuple[str, str]]
    """Each symbol version that it needs, as (soname, version)."""
    defined_versions: frozenset[str]


def read_linkage(path: Path) -> Linkage:
    with open_library(path) as elf:
        return linkage_of(elf)


def read_soname(path: Path) -> str:
    with open_library(path) as elf:
        return "".join(elf.tag_strings(Tag.SONAME)[:1])


def linkage_of(elf: Elf) -> Linkage:
    needs = dict(_needed_versions(elf))
    section = elf.of_type(SectionType.VERSYM)
    indexes = [index & 0x7FFF for (index,) in elf.contents(section).table("<H")] if section else []
    imports = []
    for number, symbol in enumerate(elf.dynamic_symbols):
        if symbol.name and not symbol.defined:
            provider, version = needs.get(indexes[number] if number < len(indexes) else 0, ("", ""))
            imports.append(symbol._replace(version=version, provider=provider))
    search_paths = elf.tag_strings(Tag.RPATH) + elf.tag_strings(Tag.RUNPATH)
    return Linkage(
        soname="".join(elf.tag_strings(Tag.SONAME)[:1]),
        needed=elf.tag_strings(Tag.NEEDED),
        rpaths=tuple(folder for path in search_paths if path for folder in path.split(":")),
        imports=tuple(imports),
        exports=frozenset(symbol.name for symbol in elf.dynamic_symbols if symbol.defined),
        needed_versions=frozenset(needs.values()),
        defined_versions=frozenset(_defined_versions(elf)),
    )


def _needed_versions(elf: Elf) -> Iterator[tuple[int, tuple[str, str]]]:
    if section := elf.of_type(SectionType.VERNEED):
        names = elf.strings(section)
        for entry in _chain(elf.contents(section), section.info, link_at=12):
            count, soname, first = entry.unpack("<2xHII")
            for version in _chain(entry.part(first), count, link_at=12):
                index, name = version.unpack("<6xHI")
                yield index, (elf.string(names, soname), elf.string(names, name))


def _defined_versions(elf: Elf) -> Iterator[str]:
    if section := elf.of_type(SectionType.VERDEF):
        for entry in _chain(elf.contents(section), section.info, link_at=16):
            (first,) = entry.unpack("<I", 12)
            yield elf.string(elf.strings(section), entry.unpack("<I", first)[0])


def _chain(data: Span, count: int, link_at: int) -> Iterator[Span]:
    """The records of a version table, each of which holds the distance to the next."""
    if count > MAX_VERSIONS:
        raise FormatError(f"it is past the limit of {MAX_VERSIONS} symbol versions")
    for _ in range(count):
        yield data
        (distance,) = data.unpack("<I", link_at)
        if not distance:
            return
        data = data.part(distance)
