"""Damage to the parts of a library that the loader needs, or that no initialiser runs through."""

from rocbuild.binary.elf import Elf, FormatError

_HOLE = bytes(512)
"""A lost disk sector. Compilers pad code with other bytes."""
_DYNAMIC_SEGMENT, _EXECUTABLE = 2, 1
_NEVER_BLANK = (".gnu.hash", ".gnu.version_r", ".eh_frame", ".eh_frame_hdr", ".hipFatBinSegment", ".fini")


def check_sound(elf: Elf) -> None:
    """For a compiled extension: hand-written assembly, as in other libraries, may keep zeros in its code."""
    # glibc takes the ABIs of System V and of Linux, and one version of the format.
    if elf.data.unpack("<6xBB12xI30xH") not in ((1, 0, 1, 56), (1, 3, 1, 56)):
        raise FormatError("its ELF header is damaged, or is for another system than Linux")
    kinds = {segment.type for segment in elf.segments}
    if _DYNAMIC_SEGMENT not in kinds or not any(segment.flags & _EXECUTABLE for segment in elf.loadable):
        raise FormatError("its table of segments is damaged")
    for name, section in elf.by_name.items():
        contents = elf.contents(section) if name in (".text", *_NEVER_BLANK) else None
        if contents and contents.size > 4 and contents.starts_with(bytes(4)):
            raise FormatError(f"its section {name} is blank")
        if contents and name == ".text" and contents.find(_HOLE, 0) is not None:
            raise FormatError("part of its host code is blank")
    for symbol in elf.dynamic_symbols:
        is_entry = symbol.defined and symbol.name.startswith("PyInit_")
        if is_entry and not any(elf.at_address(symbol.value, 2).read()):
            raise FormatError(f"its function {symbol.name} is blank")
