"""Walk a file's preprocessor directives in order, deciding which of them the compiler reaches."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from rocbuild.project.cpp.lexing import without_comments, without_literals
from rocbuild.project.cpp.macros import Macros, parse_definition

OPENERS = ("if", "ifdef", "ifndef")
BRANCHES = ("elif", "elifdef", "elifndef", "else")
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)((?:[^\n\\]+|\\\r?\n?)*)", re.MULTILINE)


class Reach(IntEnum):
    NEVER = 0
    MAYBE = 1
    ALWAYS = 2

    @staticmethod
    def of(truth: bool | None) -> "Reach":
        return Reach.MAYBE if truth is None else Reach.ALWAYS if truth else Reach.NEVER


@dataclass(frozen=True)
class Directive:
    name: str
    argument: str
    """The rest of the line, without comments or line continuations."""
    start: int
    end: int

    @cached_property
    def header(self) -> str | None:
        """The name that an `#include` spells out."""
        found = re.match(r'["<]([^">]+)[">]', self.argument) if self.name == "include" else None
        return found[1] if found else None


class Branches:
    """The nest of if, else-if and else around the current place."""

    def __init__(self, outer: Reach = Reach.ALWAYS) -> None:
        self.reach = outer
        self._open: list[tuple[Reach, Reach]] = []  # around the group; that none of its branches was taken

    def enter(self, truth: bool | None) -> None:
        self._open.append((self.reach, Reach.ALWAYS))
        self.otherwise(truth)

    def otherwise(self, truth: bool | None = True) -> None:
        if self._open:
            outer, untaken = self._open[-1]
            self.reach = min(outer, untaken, Reach.of(truth))
            self._open[-1] = outer, min(untaken, Reach(Reach.ALWAYS - Reach.of(truth)))

    def leave(self) -> None:
        if self._open:
            self.reach = self._open.pop()[0]


def read_directives(text: str) -> tuple[Directive, ...]:
    plain = without_comments(text)
    return tuple(
        Directive(found[1], re.sub(r"\\\r?\n", " ", plain[slice(*found.span(2))]).strip(), *found.span())
        for found in _DIRECTIVE.finditer(without_literals(text))
    )


def walk(
    directives: Sequence[Directive], macros: Macros, outer: Reach = Reach.ALWAYS
) -> Iterator[tuple[Directive, Reach]]:
    """Yield each directive with the reach of the code that follows it, applying its effect to `macros`.

    The walk is lazy: to follow an include, walk the header with the same `macros` before continuing.
    """
    branches = Branches(outer)
    for index, directive in enumerate(directives):
        certain = branches.reach is Reach.ALWAYS
        if directive.name in OPENERS:
            truth = _truth(directive, macros) if branches.reach else False
            branches.enter(_sets_default(directives[index : index + 2]) or None if truth is None else truth)
        elif directive.name in BRANCHES:
            branches.otherwise(_truth(directive, macros))
        elif directive.name == "endif":
            branches.leave()
        elif directive.name == "define" and branches.reach:
            macros.define(*parse_definition(directive.argument), certain=certain)
        elif directive.name == "undef" and branches.reach:
            macros.undefine(directive.argument, certain=certain)
        yield directive, branches.reach


def _truth(directive: Directive, macros: Macros) -> bool | None:
    if directive.name == "else":
        return True
    if not directive.name.endswith("def"):
        return macros.holds(directive.argument)
    defined = macros.is_defined(directive.argument)
    return None if defined is None else defined != directive.name.endswith("ndef")


def _sets_default(pair: Sequence[Directive]) -> bool:
    """Whether this is `#ifndef X` and then `#define X`, as in an include guard."""
    return [directive.name for directive in pair] == ["ifndef", "define"] and (
        parse_definition(pair[1].argument)[0] == pair[0].argument
    )
