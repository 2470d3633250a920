"""Telling from the words in a text that a pattern cannot match it.

Running hundreds of patterns over a large log would take minutes. But a log has few distinct words,
and most patterns need one that is not among them.
"""

import re
import string
from dataclasses import dataclass
from functools import cache

_LETTERS_ONLY = bytes(byte if chr(byte) in string.ascii_letters + "\n" else 32 for byte in range(256))
# One element of a pattern, and how often it repeats.
_ELEMENT = re.compile(
    r"(\\.|\[(?:\\.|[^\]\\])*\]|\((?:\?(?:P<\w+>|<?[=!]|[a-z]*:)?)?|.)((?:[?*+]|\{[\d,]+\})[?+]?)?", re.DOTALL
)
_NO_LETTER = re.compile(r"\\[sdnW\W]|[^A-Za-z.]")
_UNKNOWN = "~"


class Vocabulary:
    def __init__(self, text: str) -> None:
        # Most lines differ from others only in their numbers, and need not be split again.
        lines = set(text.encode(errors="replace").translate(_LETTERS_ONLY).split(b"\n"))
        self.words = set(b" ".join(lines).split())
        self._joined = b" ".join(self.words)
        self._parts: dict[bytes, bool] = {}

    def has_part(self, part: bytes) -> bool:
        if part not in self._parts:
            self._parts[part] = part in self._joined
        return self._parts[part]


@dataclass(frozen=True)
class Needs:
    """What every match of a pattern contains."""

    words: frozenset[bytes] = frozenset()
    parts: tuple[bytes, ...] = ()
    """Letters that may be part of a longer word."""
    choices: tuple[tuple["Needs", ...], ...] = ()
    """For each group that must match, its alternatives."""

    def met_by(self, vocabulary: Vocabulary) -> bool:
        return (
            self.words <= vocabulary.words
            and all(map(vocabulary.has_part, self.parts))
            and all(any(option.met_by(vocabulary) for option in choice) for choice in self.choices)
        )


@cache
def needs_of(pattern: re.Pattern[str]) -> Needs:
    if pattern.flags & (re.IGNORECASE | re.VERBOSE):
        return Needs()
    elements = _ELEMENT.findall(pattern.pattern)[::-1]
    return Needs(choices=(_alternatives(elements)[0],))


def _alternatives(elements: list[tuple[str, str]]) -> tuple[tuple[Needs, ...], str]:
    """Consume a group from the end of the list. Gives its alternatives and how often it repeats."""
    options: list[Needs] = []
    outline, choices = "", list[tuple[Needs, ...]]()
    while True:
        element, repeat = elements.pop() if elements else (")", "")
        if element in "|)":
            options.append(_needs(outline, choices))
            outline, choices = "", []
            if element == ")":
                return tuple(options), repeat
        elif element.startswith("("):
            inner, repeat = _alternatives(elements)
            if re.fullmatch(r"\((?:\?:|\?P<\w+>|\?=)?", element) and not _is_optional(repeat):
                choices.append(inner)
            outline += _UNKNOWN
        elif _NO_LETTER.fullmatch(element) and not _is_optional(repeat):
            outline += " "
        else:
            outline += element if element.isalpha() and not repeat else _UNKNOWN


def _is_optional(repeat: str) -> bool:
    return repeat.startswith(("?", "*", "{0", "{,"))


def _needs(outline: str, choices: list[tuple[Needs, ...]]) -> Needs:
    words = frozenset(re.findall(rb"(?<= )[A-Za-z]+(?= )", outline.encode()))
    parts = {part for part in re.findall(rb"[A-Za-z]{2,}", outline.encode()) if part not in words}
    return Needs(words, tuple(sorted(parts, key=len, reverse=True)), tuple(choices))
