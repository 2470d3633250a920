"""Kernels that cannot do their work: engines compile empty or aborting ones for unsupported cards."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, Literal

import msgpack

from rocbuild.binary.elf import Elf, FormatError, SectionType, Symbol
from rocbuild.binary.instructions import branch_targets, notable_instructions

Flaw = Literal["aborts", "empty", "checks", "damaged"]
"""One that `checks` writes nothing, but may abort. That can be all that it is for."""

_DESCRIPTOR_BYTES, _ENTRY_AT = 64, 16
_NOTE_SEGMENT, _METADATA_NOTE = 4, 32
_CALL_WORDS = 5
_GOING_ON = {"write", "branch", "locate", "call"}
_ABORTING = re.compile(r"__assert_?fail|abort$")
_PRINTING = re.compile(r"__ockl_(f?printf|hostcall)|__printf_alloc|printf$")


def find_flaws(elf: Elf, family: str) -> Iterator[tuple[str, Flaw]]:
    """Each kernel that has a flaw, by its mangled name."""
    code = _Code(elf, family)
    symbols = {each.name: each for each in elf.dynamic_symbols or code.symbols if each.defined}
    described = {kernel[".symbol"] for kernel in described_kernels(elf)}
    for name, descriptor in symbols.items():
        if name.endswith(".kd"):
            kernel = symbols.get(name.removesuffix(".kd"))
            entry = elf.at_address(descriptor.value, _DESCRIPTOR_BYTES).unpack("<q", _ENTRY_AT)[0]
            if kernel is None or descriptor.value + entry != kernel.value or name not in described:
                yield name.removesuffix(".kd"), "damaged"
            elif flaw := code.flaw_of(kernel):
                yield kernel.name, flaw


class _Function:
    """Places in it are counted in words, and an instruction is known by the place that follows it."""

    def __init__(self, elf: Elf, family: str, symbol: Symbol) -> None:
        code = elf.at_address(symbol.value, symbol.size & ~3).read()
        self._start = symbol.value
        self._code = memoryview(code)
        self._effects = notable_instructions(family, code)
        self._targets = branch_targets(code, self._effects)

    @property
    def is_whole(self) -> bool:
        """Whether it is all instructions, has an end, and branches only into itself."""
        effects, targets = set(self._effects.values()), [0, *self._targets.values()]
        inside = min(targets) >= 0 and max(targets) <= len(self._code) // 4
        return inside and "invalid" not in effects and not effects <= _GOING_ON - {"call"}

    def addresses(self) -> Iterator[int]:
        """Those that it may call: a call reads the PC, and the next few instructions add a constant."""
        words = self._code.cast("I")
        for after in (after for after, effect in self._effects.items() if effect == "locate"):
            yield from ((self._start + 4 * after + word) & 0xFFFFFFFF for word in words[after:][:_CALL_WORDS])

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
    def __init__(self, elf: Elf, family: str) -> None:
        self._read = partial(_Function, elf, family)
        self._elf = elf
        self._whole: dict[Symbol, bool] = {}

    @cached_property
    def symbols(self) -> list[Symbol]:
        return self._elf.symbols(SectionType.SYMTAB) or self._elf.dynamic_symbols

    @cached_property
    def _functions(self) -> dict[int, Symbol]:
        return {each.value: each for each in self.symbols if each.size and not each.is_data}

    def flaw_of(self, symbol: Symbol) -> Flaw | None:
        if not symbol.size:
            return None  # Written in assembly, with no word of where it ends.
        kernel = self._read(symbol)
        callees = {self._functions[address] for address in kernel.addresses() if address in self._functions}
        self._whole |= {each: self._read(each).is_whole for each in callees if each not in self._whole}
        if not (kernel.is_whole and all(self._whole[each] for each in callees)):
            return "damaged"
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
                    kernels += [
                        {**kernel, ".symbol": str(kernel[".symbol"])} for kernel in metadata["amdhsa.kernels"]
                    ]
                except (msgpack.UnpackException, ValueError, LookupError, TypeError) as error:
                    raise FormatError("the metadata of its GPU code is damaged") from error
            notes = notes.part(min(notes.size, start + (size + 3 & ~3)))
    return kernels
