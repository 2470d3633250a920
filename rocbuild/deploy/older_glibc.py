"""Letting a library from Debian's development suite load on Ubuntu 22.04, Debian 12 and RHEL 9.

Its source needs nothing newer. Only the compiler's choice of symbols does, and each has an older equivalent.
"""

import struct

from rocbuild.base.errors import UnavailableError
from rocbuild.binary.elf import Elf, SectionType, Span, Tag
from rocbuild.binary.linkage import linkage_of

PLATFORM = "manylinux_2_34_x86_64"

_NEWEST = {"GLIBC": (2, 34), "GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13)}
_C23 = "__isoc23_"
"""With this prefix, `strtol` and `scanf` also read binary literals."""
_REVISED = ("fmod", "fmodf", "cfgetispeed", "cfgetospeed", "cfsetispeed", "cfsetospeed")
"""Older systems have these under an older version."""
_WAIT = "_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE"
_EQUIVALENTS = {
    **{name: name for name in (*_REVISED, _WAIT)},
    "arc4random": "random",  # LLVM names temporary files with it
    "__cxa_call_terminate": "_ZSt9terminatev",
    # Never called. It only marks that libstdc++ sets up the standard streams, which the loading code must do.
    "_ZSt21ios_base_library_initv": "_ZSt9terminatev",
}
_SYMBOL_BYTES = 24
_UNVERSIONED = 1
_WEAK = 2 << 4


def for_older_glibc(library: bytes, *, never_runs: bool = False) -> bytes:
    """Every edit is in place, and none touches code. One that `never_runs` need only load."""
    elf, edited = Elf(Span.of(library)), bytearray(library)
    symbols, versions, needs = map(elf.of_type, (SectionType.DYNSYM, SectionType.VERSYM, SectionType.VERNEED))
    if not (symbols and versions and needs):
        return library
    names = elf.strings(symbols)
    too_new = {symbol.name for symbol in linkage_of(elf).imports if _is_too_new(symbol.version)}
    for number, symbol in enumerate(elf.dynamic_symbols):
        if symbol.name not in too_new:
            continue
        entry = symbols.offset + number * _SYMBOL_BYTES
        (name,) = elf.data.unpack("<I", entry)
        if symbol.name.startswith(_C23):
            struct.pack_into("<I", edited, entry, name + len(_C23))
        elif older := _EQUIVALENTS.get(symbol.name, "abort" if never_runs else ""):
            struct.pack_into(f"{len(older) + 1}s", edited, names.start + name, older.encode())
        else:
            raise UnavailableError(f"A pinned library needs {symbol.name}, which {PLATFORM} lacks.")
        struct.pack_into("<H", edited, versions.offset + 2 * number, _UNVERSIONED)

    # The loader checks the list of versions too. A need that is too new becomes a repeat of an older one.
    at = needs.offset
    for _ in range(needs.info):
        count, first, following = elf.data.unpack("<2xH4xII", at)
        places = [at + first + 16 * number for number in range(count)]
        new = [place for place in places if _is_too_new(elf.string(names, *elf.data.unpack("<I", place + 8)))]
        for place in new:
            old = next(other for other in places if other not in new)
            for field in (0, 8):  # the name's hash, and the name
                edited[place + field : place + field + 4] = library[old + field : old + field + 4]
        at += following
    return bytes(edited)


def without_link(library: bytes, soname: str, prefix: str) -> bytes:
    """It no longer loads that library, whose functions start with `prefix`. They must never be called."""
    elf, edited = Elf(Span.of(library)), bytearray(library)
    symbols, dynamic = elf.of_type(SectionType.DYNSYM), elf.by_name[".dynamic"]
    assert symbols
    for number, symbol in enumerate(elf.dynamic_symbols):
        if symbol.name.startswith(prefix) and not symbol.defined:
            info = symbols.offset + number * _SYMBOL_BYTES + 4
            edited[info] = _WEAK | edited[info] & 0xF
    entries = enumerate(elf.contents(dynamic).table("<qQ"))
    needed = {number: name for number, (tag, name) in entries if tag == Tag.NEEDED}
    cut = [
        number for number, name in needed.items() if elf.string(elf.strings(symbols), name).startswith(soname)
    ]
    for number in cut:  # The entry becomes a repeat of another.
        struct.pack_into("<Q", edited, dynamic.offset + 16 * number + 8, needed[max(needed.keys() - cut)])
    return bytes(edited)


def _is_too_new(version: str) -> bool:
    family, _, number = version.partition("_")
    return family in _NEWEST and tuple(map(int, filter(str.isdecimal, number.split(".")))) > _NEWEST[family]
