"""What a source does before it includes a library's header. Only directives of a few kinds may come first."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from rocbuild.compiler.unit import Unit
from rocbuild.project.cpp.directives import BRANCHES, OPENERS, Directive, Reach, read_directives, walk
from rocbuild.project.cpp.lexing import IDENTIFIER, without_comments
from rocbuild.project.cpp.macros import Macros, parse_definition

_CODE = "<code>"
_HARMLESS_PRAGMA = re.compile(r"once$|nv_|message\b|(clang|GCC) diagnostic\b")
_FORCED_INCLUDE = re.compile(r"(?:^|,)--?(?:include|imacros)|^@")


@dataclass(frozen=True)
class Preamble:
    includes: tuple[str, ...]
    """The headers from outside the engine so far, this one last."""
    changed: frozenset[str]
    """The macros defined or undefined so far. The header must not mention them."""
    tested: frozenset[str]
    """The names that conditions so far depend on. The header must not define them."""


@dataclass(frozen=True)
class Outline:
    preambles: Mapping[str, Preamble]
    """For each outside header that the source is sure to include before any code, what precedes it."""
    size: int
    """The bytes of the engine's own code that the source reads: a guess at how long it compiles."""


class Outliner:
    def __init__(self, build: Path) -> None:
        self._build = build
        self._parse = cache(_parse)

    def outline(self, unit: Unit) -> Outline:
        if not (self._build / unit.source).is_file():
            return Outline({}, 0)  # for the compiler to report
        macros, folders = _command_line(unit, self._build)
        visited: set[Path] = set()
        directives = self._follow(
            (self._build / unit.source).resolve(), Reach.ALWAYS, macros, folders, visited
        )
        preambles = {} if any(map(_FORCED_INCLUDE.search, unit.flags)) else _preambles(directives, macros)
        for _ in directives:  # to visit the rest
            pass
        return Outline(preambles, sum(path.stat().st_size for path in visited))

    def _follow(
        self, path: Path, outer: Reach, macros: Macros, folders: Sequence[Path], visited: set[Path]
    ) -> Iterator[tuple[Directive, Reach]]:
        """The directives in the compiler's order, following the engine's own headers."""
        visited.add(path)
        for directive, reach in walk(self._parse(path), macros, outer):
            found = _find(directive, path.parent, folders) if reach else None
            if found is None or not found.is_relative_to(self._build.parent):
                yield directive, reach
            elif found not in visited:
                yield from self._follow(found, reach, macros, folders, visited)
            elif not _is_read_once(self._parse(found), macros):
                yield Directive(_CODE, "", directive.start, directive.end), reach


def _preambles(directives: Iterator[tuple[Directive, Reach]], macros: Macros) -> dict[str, Preamble]:
    """Up to the first thing that is not known to commute with a header."""
    preambles: dict[str, Preamble] = {}
    changed: set[str] = set()
    tested: set[str] = set()
    for directive, reach in directives:
        if directive.name in (*OPENERS, *BRANCHES):
            tested.update(_names_behind(directive.argument, macros))
        elif directive.name == "endif" or not reach:
            continue
        elif directive.name in ("define", "undef"):
            changed.add(parse_definition(directive.argument)[0])
        elif directive.header and reach is Reach.ALWAYS:
            preamble = Preamble((*preambles, directive.header), frozenset(changed), frozenset(tested))
            preambles.setdefault(directive.header, preamble)
        elif not (directive.name == "pragma" and _HARMLESS_PRAGMA.match(directive.argument)):
            break
    return preambles


def _names_behind(condition: str, macros: Macros) -> list[str]:
    """Those in it, and in the macros that it expands."""
    names = IDENTIFIER.findall(condition)
    for name in names:
        if macro := macros.definitions.get(name):
            names += {*IDENTIFIER.findall(macro.body)}.difference(names)
    return names


def _parse(path: Path) -> list[Directive]:
    """The directives, and a mark wherever there is code between them."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    plain, end, found = without_comments(text), 0, []
    for directive in (*read_directives(text), None):
        if plain[end : directive.start if directive else None].strip():
            found.append(Directive(_CODE, "", end, end))
        if directive:
            found.append(directive)
            end = directive.end
    return found


def _is_read_once(directives: Sequence[Directive], macros: Macros) -> bool:
    if not directives or (directives[0].name, directives[0].argument) == ("pragma", "once"):
        return True
    as_guarded = walk(directives, Macros({directives[0].argument: ""}))
    is_guarded = directives[0].name == "ifndef" and macros.is_defined(directives[0].argument) is True
    return is_guarded and all(not reach or each is directives[-1] for each, reach in as_guarded)


def _find(directive: Directive, beside: Path, folders: Sequence[Path]) -> Path | None:
    if not (header := directive.header):
        return None
    searched = (beside, *folders) if directive.argument.startswith('"') else folders
    return next((path.resolve() for folder in searched if (path := folder / header).is_file()), None)


def _command_line(unit: Unit, build: Path) -> tuple[Macros, list[Path]]:
    macros = Macros(undefined=("__CUDACC__", "__CUDA_ARCH__", "_WIN32", "_MSC_VER"))
    for flag, following in pairwise((*unit.flags, "")):
        value = flag[2:] or following
        if flag.startswith("-D"):
            macros.define(*parse_definition(value.replace("=", " ", 1) + ("" if "=" in value else " 1")))
        elif flag.startswith("-U"):
            macros.undefine(value)
    folders = [
        build / (flag.removeprefix(option) or following)
        for option in ("-iquote", "-I", "-isystem", "-idirafter")
        for flag, following in pairwise((*unit.flags, ""))
        if flag.startswith(option)
    ]
    return macros, folders
