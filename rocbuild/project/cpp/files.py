"""Source files as one build sees them: which headers each reaches, and which of their code is compiled."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise

from rocbuild.project.cpp.declarations import Declaration, read_declarations
from rocbuild.project.cpp.directives import BRANCHES, OPENERS, Directive, Reach, read_directives, walk
from rocbuild.project.cpp.lexing import IDENTIFIER, Span, blank, without_comments, without_literals
from rocbuild.project.cpp.macros import Macros

Resolve = Callable[[str, Directive], str | None]
"""From a file and one of its includes to the project's file of that name."""

_MAX_NESTING = 100
_directives = lru_cache(maxsize=2048)(read_directives)


@dataclass(frozen=True)
class Include:
    chain: tuple[tuple[str, Directive], ...]
    """The files and directives that lead here, from the source file's own to this one."""
    header: str
    target: str | None
    """The project's file of that name; None for a header from outside."""
    reach: Reach


@dataclass(frozen=True)
class Unit:
    """One source file with everything that it includes."""

    path: str
    includes: tuple[Include, ...]
    reaches: Mapping[str, tuple[Reach, ...]]
    """For each file, the reach of its first lines and then of the code after each directive."""
    macros: Macros


def read_unit(
    path: str,
    macros: Macros,
    read: Callable[[str], str],
    resolve: Resolve,
) -> Unit:
    includes: list[Include] = []
    reaches: dict[str, list[Reach]] = {}

    def visit(file: str, outer: Reach, chain: tuple[tuple[str, Directive], ...]) -> None:
        reaches[file] = [outer]
        for directive, reach in walk(_directives(read(file)), macros, outer):
            reaches[file].append(reach)
            if reach and (header := directive.header):
                target = resolve(file, directive)
                includes.append(Include((*chain, (file, directive)), header, target, reach))
                if target and reaches.get(target, [Reach.NEVER])[0] < reach and len(chain) < _MAX_NESTING:
                    visit(target, reach, includes[-1].chain)

    visit(path, Reach.ALWAYS, ())
    return Unit(path, tuple(includes), {file: tuple(found) for file, found in reaches.items()}, macros)


@dataclass(frozen=True)
class File:
    """A file's text, and views of it that hide what is not compiled while keeping every offset."""

    path: str
    text: str
    reaches: tuple[Reach, ...]
    macros: Macros

    @staticmethod
    def alone(path: str, text: str, macros: Macros) -> File:
        """The file by itself, with no include followed."""
        return File(
            path, text, read_unit(path, macros, lambda _: text, lambda *_: None).reaches[path], macros
        )

    @cached_property
    def directives(self) -> tuple[tuple[Directive, Reach], ...]:
        return tuple(zip(_directives(self.text), self.reaches[1:], strict=True))

    @cached_property
    def certain(self) -> str:
        """The code and directives that are surely compiled, without comments."""
        return blank(without_comments(self.text), self._below(Reach.ALWAYS))

    @cached_property
    def possible(self) -> str:
        """The code and directives that may be compiled, without comments or literals."""
        return blank(without_literals(self.text), self._below(Reach.MAYBE))

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(IDENTIFIER.findall(self.possible))

    @cached_property
    def code(self) -> str:
        """`possible` without directives, and with balanced brackets."""
        code = blank(self.possible, [(directive.start, directive.end) for directive, _ in self.directives])
        return blank(code, self._rival_branches(code))

    @cached_property
    def code_with_literals(self) -> str:
        hidden = [(directive.start, directive.end) for directive, _ in self.directives]
        return blank(without_comments(self.text), hidden + self._below(Reach.MAYBE))

    @cached_property
    def declarations(self) -> tuple[Declaration, ...]:
        """What the file declares. Whatever a macro's use declares is listed too, at the place of the use."""
        found = []
        for declaration in read_declarations(self.code):
            found.append(declaration)
            if declaration.kind == "macro" and declaration.name in self.macros.definitions:
                expansion = without_literals(
                    self.macros.expand(self.code[declaration.start : declaration.end])
                )
                found += [
                    replace(inner, start=declaration.start, end=declaration.end)
                    for inner in read_declarations(expansion, declaration.scope)
                    if inner.kind != "macro"
                ]
        return tuple(found)

    def _below(self, level: Reach) -> list[Span]:
        starts = [0, *(directive.start for directive, _ in self.directives), len(self.text)]
        return [(starts[i], starts[i + 1]) for i, reach in enumerate(self.reaches) if reach < level]

    def _rival_branches(self, code: str) -> Iterator[Span]:
        """Where a branch leaves a bracket open or closed, the later branches do the same: read only one."""
        groups: list[list[int]] = []
        for directive, _ in self.directives:
            if directive.name in OPENERS:
                groups.append([directive.end])
            elif directive.name in BRANCHES and groups:
                groups[-1].append(directive.end)
            elif directive.name == "endif" and groups:
                starts = groups.pop()
                for start, end in pairwise(starts):
                    if any(code.count(a, start, end) != code.count(b, start, end) for a, b in ("{}", "()")):
                        yield end, directive.start
                        break
