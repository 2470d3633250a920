"""What a source does before it includes a header. That decides whether the header can be precompiled."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from rocbuild.compiler.unit import Unit
from rocbuild.project.cpp.directives import BRANCHES, OPENERS, Directive, Reach, read_directives, walk
from rocbuild.project.cpp.lexing import without_comments
from rocbuild.project.cpp.macros import Macros, parse_definition

_CODE = "<code>"
_INERT = re.compile(r"\b(__align__|alignas|static_assert)\((?:[^()]|\([^()]*\))*\)|\busing \w+ =")
_HARMLESS_PRAGMA = re.compile(r"once|unroll|nv_|message|(clang|GCC) diagnostic")


@dataclass(frozen=True)
class Preamble:
    changed: frozenset[str]
    """The macros defined or undefined so far. The header must not mention them."""
    tested: frozenset[str]
    """The names in conditions so far. The header must not define them."""


@dataclass(frozen=True)
class Outline:
    preambles: Mapping[str, Preamble]
    """For each outside header that the source is sure to include, what precedes it."""
    before_calls: frozenset[str]
    """Those that come before its first call. Moving any other up could change a call's overload."""
    size: int
    """The bytes of the engine's own code that the source reads: a guess at how long it compiles."""


class Outliner:
    def __init__(self, build: Path) -> None:
        self._build = build
        self._parsed: dict[Path, Sequence[Directive]] = {}

    def outline(self, unit: Unit) -> Outline:
        if not (self._build / unit.source).is_file():
            return Outline({}, frozenset(), 0)  # for the compiler to report
        preambles: dict[str, Preamble] = {}
        changed: set[str] = set()
        tested: set[str] = set()
        visited: set[Path] = set()
        before_calls: frozenset[str] | None = None
        macros, folders = _command_line(unit, self._build)
        in_order = not any(flag.startswith(("-include", "-imacros")) for flag in unit.flags)
        for directive, reach in self._follow(
            self._build / unit.source, Reach.ALWAYS, macros, folders, visited
        ):
            if directive.name in ("define", "undef") and reach:
                changed.add(parse_definition(directive.argument)[0])
            elif directive.name in (*OPENERS, *BRANCHES):
                tested.update(re.findall(r"[A-Za-z_]\w*", directive.argument))
            elif directive.name == "pragma" and reach:
                in_order &= bool(_HARMLESS_PRAGMA.match(directive.argument))
            elif directive.name == _CODE and reach and before_calls is None:
                before_calls = frozenset(preambles)
            elif directive.name == "include" and reach and not directive.header:
                in_order = False
            elif directive.header and reach is Reach.ALWAYS and in_order:
                preambles.setdefault(directive.header, Preamble(frozenset(changed), frozenset(tested)))
        size = sum(path.stat().st_size for path in visited)
        return Outline(preambles, frozenset(preambles) if before_calls is None else before_calls, size)

    def _follow(
        self, path: Path, outer: Reach, macros: Macros, folders: Sequence[Path], visited: set[Path]
    ) -> Iterator[tuple[Directive, Reach]]:
        """The directives in the compiler's order, following the engine's own headers."""
        visited.add(path)
        if path not in self._parsed:
            self._parsed[path] = list(_with_code(path.read_text(encoding="utf-8-sig", errors="replace")))
        for directive, reach in walk(self._parsed[path], macros, outer):
            own = _find(directive, path.parent, folders) if reach else None
            if own is None:
                yield directive, reach
            elif own not in visited:
                yield from self._follow(own, reach, macros, folders, visited)


def _with_code(text: str) -> Iterator[Directive]:
    """The directives, and a mark wherever the code between them may call a function."""
    plain, end = without_comments(text), 0
    for directive in (*read_directives(text), Directive("", "", len(text), len(text))):
        if _may_call(plain[end : directive.start]):
            yield Directive(_CODE, "", end, directive.start)
        yield directive
        end = directive.end


def _may_call(code: str) -> bool:
    """Plain type definitions do not. Nearly everything else has a parenthesis or an assignment."""
    return bool(re.search(r"[(=]", _INERT.sub("", code)))


def _find(directive: Directive, beside: Path, folders: Sequence[Path]) -> Path | None:
    if not (header := directive.header):
        return None
    searched = (beside, *folders) if directive.argument.startswith('"') else folders
    return next((path.resolve() for folder in searched if (path := folder / header).is_file()), None)


def _command_line(unit: Unit, build: Path) -> tuple[Macros, list[Path]]:
    macros = Macros(undefined=("__CUDACC__", "__CUDA_ARCH__", "_WIN32", "_MSC_VER"))
    for flag in unit.flags:
        if flag.startswith("-D"):
            macros.define(*parse_definition(flag[2:].replace("=", " ", 1) + ("" if "=" in flag else " 1")))
        elif flag.startswith("-U"):
            macros.undefine(flag[2:])
    folders = [
        build / (flag.removeprefix(option) or following)
        for option in ("-iquote", "-I", "-isystem", "-idirafter")
        for flag, following in pairwise((*unit.flags, ""))
        if flag.startswith(option)
    ]
    # The engine's own are those beside the build folder.
    return macros, [folder for folder in folders if folder.resolve().is_relative_to(build.parent.resolve())]
