"""Letting a library from Debian's development suite load on Ubuntu 22.04, Debian 12 and RHEL 9.

Its source needs nothing newer. Only the compiler's choice of symbols does, and each has an older equivalent.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rocbuild.base import process
from rocbuild.binary.elf import Elf, SectionType, Span
from rocbuild.binary.linkage import read_linkage
from rocbuild.errors import UnavailableError
from rocbuild.verify.baseline import too_new

_GLIBC_MINOR = 34
PLATFORM = f"manylinux_2_{_GLIBC_MINOR}_x86_64"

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


@dataclass(frozen=True)
class Patchelf:
    program: Path

    def run(self, library: Path, *options: str | Path) -> None:
        result = process.run([self.program, *options, library], env={})
        if not result.ok:
            raise UnavailableError(f"patchelf could not edit {library.name}: {result.output.strip()}")

    def rename(self, library: Path, symbols: Mapping[str, str]) -> None:
        if symbols:
            names = library.with_name("renamed.txt")
            names.write_text("".join(f"{old} {new}\n" for old, new in symbols.items()))
            self.run(library, "--rename-dynamic-symbols", names)
            names.unlink()


def for_older_glibc(library: Path, patchelf: Patchelf, *, never_runs: bool = False) -> None:
    """No edit touches code. A library that `never_runs` need only load."""
    imports = read_linkage(library).imports
    names = sorted({symbol.name for symbol in imports if too_new([symbol.version], _GLIBC_MINOR)})
    older = {name: _equivalent(name, never_runs) for name in names}
    if older:
        patchelf.run(library, *(word for name in older for word in ("--clear-symbol-version", name)))
        patchelf.rename(library, {name: other for name, other in older.items() if other != name})
    library.write_bytes(_without_new_versions(library.read_bytes()))


def without_link(library: Path, patchelf: Patchelf, soname: str, prefix: str) -> None:
    """It no longer loads that library. Its functions, which start with `prefix`, abort when called."""
    linkage = read_linkage(library)
    patchelf.rename(library, {each.name: "abort" for each in linkage.imports if each.name.startswith(prefix)})
    for needed in (name for name in linkage.needed if name.startswith(soname)):
        patchelf.run(library, "--remove-needed", needed)


def _equivalent(name: str, never_runs: bool) -> str:
    if name.startswith(_C23):
        return name.removeprefix(_C23)
    if name not in _EQUIVALENTS and not never_runs:
        raise UnavailableError(f"A pinned library needs {name}, which {PLATFORM} lacks.")
    return _EQUIVALENTS.get(name, "abort")


def _without_new_versions(library: bytes) -> bytes:
    """The loader also checks the list of versions, which patchelf leaves. Each new one repeats an older."""
    elf, edited = Elf(Span.of(library)), bytearray(library)
    if not (needs := elf.of_type(SectionType.VERNEED)):
        return library
    names = elf.strings(needs)
    at = needs.offset
    for _ in range(needs.info):
        count, first, following = elf.data.unpack("<2xH4xII", at)
        places = [at + first + 16 * number for number in range(count)]
        versions = {place: elf.string(names, *elf.data.unpack("<I", place + 8)) for place in places}
        new = [place for place in places if too_new([versions[place]], _GLIBC_MINOR)]
        for place in new:
            old = next(other for other in places if other not in new)
            for field in (0, 8):  # the name's hash, and the name
                edited[place + field : place + field + 4] = library[old + field : old + field + 4]
        at += following
    return bytes(edited)
