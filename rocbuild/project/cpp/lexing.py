"""Views of C++ text that hide what is not code. Every view keeps each character at its offset."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

Span = tuple[int, int]

STRING = r'"(?:\\.|[^"\\\n])*"'
IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*")
_COMMENT_OR_LITERAL = re.compile(
    rf"""//(?:\\\n|[^\n])* | /\*.*?(?:\*/|\Z) | "(?<=R")(\w*)\(.*?\)\1" | {STRING}
    | '(?<![0-9A-Fa-f]')(?:\\.[^'\n]*|[^'\\\n])'""",
    re.DOTALL | re.VERBOSE,
)
_REMEMBERED_TEXTS = 1024
_NOT_SPACE = re.compile(r"\S")
_BRACKET = re.compile(r"[(){}\[\]]")
_BRACKET_OR_COMMA = re.compile(r"[(){}\[\]<,]|(?<!-)>")


def spaces(text: str) -> str:
    return "\n".join([" " * len(line) for line in text.split("\n")])


@lru_cache(maxsize=_REMEMBERED_TEXTS)
def without_comments(text: str) -> str:
    return _COMMENT_OR_LITERAL.sub(lambda found: spaces(found[0]) if found[0][0] == "/" else found[0], text)


@lru_cache(maxsize=_REMEMBERED_TEXTS)
def without_literals(text: str) -> str:
    """Hide comments, and the insides of string and character literals."""

    def hide(found: re.Match[str]) -> str:
        first = found[0][0]
        return spaces(found[0]) if first == "/" else first + spaces(found[0][1:-1]) + first

    return _COMMENT_OR_LITERAL.sub(hide, text)


def blank(text: str, spans: Iterable[Span]) -> str:
    pieces, done = [], 0
    for start, end in sorted(spans):
        if end > done:
            start = max(start, done)
            pieces += [text[done:start], spaces(text[start:end])]
            done = end
    return "".join(pieces) + text[done:]


def closing(code: str, opening: int) -> int:
    """The offset just past the bracket that closes the one at `opening`, or the end of the code."""
    depth = 0
    for bracket in _BRACKET.finditer(code, opening):
        depth += 1 if bracket[0] in "({[" else -1
        if depth == 0:
            return bracket.end()
    return len(code)


def arguments(code: str, opening: int, *, templates: bool = False) -> list[Span]:
    """The comma-separated parts in the bracket at `opening`. With `templates`, `<` and `>` nest too."""
    end = closing(code, opening) - 1
    parts, start, depth = [], opening + 1, 0
    for mark in _BRACKET_OR_COMMA.finditer(code, start, end):
        if mark[0] == ",":
            if depth == 0:
                parts.append((start, mark.start()))
                start = mark.end()
        elif templates or mark[0] not in "<>":
            depth += 1 if mark[0] in "({[<" else -1
    return [*parts, (start, end)] if parts or code[start:end].strip() else []


def skip_space(code: str, position: int) -> int:
    found = _NOT_SPACE.search(code, position)
    return found.start() if found else len(code)


def statement_end(code: str, start: int) -> int:
    """The offset just past the statement at `start`, with its body and any `else`."""
    start = skip_space(code, start)
    if code.startswith("{", start):
        return closing(code, start)
    if control := re.compile(r"(if|for|while|switch)\b\s*(?:constexpr\s*)?\(").match(code, start):
        end = statement_end(code, closing(code, control.end() - 1))
        otherwise = re.compile(r"\s*else\b").match(code, end) if control[1] == "if" else None
        return statement_end(code, otherwise.end()) if otherwise else end
    while mark := re.compile(r"[;({\[}]").search(code, start):
        if mark[0] in ";}":
            return mark.end() if mark[0] == ";" else mark.start()
        start = closing(code, mark.start())
    return len(code)


def statements(code: str, start: int, end: int) -> Iterator[Span]:
    """The simple statements between two offsets, those inside blocks and branches included."""
    opener = re.compile(r"[{};]|else\b|(?:if|for|while|switch)\b\s*(?:constexpr\s*)?\(")
    while (start := skip_space(code, start)) < end:
        if found := opener.match(code, start):
            start = closing(code, found.end() - 1) if found[0].endswith("(") else found.end()
            continue
        # A macro that brings its own semicolons is often written without one.
        macro = re.compile(r"[A-Z][A-Z0-9_]*\s*\(").match(code, start)
        stop = closing(code, macro.end() - 1) if macro else start
        if not macro or not re.compile(r"\s*[\w}]").match(code, stop):
            stop = statement_end(code, start)
        yield start, stop
        start = max(stop, start + 1)


def line_of(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
