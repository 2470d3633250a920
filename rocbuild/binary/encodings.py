"""The layouts of AMD's GPU instructions, as data/encodings.toml gives them."""

import re
import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, NamedTuple

from rocbuild.base.resources import data_file


class Field(NamedTuple):
    shift: int
    width: int

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1 << self.shift


@dataclass(frozen=True)
class Encoding:
    """Bits are counted through the whole instruction, from the lowest of its first word."""

    words: int
    mask: int
    fixed: int
    """What the bits of `mask` are in every instruction of this layout."""
    opcode: Field
    any_opcode: bool
    additions: tuple[tuple[Field, int, int], ...]
    """An operand, one of its values, and the words that follow when it has that value."""
    destinations: tuple[Field, ...]
    is_scalar: bool
    """Whether its destinations are scalar registers."""


def family_of(processor: str) -> str | None:
    families = _table().items()
    return next(
        (name for name, f in families if any(fnmatchcase(processor, p) for p in f["processors"])), None
    )


def layouts(family: str) -> dict[str, Encoding]:
    table = _table()[family]
    return {name: _layout(words, table["adds"]) for name, words in table["layouts"].items()}


def _layout(words: list[str], adds: dict[str, dict[str, int]]) -> Encoding:
    mask = fixed = 0
    opcode = Field(0, 0)
    additions, destinations = [], []
    for number, word in enumerate(words):
        shift = 32 * (number + 1)
        for text in word.split():
            shift -= len(text)
            field = Field(shift, len(text))
            if re.fullmatch("[01]+", text):
                mask, fixed = mask | field.mask, fixed | int(text, 2) << shift
            elif text[0] in "oO":
                opcode = field
            elif text[0] in "dz":
                destinations.append(field)
            else:
                additions += [(field, int(value), more) for value, more in adds.get(text[0], {}).items()]
    letters = "".join(words)
    return Encoding(
        words=len(words),
        mask=mask,
        fixed=fixed,
        opcode=opcode,
        any_opcode="o" not in letters,
        additions=tuple(additions),
        destinations=tuple(destinations),
        is_scalar="z" in letters,
    )


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(data_file("encodings.toml").read_text(encoding="utf-8"))
