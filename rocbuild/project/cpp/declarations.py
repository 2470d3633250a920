"""The declarations at namespace level in preprocessed-looking code, each with its name and extent."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from rocbuild.project.cpp.lexing import IDENTIFIER, arguments, blank, closing, skip_space

Kind = Literal["function", "prototype", "type", "variable", "macro"]

_MARK = re.compile(r"[;{}(]")
_NAMESPACE = re.compile(r'(?:inline\s+)?namespace\b\s*([\w:]*)\s*\{|extern\s*"[^"]*"\s*\{')
_MACRO_CALL = re.compile(r"([A-Z_][A-Z0-9_]*)\s*\(")
_TYPE = re.compile(
    r"\s*(?:typedef\s+)?(?:class|struct|union|enum)\b(?:\s+class\b)?(?:\s+__\w+)*\s*(\w*)[^(]*$"
)
_CALLED = re.compile(r"(?<!\w)((?:\w+\s*::\s*)*~?\w+)\s*$")
_ATTRIBUTE = re.compile(
    r"(?=\[\[)|\b(?:__launch_bounds__|__attribute__|__declspec|__align__|alignas|decltype|noexcept)\s*(?=\()"
)
_QUALIFIERS = frozenset(("const", "volatile", "struct", "__restrict__", "__restrict"))
_BUILTIN_TYPES = frozenset(("int", "long", "short", "char", "unsigned", "double", "float", "bool"))


@dataclass(frozen=True)
class Declaration:
    kind: Kind
    """`function` is a definition; `macro` is the use of one, which may declare anything."""
    name: str
    scope: tuple[str, ...]
    """The namespaces and classes around the name; an unnamed namespace is an empty string."""
    start: int
    end: int
    head: str
    """The code before the body."""
    opening: int | None = None
    """Where in the head a function's parameters start."""

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return () if self.opening is None else parameter_types(self.head, self.opening)

    @property
    def body(self) -> int:
        return self.start + len(self.head)

    @property
    def internal(self) -> bool:
        """Whether no other source file can refer to it."""
        return "" in self.scope or bool(re.search(r"\b(?:static|__device__)\b", self.head))

    @property
    def instantiates(self) -> bool:
        """Whether it is a template's explicit instantiation, or the `extern` announcement of one."""
        return bool(re.match(r"(?:extern\s+)?template\s+\w", self.head))

    @property
    def on_device(self) -> bool:
        return bool(re.search(r"__(?:device|global)__|DEVICE|\bDINLINE\b", self.head))


def read_declarations(code: str, scope: tuple[str, ...] = ()) -> Iterator[Declaration]:
    """`code` holds no comments, literals or directives: see `lexing.without_literals`."""
    scopes, position = [scope], 0
    while (start := skip_space(code, position)) < len(code):
        if code[start] in ";}":
            position = start + 1
            if code[start] == "}" and len(scopes) > 1:
                scopes.pop()
        elif opened := _NAMESPACE.match(code, start):
            scopes.append(scopes[-1] + (() if opened[1] is None else tuple(opened[1].split("::"))))
            position = opened.end()
        else:
            declaration = _macro_use(code, start, scopes[-1]) or _declaration(code, start, scopes[-1])
            position = declaration.end
            yield declaration


def parameter_types(code: str, opening: int) -> tuple[str, ...]:
    """Each parameter's type, reduced to unqualified words so that two spellings compare equal."""
    types = []
    for start, end in arguments(code, opening, templates=True):
        words = IDENTIFIER.findall(re.sub(r"\w*\s*::", "", code[start:end].partition("=")[0]))
        words = [word for word in words if word not in _QUALIFIERS]
        is_named = re.search(r"\w\s*$", code[start:end].partition("=")[0]) and len(words) > 1
        types.append(" ".join(words[:-1] if is_named and words[-1] not in _BUILTIN_TYPES else words))
    return () if types == ["void"] else tuple(types)


def _macro_use(code: str, start: int, scope: tuple[str, ...]) -> Declaration | None:
    call = _MACRO_CALL.match(code, start)
    if not call:
        return None
    end = closing(code, call.end() - 1)
    following = skip_space(code, end)
    if code.startswith("{", following):
        return Declaration("macro", call[1], scope, start, closing(code, following), code[start:following])
    stop = following + 1 if code.startswith(";", following) else end
    return Declaration("macro", call[1], scope, start, stop, code[start:end])


def _declaration(code: str, start: int, scope: tuple[str, ...]) -> Declaration:
    position, body = start, None
    while (mark := _MARK.search(code, position)) and mark[0] not in ";}":
        position = closing(code, mark.start())
        if mark[0] == "{":
            body = body or mark.start()
            function = _function(code, start, body, position, scope, "function")
            # In a constructor, braces may still be a member's initialiser.
            if function and not code.startswith((",", "{"), skip_space(code, position)):
                return function
    end = len(code) if mark is None else mark.end() if mark[0] == ";" else mark.start()
    if body is None and (prototype := _function(code, start, end, end, scope, "prototype")):
        return prototype
    head = code[start : body or end]
    outline = _outline(head)
    if declared := _TYPE.match(outline):
        name = declared[1] or "".join(re.findall(r"(\w+)\s*;$", code[start:end]))
        return Declaration("type", name, scope, start, end, head)
    if outline.startswith("using namespace"):
        return Declaration("variable", "", scope, start, end, head)
    names = IDENTIFIER.findall(re.split(r"[=\[]", outline)[0]) or [""]
    kind: Kind = "type" if names[0] in ("using", "typedef") else "variable"
    return Declaration(kind, names[-1], scope, start, end, head)


def _function(
    code: str, start: int, body: int, end: int, scope: tuple[str, ...], kind: Kind
) -> Declaration | None:
    head = code[start:body]
    outline = _outline(head)
    if "operator" in outline and "operator" in IDENTIFIER.findall(outline):
        return Declaration(kind, "operator", scope, start, end, head)
    openings = [found.start() for found in re.finditer(r"\(", re.split(r"(?<!:):(?!:)|->|=", outline)[0])]
    called = _CALLED.search(outline, 0, openings[-1]) if openings else None
    if not called or outline.startswith(("typedef", "static_assert")):
        return None
    *owners, name = re.split(r"\s*::\s*", called[1])
    return Declaration(kind, name, (*scope, *owners), start, end, head, openings[-1])


def _outline(head: str) -> str:
    """The head with attributes and template arguments hidden, and its parentheses emptied."""
    head = blank(head, [(found.start(), closing(head, found.end())) for found in _ATTRIBUTE.finditer(head)])
    hidden, position = [], 0
    while (position := head.find("(", position)) >= 0:
        end = closing(head, position)
        hidden.append((position + 1, end - 1))
        position = end
    head, found_more = blank(head, hidden), 1
    while found_more:
        head, found_more = re.subn(r"(?:\btemplate\s*)?<[^<>]*>", lambda found: " " * len(found[0]), head)
    return head
