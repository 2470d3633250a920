"""Find the code that takes the wave size for a constant."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rocbuild.project.cpp.declarations import Declaration, read_declarations
from rocbuild.project.cpp.directives import OPENERS, Directive, Reach
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import Span, blank
from rocbuild.project.cpp.macros import parse_definition

_BUILTIN = re.compile(r"(?<![.\w])(?<!->)(?:warpSize|__AMDGCN_WAVEFRONT_SIZE(?:__)?)\b")
_OWN_VARIABLE = re.compile(r"\b(?:int|unsigned|auto|\w+_t)\s+warpSize\b")
_WAVE_NAME = re.compile(r"\w*WA(?:RP|VE|VEFRONT)_?SIZE\w*", re.IGNORECASE)
_ARCH_TEST = re.compile(r"__GFX\d+__|__gfx\w+__")
_CONSTANT_CONTEXT = re.compile(
    r"\b(?:constexpr|static_assert|__shared__|__launch_bounds__|case|const)\b|\w\s*<"
)


@dataclass(frozen=True)
class Origin:
    """A place at which a file learns the wave size."""

    file: File
    span: Span
    name: str
    """The macro that holds the size, or the builtin itself."""
    host_value: int
    """What the host pass, which has no arch, gets from it."""
    is_builtin: bool


def origins(file: File) -> Iterator[Origin]:
    if "warpSize" in file.text or "WAVEFRONT_SIZE" in file.text:
        yield from _builtins(file)
    if "__GFX" in file.text or "__gfx" in file.text:
        yield from _per_arch_macros(file)


def uses(file: File, name: str) -> Iterator[re.Match[str]]:
    return re.finditer(rf"(?<![.\w])(?<!->){name}\b", file.code)


def members(file: File) -> Iterator[tuple[Declaration, bool]]:
    """Each declaration, with those inside types in their type's place, and whether it is inside one."""
    for declaration in read_declarations(file.code):
        if declaration.kind == "type" and file.code.startswith("{", declaration.body):
            inside = blank(file.code[: declaration.end], [(0, declaration.body + 1)])
            inside = re.sub(r"\b(?:public|private|protected)\s*:", lambda found: " " * len(found[0]), inside)
            yield from ((member, True) for member in read_declarations(inside))
        else:
            yield declaration, False


def used_on_host(file: File, name: str) -> bool:
    places = [use.start() for use in uses(file, name)]
    return bool(places) and any(
        not declaration.on_device and declaration.start <= place < declaration.end
        for declaration, _ in members(file)
        for place in places
    )


def used_as_constant(file: File, name: str) -> bool:
    for use in uses(file, name):
        start = max(file.code.rfind(mark, 0, use.start()) for mark in ";{}")
        context = _CONSTANT_CONTEXT.findall(file.code, start + 1, use.start())
        closes_arguments = re.compile(r"[^;(){}<]*>").match(file.code, use.end())
        if any(word != "const" and (closes_arguments or not word.endswith("<")) for word in context):
            return True
    return False


def _builtins(file: File) -> Iterator[Origin]:
    for found in _BUILTIN.finditer(file.possible):
        directive = next((d for d, _ in file.directives if d.start <= found.start() < d.end), None)
        is_own = found[0] == "warpSize" and _OWN_VARIABLE.search(file.code)
        is_probe = re.search(r"(?:defined[\s(]*|ifn?def\s+)$", file.possible[: found.start()][-20:])
        name = parse_definition(directive.argument)[0] if directive and directive.name == "define" else ""
        if not is_own and not is_probe:
            yield Origin(file, found.span(), name or found[0], 64, is_builtin=True)


def _per_arch_macros(file: File) -> Iterator[Origin]:
    """`#if <an arch> / #define WARP_SIZE 64 / #else / #define WARP_SIZE 32`: the host gets the last."""
    groups: list[list[Directive]] = []
    for directive, reach in file.directives:
        if directive.name in OPENERS:
            groups.append([directive])
        elif directive.name == "endif" and groups:
            yield from _sizes_in(file, groups.pop())
        elif groups and reach is not Reach.NEVER:
            groups[-1].append(directive)


def _sizes_in(file: File, group: list[Directive]) -> Iterator[Origin]:
    if not any(_ARCH_TEST.search(d.argument) for d in group if d.name != "define"):
        return
    defined = [(d, *parse_definition(d.argument)) for d in group if d.name == "define"]
    named = [(d, name, macro.body) for d, name, macro in defined if _WAVE_NAME.fullmatch(name)]
    sizes = [(d, name, body) for d, name, body in named if body in ("32", "64")]
    if len({size for *_, size in sizes}) == 2:
        for directive, name, size in sizes:
            start = file.possible.rindex(size, directive.start, directive.end)
            yield Origin(file, (start, start + 2), name, int(sizes[-1][2]), is_builtin=False)
