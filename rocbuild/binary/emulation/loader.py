"""The dynamic loader's job: map a library, relocate it, and list its initialisers."""

from collections.abc import Callable, Iterator
from functools import cache

from unicorn import UcError

from rocbuild.binary.elf import Elf, FormatError, Segment, Tag
from rocbuild.binary.emulation.machine import Cpu, Model

BASE = 0x1000_0000_0000
MAX_IMAGE_BYTES = 8 << 30
MAX_SEGMENTS = 64
_CHUNK = 4 << 20
_TLS_SEGMENT = 7
_ABSOLUTE, _GLOBAL, _JUMP_SLOT, _RELATIVE, _TLS_MODULE, _TLS_OFFSET, _TLS_STATIC = 1, 6, 7, 8, 16, 17, 18
_GPU_SECTIONS = (".hip_fatbin", ".nv_fatbin")
_EMPTY_STRING = "_ZNSs4_Rep20_S_empty_rep_storageE"


def load(elf: Elf, machine: Cpu, model_for: Callable[[str], Model]) -> list[int]:
    """Returns the addresses to call, in order."""
    size = max((segment.address + segment.memory_size for segment in elf.loadable), default=0)
    if not 0 < size <= MAX_IMAGE_BYTES or len(elf.loadable) > MAX_SEGMENTS:
        raise FormatError(f"it maps nothing, or more than {MAX_IMAGE_BYTES >> 30} GB or {MAX_SEGMENTS} parts")
    try:
        machine.map(BASE, size)
        for segment in elf.loadable:
            _copy(elf, segment, machine)
        _relocate(elf, machine, model_for)
        array, length = elf.tag(Tag.INIT_ARRAY), elf.tag(Tag.INIT_ARRAYSZ)
        slots = range(array, array + elf.at_address(array, length).size, 8)
        listed = [machine.word(BASE + slot) for slot in slots]
    except (UcError, IndexError) as error:
        raise FormatError("its segments or relocations are damaged") from error
    return [BASE + elf.tag(Tag.INIT), *listed] if elf.tag(Tag.INIT) else listed


def _copy(elf: Elf, segment: Segment, machine: Cpu) -> None:
    """Copy all but the GPU code, which is most of the file and which no initialiser reads."""
    contents = elf.data.part(segment.offset, segment.file_size)
    holes = sorted(
        (section.address - segment.address, section.size)
        for name in _GPU_SECTIONS
        if (section := elf.by_name.get(name)) and 0 <= section.address - segment.address < contents.size
    )
    position = 0
    for start, size in [*holes, (contents.size, 0)]:
        for offset in range(position, start, _CHUNK):
            chunk = contents.part(offset, min(_CHUNK, start - offset))
            machine.write(BASE + segment.address + offset, chunk.read())
            contents.release()
        position = start + size


def _relocate(elf: Elf, machine: Cpu, model_for: Callable[[str], Model]) -> None:
    storage_size = _set_up_thread(elf, machine)

    @cache
    def address_of(index: int, called: bool) -> int:
        symbol = elf.dynamic_symbols[index]
        if symbol.defined:
            return BASE + symbol.value
        if symbol.name == _EMPTY_STRING:
            return machine.empty_string
        # libstdc++ tests for a pthread function to learn whether there are threads. With torch, there are.
        if symbol.weak and not called and "pthread_" not in symbol.name:
            return 0  # An optional hook, such as a profiler's, that nothing provides.
        return machine.allocate(512) if symbol.is_data else machine.function(model_for(symbol.name))

    def thread_offset(index: int) -> int:
        symbol = elf.dynamic_symbols[index]
        imported = index and not symbol.defined
        return machine.thread_variable(symbol.name) - machine.thread_storage if imported else symbol.value

    for place, kind, index, addend in _relocations(elf):
        if kind == _RELATIVE:
            value = BASE + addend
        elif kind in (_ABSOLUTE, _GLOBAL, _JUMP_SLOT):
            value = address_of(index, kind == _JUMP_SLOT) + addend
        elif kind in (_TLS_OFFSET, _TLS_STATIC):
            value = thread_offset(index) + addend - (storage_size if kind == _TLS_STATIC else 0)
        elif kind in (0, _TLS_MODULE):
            continue
        else:
            value = machine.function(model_for(f"a function bound by relocation type {kind}"))
        machine.write_words(BASE + place, value)
    for place in _packed_relocations(elf):
        machine.write_words(BASE + place, BASE + machine.word(BASE + place))


def _set_up_thread(elf: Elf, machine: Cpu) -> int:
    tls = next((segment for segment in elf.segments if segment.type == _TLS_SEGMENT), None)
    size = (tls.memory_size + 63) & ~63 if tls else 0
    machine.set_thread_storage(elf.data.part(tls.offset, tls.file_size).read() if tls else b"", size)
    return size


def _relocations(elf: Elf) -> Iterator[tuple[int, ...]]:
    for table, size in ((Tag.RELA, Tag.RELASZ), (Tag.JMPREL, Tag.PLTRELSZ)):
        yield from elf.at_address(elf.tag(table), elf.tag(size)).table("<QIIq")


def _packed_relocations(elf: Elf) -> Iterator[int]:
    """RELR: an even word is an address, an odd word a bitmap of the 63 words that follow."""
    place = 0
    for (word,) in elf.at_address(elf.tag(Tag.RELR), elf.tag(Tag.RELRSZ)).table("<Q"):
        if word & 1:
            yield from (place + 8 * bit for bit in range(63) if word >> bit + 1 & 1)
            place += 8 * 63
        else:
            yield word
            place = word + 8
