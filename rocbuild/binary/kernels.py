"""Kernels that cannot do their work: empty or aborting ones, and those that their descriptors do not fit."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, partial
from operator import le
from typing import Any, Literal, NamedTuple

import msgpack

from rocbuild.binary.descriptors import Descriptor, Misfit
from rocbuild.binary.elf import Elf, ElfSymbol, FormatError, SectionType, Tag
from rocbuild.binary.instructions import UNLIMITED, Registers, branch_targets, notable_instructions

Flaw = Literal["aborts", "empty", "checks", "damaged"] | Misfit
"""One that `checks` writes nothing, but may abort. That can be all that it is for."""

_NOTE_SEGMENT, _METADATA_NOTE = 4, 32
_CALL_WORDS = 5
_RETURN = ("leave", 30)
_GOING_ON = {"write", "branch", "locate", "call"}
_ABORTING = re.compile(r"__assert_?fail|abort$")
_PRINTING = re.compile(r"__ockl_(f?printf|hostcall)|__printf_alloc|printf$")


def find_flaws(elf: Elf, processor: str, family: str) -> Iterator[tuple[str, Flaw]]:
    """Each kernel that has a flaw, by its mangled name."""
    table = elf.dynamic_symbols or elf.symbols(SectionType.SYMTAB)
    symbols = {each.name: each for each in table if each.defined}
    described = {kernel[".symbol"]: kernel for kernel in described_kernels(elf)}
    descriptors = {
        name: Descriptor.read(elf, symbol, processor, family)
        for name, symbol in symbols.items()
        if name.endswith(".kd")
    }
    code = _Code(elf, family, {each.entry: each.registers for each in descriptors.values()})
    for name, descriptor in sorted(descriptors.items(), key=lambda item: item[1].registers):
        kernel = symbols.get(name.removesuffix(".kd"))
        if kernel is None or descriptor.entry != kernel.value or name not in described:
            yield name.removesuffix(".kd"), "damaged"
            continue
        flaw = code.flaw_of(kernel, descriptor)
        if flaw != "damaged":
            flaw = descriptor.misfit(described[name], processor, family) or flaw
        if flaw:
            yield kernel.name, flaw


class _Links(NamedTuple):
    called: set[ElfSymbol]
    kept: set[ElfSymbol]
    """The functions whose addresses it is not seen to call. It may store them."""
    calls_pointer: bool
    """Whether it calls an address that it is not seen to compute."""


class _Function:
    """Places in it are counted in words, and an instruction is known by the place that follows it."""

    def __init__(self, elf: Elf, family: str, symbol: ElfSymbol, granted: Registers) -> None:
        code = elf.at_address(symbol.value, symbol.size & ~3).read()
        self._start = symbol.value
        self._code = memoryview(code)
        self._effects = notable_instructions(family, code, granted)
        self._targets = branch_targets(code, self._effects)

    @cached_property
    def is_whole(self) -> bool:
        """Whether it is all instructions, keeps to its registers, ends, and branches only into itself."""
        effects, targets = set(self._effects.values()), [0, *self._targets.values()]
        inside = min(targets) >= 0 and max(targets) <= len(self._code) // 4
        return inside and "invalid" not in effects and not effects <= _GOING_ON - {"call"}

    def links(self, functions: Mapping[int, ElfSymbol]) -> _Links:
        """To find a function, code reads the PC into a pair of registers and adds a constant."""
        words = self._code.cast("I")
        called, kept, calls_pointer = set(), set(), False
        held: dict[int, set[ElfSymbol]] = {}
        for after, effect in self._effects.items():
            if effect == "locate":
                pair = words[after - 1] >> 16 & 0x7F
                constants = words[after:][:_CALL_WORDS]
                addresses = ((self._start + 4 * after + each) & 0xFFFFFFFF for each in constants)
                kept |= held.get(pair, set())
                held[pair] = {functions[address] for address in addresses if address in functions}
            elif effect in ("call", "leave"):
                pair = words[after - 1] & 0xFF
                targets = held.pop(pair, set())
                called |= targets
                calls_pointer |= not targets and (effect, pair) != _RETURN
        return _Links(called, kept.union(*held.values()), calls_pointer)

    def reached(self) -> set[str]:
        """The effects to which some path leads from its start, as far as is needed to see it work."""
        places = list(self._effects)
        reached: set[str] = set()
        seen, pending = set(), [0]
        while pending and not ("write" in reached and "end" in reached):
            number = pending.pop()
            if number < len(places) and number not in seen:
                seen.add(number)
                reached.add(effect := self._effects[places[number]])
                if effect in _GOING_ON:
                    pending.append(number + 1)
                if places[number] in self._targets:
                    pending.append(bisect_right(places, self._targets[places[number]]))
        return reached


class _Code:
    def __init__(self, elf: Elf, family: str, granted: Mapping[int, Registers]) -> None:
        """`granted` has each kernel's registers, by its address."""
        self._elf, self._granted = elf, granted
        self._fitting: dict[ElfSymbol, list[Registers]] = defaultdict(list)
        self._read = cache(partial(_Function, elf, family))
        self._links = cache(lambda symbol: self._unlimited(symbol).links(self._functions))

    def _unlimited(self, symbol: ElfSymbol) -> _Function:
        """A kernel that keeps to its registers reads the same without the limit, so it is decoded once."""
        function = self._read(symbol, self._granted.get(symbol.value, UNLIMITED))
        return function if function.is_whole else self._read(symbol, UNLIMITED)

    def _fits(self, symbol: ElfSymbol, granted: Registers) -> bool:
        """What keeps to few registers keeps to more, so the kernels with the fewest are judged first."""
        if not any(all(map(le, fewer, granted)) for fewer in self._fitting[symbol]):
            if not self._read(symbol, granted).is_whole:
                return False
            self._fitting[symbol].append(granted)
        return True

    @cached_property
    def symbols(self) -> list[ElfSymbol]:
        return self._elf.symbols(SectionType.SYMTAB) or self._elf.dynamic_symbols

    @cached_property
    def _functions(self) -> dict[int, ElfSymbol]:
        return {each.value: each for each in self.symbols if each.size and not each.is_data}

    @cached_property
    def _pointed_to(self) -> set[ElfSymbol]:
        """The functions whose addresses are in data, or are computed for something else than a call."""
        elf = self._elf
        found = set().union(*(self._links(each).kept for each in self._functions.values()))
        for _, _, index, addend in elf.at_address(elf.tag(Tag.RELA), elf.tag(Tag.RELASZ)).table("<QIIq"):
            address = addend + sum(each.value for each in elf.dynamic_symbols[index : index + 1])
            if address in self._functions:
                found.add(self._functions[address])
        kernels = {each.name.removesuffix(".kd") for each in self.symbols if each.name.endswith(".kd")}
        return {each for each in found if each.name not in kernels}

    def _entered(self, links: _Links, descriptor: Descriptor) -> set[ElfSymbol]:
        """All the functions that a kernel may run."""
        found: set[ElfSymbol] = set()
        pending = [links]
        while pending:
            links = pending.pop()
            new = links.called - found
            # Code may also move an address before a plain call. The compiler knew, and chose the stack by it.
            if links.calls_pointer and descriptor.has_open_stack:
                new |= self._pointed_to - found
            found |= new
            pending += map(self._links, new)
        return found

    def flaw_of(self, symbol: ElfSymbol, descriptor: Descriptor) -> Flaw | None:
        if not symbol.size:
            return None  # Written in assembly, with no word of where it ends.
        kernel = self._read(symbol, descriptor.registers)
        if not kernel.is_whole:
            return "registers" if self._read(symbol, UNLIMITED).is_whole else "damaged"
        links = self._links(symbol)
        callees, entered = links.called | links.kept, self._entered(links, descriptor)
        if not all(self._unlimited(each).is_whole for each in callees | entered):
            return "damaged"
        if not all(self._fits(each, descriptor.registers) for each in entered):
            return "registers"
        reached = kernel.reached()
        reporting = [each for each in callees if _ABORTING.match(each.name) or _PRINTING.match(each.name)]
        # A call whose target is not known may write anything, and a computed jump may lead anywhere.
        works = "write" in reached or ("call" in reached and (not callees or len(reporting) < len(callees)))
        if "leave" in reached or (works and "end" in reached):
            return None
        aborts = "trap" in reached or any(_ABORTING.match(each.name) for each in callees)
        if "end" in reached and (not aborts or "branch" in reached):
            return "checks" if aborts else "empty"
        return "aborts"


def described_kernels(elf: Elf) -> list[dict[str, Any]]:
    """Each kernel's entry in the metadata. The runtime can launch no other."""
    kernels = []
    for segment in elf.segments:
        notes = elf.data.part(segment.offset, segment.file_size if segment.type == _NOTE_SEGMENT else 0)
        while notes.size:
            name_size, size, kind = notes.unpack("<III")
            start = 12 + (name_size + 3 & ~3)
            if kind == _METADATA_NOTE:
                try:
                    metadata = msgpack.unpackb(notes.part(start, size).read())
                    if metadata["amdhsa.version"][0] != 1:
                        raise FormatError("the metadata of its GPU code is of an unknown version")
                    kernels += [
                        {**kernel, ".symbol": str(kernel[".symbol"])} for kernel in metadata["amdhsa.kernels"]
                    ]
                except (msgpack.UnpackException, ValueError, LookupError, TypeError) as error:
                    raise FormatError("the metadata of its GPU code is damaged") from error
            notes = notes.part(min(notes.size, start + (size + 3 & ~3)))
    return kernels
