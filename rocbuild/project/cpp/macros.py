"""What is known about macros: defined, undefined or unknown. Expands text and decides conditions."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from rocbuild.project.cpp.lexing import STRING, arguments, closing, skip_space, without_literals

_WORD = re.compile(rf"{STRING}|\b[A-Za-z_]\w*")
_DEFINITION = re.compile(r"(\w+)(?:\(([^)]*)\))?(.*)", re.DOTALL)
_DEFINED = re.compile(r"\bdefined\s*(?:\(\s*(\w+)\s*\)|(\w+))")
_UNKNOWN = "__rocbuild_unknown"
_MAX_DEPTH = 16
_MAX_EXPANSION = 1 << 20


@dataclass(frozen=True)
class Macro:
    body: str
    parameters: tuple[str, ...] | None = None


@lru_cache(maxsize=4096)
def parse_definition(argument: str) -> tuple[str, Macro]:
    """Split what follows `#define`."""
    found = _DEFINITION.match(argument)
    if not found:
        return "", Macro("")
    parameters = None if found[2] is None else tuple(re.findall(r"\w+|\.\.\.", found[2]))
    return found[1], Macro(found[3].strip(), parameters)


class Macros:
    """A name that is neither defined nor undefined is unknown: an unread header or a flag may define it."""

    def __init__(self, defined: Mapping[str, str] = {}, undefined: Iterable[str] = ()) -> None:
        self.definitions = {name: Macro(body) for name, body in defined.items()}
        self._defined = dict.fromkeys(undefined, False) | dict.fromkeys(defined, True)

    def define(self, name: str, macro: Macro, *, certain: bool = True) -> None:
        self.definitions[name] = macro
        if certain:
            self._defined[name] = True
        else:
            self._defined.pop(name, None)

    def undefine(self, name: str, *, certain: bool = True) -> None:
        if certain:
            self._defined[name] = False
        else:
            self._defined.pop(name, None)

    def is_defined(self, name: str) -> bool | None:
        return self._defined.get(name)

    def expand(self, text: str) -> str:
        """Expand each macro by its latest definition, even one that is uncertain or since undefined."""
        return _expand(text, self.definitions.get, frozenset())

    def holds(self, condition: str) -> bool | None:
        """The truth of what follows `#if`, or None where it depends on something unknown."""

        def settle(found: re.Match[str]) -> str:
            return {True: "1", False: "0", None: _UNKNOWN}[self.is_defined(found[1] or found[2])]

        def lookup(name: str) -> Macro | None:
            return {True: self.definitions.get(name), False: Macro("0"), None: None}[self.is_defined(name)]

        tokens = _TOKEN.findall(_expand(_DEFINED.sub(settle, condition), lookup, frozenset()))[::-1]
        try:
            value = _binary(tokens, 0)
        except (IndexError, ValueError, ZeroDivisionError, RecursionError):
            return None
        return None if tokens or value is None else bool(value)


def _expand(text: str, lookup: Callable[[str], Macro | None], active: frozenset[str]) -> str:
    if len(active) > _MAX_DEPTH:
        return text
    pieces, done, size = [], 0, 0
    for word in _WORD.finditer(text):
        macro = lookup(word[0]) if word.start() >= done and word[0] not in active else None
        if macro is None or size > _MAX_EXPANSION:
            continue
        body, end = macro.body, word.end()
        if macro.parameters is not None:
            opening = skip_space(text, end)
            if not text.startswith("(", opening):
                continue
            code = without_literals(text)
            values = [text[start:stop].strip() for start, stop in arguments(code, opening)]
            body = _substitute(macro, values, lambda value: _expand(value, lookup, active))
            end = closing(code, opening)
        pieces += [text[done : word.start()], _expand(body, lookup, active | {word[0]})]
        size += len(pieces[-1])
        done = end
    return "".join(pieces) + text[done:]


def _substitute(macro: Macro, values: list[str], expand: Callable[[str], str]) -> str:
    names = macro.parameters or ()
    given = dict(zip(names, values, strict=False))
    if "..." in names:
        given["__VA_ARGS__"] = ", ".join(values[len(names) - 1 :])

    def replace(found: re.Match[str]) -> str:
        before, name, after = found.groups()
        if name not in given:
            return found[0]
        if before == "#":
            return '"' + given[name].replace("\\", "\\\\").replace('"', '\\"') + '"'
        return (before or "") + (given[name] if before or after else expand(given[name]))

    body = re.sub(r"\s*##\s*", "##", macro.body)
    return re.sub(rf"{STRING}|(?:(##?)\s*)?\b(\w+)(?=(##)?)", replace, body).replace("##", "")


_TOKEN = re.compile(r"\w+|&&|\|\||[<>=!]=|\S")
_LEVELS = (("||",), ("&&",), ("==", "!="), ("<", ">", "<=", ">="), ("+", "-"), ("*", "/", "%"))
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
}


def _binary(tokens: list[str], level: int) -> int | None:
    """Evaluate from the end of the reversed `tokens`, consuming them. None stands for unknown."""
    if level == len(_LEVELS):
        return _operand(tokens)
    left = _binary(tokens, level + 1)
    while tokens and tokens[-1] in _LEVELS[level]:
        left = _combine(tokens.pop(), left, _binary(tokens, level + 1))
    return left


def _combine(symbol: str, left: int | None, right: int | None) -> int | None:
    if symbol == "||" and (left or right):
        return 1
    if symbol == "&&" and 0 in (left, right):
        return 0
    if left is None or right is None:
        return None
    return int(_OPERATORS[symbol](left, right)) if symbol in _OPERATORS else int(symbol == "&&")


def _operand(tokens: list[str]) -> int | None:
    token = tokens.pop()
    if token in ("!", "-"):
        value = _operand(tokens)
        return None if value is None else int(not value) if token == "!" else -value
    if token == "(":
        value = _binary(tokens, 0)
        if tokens.pop() != ")":
            raise ValueError(token)
        return value
    if token[0].isdigit():
        return int(token.rstrip("uUlL"), 0)
    if tokens and tokens[-1] == "(":  # __has_include(...) and the like
        while tokens.pop() != ")":
            pass
    return {"true": 1, "false": 0}.get(token)
