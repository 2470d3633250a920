"""Splitting GPU code into instructions, with no disassembler.

An engine has millions of instructions. So the tables are compiled into one regular expression, which passes
over the arithmetic and stops only at what writes memory or changes the flow.

A pattern cannot compare a register's number with a limit. So it reads each word with a few bytes after it:
for each place where a destination can be, the registers that are left from that one on.
"""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple, get_args

from rocbuild.base.resources import data_file
from rocbuild.binary.encodings import Encoding, Field, layouts

Effect = Literal["write", "branch", "jump", "locate", "call", "leave", "trap", "end", "invalid"]
"""`branch` has a condition and `jump` has none. `locate` reads the PC. `leave` goes to a computed address."""

_EFFECTS: tuple[Effect, ...] = get_args(Effect)
_IMAGES = ("MIMG", "VIMAGE")
"""Their opcodes are not told apart, so any may write."""
_ANY_BYTE = frozenset(range(256))


class Registers(NamedTuple):
    vectors: int = 1024
    scalars: int = 1024


UNLIMITED = Registers()
_NAMED_SCALARS = 102
"""The numbers from here on are VCC and its like."""


class _Form(NamedTuple):
    """Some instructions of one length, as the values that each of their leading bytes may have."""

    places: tuple[frozenset[int], ...]
    size: int | None
    """In bytes. None forbids the form."""


class _Column(NamedTuple):
    """A place in a word where a destination can be."""

    shift: int
    is_scalar: bool


@lru_cache(maxsize=64)  # Each source file's code has its own copy of the device library's functions.
def notable_instructions(family: str, code: bytes, granted: Registers = UNLIMITED) -> Mapping[int, Effect]:
    """Those with an effect, in order, by the number of the word after each.

    What is no instruction, or fills a register that was not granted, is `invalid`.
    """
    columns = _columns(family)
    cell = 4 + len(columns)
    cells = bytearray(len(code) // 4 * cell)
    for place in range(4):  # An instruction's highest byte says most about it, so that is read first.
        cells[place::cell] = code[3 - place :: 4]
    number = int.from_bytes(code, "little")
    for place, (shift, is_scalar) in enumerate(columns, 4):
        shifted = (number >> shift % 8).to_bytes(len(code), "little") if shift % 8 else code
        cells[place::cell] = shifted[shift // 8 :: 4].translate(_registers_left(granted, is_scalar))
    matches = _scanner(family).finditer(cells)
    return {each.end() // cell: _EFFECTS[each.lastindex - 1] for each in matches if each.lastindex}


def branch_targets(code: bytes, effects: Mapping[int, Effect]) -> dict[int, int]:
    """The word to which each branch or jump leads, by the number of the word after it."""
    distances = memoryview(code).cast("h")
    return {
        after: after + distances[2 * after - 2]
        for after, effect in effects.items()
        if effect in ("branch", "jump")
    }


def machine_number(processor: str) -> int | None:
    """What an ELF header calls the processor."""
    number: int | None = _opcodes()["machines"].get(processor)
    return number


@cache
def _columns(family: str) -> list[_Column]:
    every = layouts(family).values()
    return sorted({_column(layout, field) for layout in every for field in layout.destinations})


def _column(layout: Encoding, destination: Field) -> _Column:
    return _Column(destination.shift % 32, layout.is_scalar)


@cache
def _registers_left(granted: Registers, is_scalar: bool) -> bytes:
    """For each value of a byte whose low bits are a register's number."""
    if is_scalar:
        left = [granted.scalars - byte % 128 if byte % 128 < _NAMED_SCALARS else 255 for byte in range(256)]
    else:
        left = [granted.vectors - byte for byte in range(256)]
    return bytes(min(max(count, 0), 255) for count in left)


@cache
def _scanner(family: str) -> re.Pattern[bytes]:
    columns = _columns(family)
    # On gfx9 a word of zeros is an instruction, but one with operands that cannot go together.
    zeros = _places(0xFFFFFFFF, 0)[:4] + (_ANY_BYTE,) * (4 + 2 * len(columns))
    forms = defaultdict(list, plain=[_Form(zeros, None)])
    for name, layout in layouts(family).items():
        unlisted = {f"{'write' if name in _IMAGES else 'plain'} {layout.words} 1": "0"}
        for key, opcodes in _opcodes()[family].get(name, unlisted).items():
            effect, words, filled = key.split()
            first, second = _room(layout, columns, int(filled))
            for places, length in _encodings(layout, _numbers(opcodes), int(words)):
                cells = (*places[:4], *first, *places[4:], *second)
                forms[effect].append(_Form(cells, length * (4 + len(columns))))
    notable = [f"({_tree(forms[effect])})" for effect in _EFFECTS[:-1]]
    # The bound keeps the matcher's stack small. What follows it always matches, so nothing is tried twice.
    plain = _tree(forms["plain"])
    return re.compile(f"(?s)(?:{plain}){{0,256}}(?:{'|'.join(notable)}|(?={plain})|(.+)|)".encode("latin-1"))


def _room(layout: Encoding, columns: Sequence[_Column], filled: int) -> list[list[frozenset[int]]]:
    """What the bytes after each of the first two words must be, for so many registers to fit."""
    room = [[_ANY_BYTE] * len(columns) for _ in range(2)]
    for field in layout.destinations:
        room[field.shift // 32][columns.index(_column(layout, field))] = frozenset(range(filled, 256))
    return room


def _encodings(
    layout: Encoding, opcodes: Sequence[int], words: int
) -> Iterator[tuple[tuple[frozenset[int], ...], int]]:
    """The bytes of two words, and the length in words. The longer first: the first that fits is taken."""
    # An instruction has one constant at most, however many operands name it.
    additions = layout.additions if words == layout.words else ()
    extras = [(field.mask, value << field.shift, more) for field, value, more in additions]
    for mask, value, more in (*extras, (0, 0, 0)):
        known = layout.mask | layout.opcode.mask | mask
        varying = layout.opcode.shift // 8 ^ 3
        merged: dict[tuple[frozenset[int], ...], set[int]] = defaultdict(set)
        for opcode in opcodes:
            places = _places(known, layout.fixed | opcode << layout.opcode.shift | value)
            merged[places[:varying] + places[varying + 1 :]] |= places[varying]
        for rest, values in merged.items():
            yield (*rest[:varying], frozenset(values), *rest[varying:]), words + more


def _places(mask: int, value: int) -> tuple[frozenset[int], ...]:
    shifts = (8 * (place ^ 3) for place in range(8))
    return tuple(_bytes_with(mask >> shift & 0xFF, value >> shift & 0xFF) for shift in shifts)


@cache
def _bytes_with(mask: int, value: int) -> frozenset[int]:
    return frozenset(byte for byte in range(256) if byte & mask == value)


def _tree(forms: Sequence[_Form], place: int = 0) -> str:
    """A pattern that chooses among the forms one byte at a time."""
    first = forms[0]
    if all(values == _ANY_BYTE for values in first.places[place:]):
        return "(?!)" if first.size is None else "." * (first.size - place)
    groups: dict[tuple[_Form, ...], frozenset[int]] = {(): _ANY_BYTE}
    for form in forms:
        split = {(*fits, form): values & form.places[place] for fits, values in groups.items()}
        split |= {fits: values - form.places[place] for fits, values in groups.items()}
        groups = {fits: values for fits, values in split.items() if values}
    branches: dict[str, set[int]] = defaultdict(set)
    for fits, values in groups.items():
        if fits:
            branches[_tree(fits, place + 1)] |= values
    choices = [_one_of(frozenset(values)) + rest for rest, values in branches.items()]
    return choices[0] if len(choices) == 1 else f"(?:{'|'.join(choices)})"


@cache
def _one_of(values: frozenset[int]) -> str:
    if values == _ANY_BYTE:
        return "."
    starts = sorted(value for value in values if value - 1 not in values)
    ends = sorted(value for value in values if value + 1 not in values)
    runs = (f"{re.escape(chr(start))}-{re.escape(chr(end))}" for start, end in zip(starts, ends, strict=True))
    return f"[{''.join(runs)}]"


def _numbers(ranges: str) -> list[int]:
    bounds = (each.split("-") for each in ranges.split())
    return [number for each in bounds for number in range(int(each[0]), int(each[-1]) + 1)]


@cache
def _opcodes() -> dict[str, Any]:
    return tomllib.loads(data_file("opcodes.toml").read_text(encoding="utf-8"))
