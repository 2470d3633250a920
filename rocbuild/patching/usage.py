"""Which code uses which, by name. Templates and macros are compiled only once something uses them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from rocbuild.project.build import Build
from rocbuild.project.cpp.declarations import Declaration
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import IDENTIFIER
from rocbuild.project.cpp.macros import parse_definition

T = TypeVar("T")


@dataclass(frozen=True)
class Piece:
    """A declaration, a macro's definition or an include."""

    file: File = field(compare=False)
    path: str
    start: int
    end: int
    name: str
    declaration: Declaration | None = field(default=None, compare=False)

    @cached_property
    def code(self) -> str:
        return self.file.possible[self.start : self.end]

    @cached_property
    def words(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(IDENTIFIER.findall(self.code)))

    @cached_property
    def is_kernel(self) -> bool:
        return "__global__" in self.words

    @property
    def is_device_function(self) -> bool:
        found = self.declaration
        if found is None or found.kind != "function":
            return False
        return "__device__" in found.head and "__host__" not in found.head

    @property
    def is_exported(self) -> bool:
        """Whether other sources may call it, or whatever it declares, even if a header holds it."""
        found = self.declaration
        if found is None or found.kind not in ("function", "macro"):
            return found is not None and found.instantiates
        return not self.is_on_demand and not re.search(r"(?i)inline|\b(?:static|constexpr)\b", found.head)

    @property
    def is_on_demand(self) -> bool:
        """Whether the compiler looks into it only where it is used."""
        found = self.declaration
        if found is None:
            return bool(self.name)
        return found.kind != "prototype" and found.head.startswith("template")


class Usage:
    """The pieces that one source sees."""

    def __init__(self, source: str, pieces: Iterable[Piece]) -> None:
        self.source = source
        self.pieces = list(pieces)
        self.named: dict[str, list[Piece]] = defaultdict(list)
        self._roots = []
        for piece in self.pieces:
            is_include = piece.declaration is None and not piece.name
            if is_include or (piece.path == source and not piece.is_on_demand):
                self._roots.append(piece)
            self.named[piece.name].append(piece)

    @cached_property
    def surely_used(self) -> list[Piece]:
        """The source's own functions and includes, and everything that their certain code leads to."""

        def names(piece: Piece) -> Iterable[str]:
            return dict.fromkeys(IDENTIFIER.findall(piece.file.certain, piece.start, piece.end))

        return follow(
            self._roots, lambda piece: (p for name in names(piece) for p in self.named.get(name, ()))
        )

    @cached_property
    def used(self) -> list[Piece]:
        """All that may run. A device function needs a caller, and an operator is used without being named."""
        exported = (piece for piece in self.pieces if piece.is_exported)
        roots = (piece for piece in (*self._roots, *exported) if not piece.is_device_function)
        return self.callees([*roots, *self.named.get("operator", ())])

    def callees(self, pieces: Iterable[Piece], keep: Callable[[Piece], bool] = lambda _: True) -> list[Piece]:
        """These pieces and all that they lead to, by way of those to `keep`."""
        return follow(pieces, lambda piece: filter(keep, self._named_in(piece)))

    def callers(self, piece: Piece) -> list[Piece]:
        """This piece and all that lead to it."""
        return follow([piece], lambda each: self._users.get(each.name, ()))

    def _named_in(self, piece: Piece) -> Iterable[Piece]:
        return (other for word in piece.words for other in self.named.get(word, ()))

    @cached_property
    def _users(self) -> dict[str, list[Piece]]:
        users = defaultdict(list)
        for piece in self.used:
            for word in piece.words:
                if word != piece.name:
                    users[word].append(piece)
        return users


def usages(build: Build, sources: Iterable[str]) -> dict[str, Usage]:
    known: dict[str, list[Piece]] = {}
    found = {}
    for source in sources:
        paths = build.units[source].reaches
        known |= {path: _pieces(build.files[path]) for path in paths if path not in known}
        found[source] = Usage(source, (piece for path in paths for piece in known[path]))
    return found


def _pieces(file: File) -> list[Piece]:
    pieces = []
    for directive, reach in file.directives:
        if reach and directive.name == "define":
            name = parse_definition(directive.argument)[0]
            pieces.append(Piece(file, file.path, directive.start, directive.end, name))
        elif directive.header:
            pieces.append(Piece(file, file.path, directive.start, directive.end, ""))
    declared = (Piece(file, file.path, each.start, each.end, each.name, each) for each in file.declarations)
    return [*pieces, *declared]


def follow(start: Iterable[T], step: Callable[[T], Iterable[T]]) -> list[T]:
    """All that steps lead to from the start, the nearest first."""
    found = list(dict.fromkeys(start))
    seen = set(found)
    for piece in found:  # grows as it is walked
        for other in step(piece):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found
