"""Reading a CMake script without running it: which commands would it reach, given some variables?

Conditions have three values. One that depends on anything not given is unknown, and both of its
branches count as reachable. Functions, macros and loops are not expanded.
"""

import operator
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from rocbuild.base.versions import parse_version

Truth = bool | None

_TOKEN = re.compile(
    r"""\#\[(=*)\[.*?\]\1\] | \#[^\n]*
      | \[(=*)\[(?P<bracket>.*?)\]\2\]
      | "(?P<quoted>(?:[^"\\]|\\.)*+)"
      | (?P<word>[()] | (?:[^\s()\#"\\]|\\.)(?:[^\s()\#"\\]|\\.|"[^"\n]*")*+)""",
    re.VERBOSE | re.DOTALL,
)
_REFERENCE = re.compile(r"\$\{([\w./+-]*)\}")
_FALSE = re.compile(r"(?i)0|off|no|false|n|ignore|(.*-)?notfound|")
_TRUE = re.compile(r"(?i)on|yes|true|y|\d+")
_ORDERS = {
    "EQUAL": operator.eq,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
}
_UNKNOWN = "\0"
_MAX_DEPTH = 16


@dataclass(frozen=True)
class Command:
    name: str
    """In lower case."""
    arguments: tuple[str, ...]
    """With variables expanded and lists split; those with an unknown value are left out."""


@dataclass(frozen=True)
class _Word:
    text: str
    quoted: bool = False


@dataclass
class _Branch:
    live: Truth
    taken: Truth
    """Whether this or an earlier branch of the same `if` was taken."""


class Script:
    """One pass over a script and the files that it includes. `variables` holds the values at its end."""

    def __init__(self, read: Callable[[str], str | None], variables: Mapping[str, str]) -> None:
        self._read = read
        self.variables = dict(variables)
        self.commands: list[Command] = []
        self._seen: set[str] = set()

    def run(self, path: str, live: Truth = True, depth: int = 0) -> "Script":
        text = self._read(path) if depth < _MAX_DEPTH and path not in self._seen else None
        self._seen.add(path)
        branches = [_Branch(live, live)]
        for name, words in _without_definitions(_statements(text or "")):
            self.variables["CMAKE_CURRENT_LIST_DIR"] = posixpath.dirname(path) or "."
            if self._branch(name, words, branches):
                continue
            reached = _all(*(branch.live for branch in branches))
            if reached is False:
                continue
            if name == "return" and _all(*(branch.live for branch in branches[1:])):
                break
            self._execute(name, words, reached, depth)
        return self

    def values(self, name: str) -> tuple[str, ...]:
        """The known items of a list variable."""
        return tuple(
            item for item in self.variables.get(name, "").split(";") if item and _UNKNOWN not in item
        )

    def _branch(self, name: str, words: list[_Word], branches: list[_Branch]) -> bool:
        if name in ("if", "foreach", "while"):
            truth = self._test(words) if name == "if" else None
            branches.append(_Branch(truth, truth))
        elif name in ("elseif", "else") and len(branches) > 1:
            truth, last = self._test(words) if name == "elseif" else True, branches[-1]
            branches[-1] = _Branch(_all(_not(last.taken), truth), _any(last.taken, truth))
        elif name in ("endif", "endforeach", "endwhile") and len(branches) > 1:
            branches.pop()
        else:
            return False
        return True

    def _execute(self, name: str, words: list[_Word], reached: Truth, depth: int) -> None:
        items = [item for word in words for item in self._expand(word.text).split(";") if item]
        self.commands.append(Command(name, tuple(item for item in items if _UNKNOWN not in item)))
        if name == "set" and items:
            if "CACHE" not in items:
                self._assign(items[0], items[1:], reached)
            elif items[0] not in self.variables:
                self._assign(items[0], items[1 : items.index("CACHE")], reached)
        elif name == "list" and len(items) > 2 and items[0] == "APPEND":
            before = self.variables.get(items[1], _UNKNOWN)
            self.variables[items[1]] = ";".join([before, *(items[2:] if reached else [_UNKNOWN])])
        elif name in ("include", "add_subdirectory") and items:
            path = items[0] if name == "include" else f"{items[0]}/CMakeLists.txt"
            self.run(posixpath.normpath(path), reached, depth + 1)

    def _assign(self, name: str, items: list[str], reached: Truth) -> None:
        self.variables[name] = ";".join(items) if reached else _UNKNOWN

    def _expand(self, text: str) -> str:
        text = re.sub(r"\$ENV\{[^{}]*\}", _UNKNOWN, text)
        for _ in range(_MAX_DEPTH):
            text, found = _REFERENCE.subn(lambda match: self.variables.get(match[1], _UNKNOWN), text)
            if not found:
                break
        return _UNKNOWN if "${" in text or len(text) > 1 << 16 else text

    def _test(self, words: list[_Word]) -> Truth:
        """Reduce the innermost parentheses first, as CMake does."""
        groups: list[list[_Word]] = [[]]
        for word in words:
            if word == _Word("("):
                groups.append([])
            elif word == _Word(")"):
                inner = {True: "TRUE", False: "FALSE", None: _UNKNOWN}[self._flat_test(groups.pop())]
                groups[-1].append(_Word(inner))
            else:
                groups[-1].append(_Word(self._expand(word.text), word.quoted))
        return self._flat_test(groups[0])

    def _flat_test(self, words: list[_Word]) -> Truth:
        """AND and OR bind equally, from left to right."""
        truth: Truth = True
        combine, start = _all, 0
        for end, word in enumerate([*words, _Word("AND")]):
            if word in (_Word("AND"), _Word("OR")):
                truth = combine(truth, self._term(words[start:end]))
                combine, start = _all if word.text == "AND" else _any, end + 1
        return truth

    def _term(self, words: list[_Word]) -> Truth:
        match words:
            case [_Word("NOT", False), *rest]:
                return _not(self._term(rest[:_MAX_DEPTH]))
            case [_Word("DEFINED", False), name]:
                return True if self.variables.get(name.text, _UNKNOWN) != _UNKNOWN else None
            case [word] if _TRUE.fullmatch(word.text) or _FALSE.fullmatch(word.text):
                return not _FALSE.fullmatch(word.text)
            case [word]:
                value = self.variables.get(word.text, _UNKNOWN)
                return None if _UNKNOWN in value else not _FALSE.fullmatch(value)
            case [left, test, right]:
                return _compare(self._operand(left), test.text, self._operand(right))
        return None

    def _operand(self, word: _Word) -> str:
        looks_like_a_variable = not word.quoted and re.fullmatch(r"[A-Za-z]\w*_\w+", word.text)
        fallback = _UNKNOWN if looks_like_a_variable else word.text
        return word.text if word.quoted else self.variables.get(word.text, fallback)


def _compare(left: str, test: str, right: str) -> Truth:
    if _UNKNOWN in left or _UNKNOWN in right:
        return None
    if test == "STREQUAL":
        return left == right
    if test == "MATCHES" and re.fullmatch(r"[\w|^$]+", right):
        return re.search(right, left) is not None
    order, one, other = _ORDERS.get(test.removeprefix("VERSION_")), parse_version(left), parse_version(right)
    return order(one, other) if order and one and other else None


def _not(truth: Truth) -> Truth:
    return None if truth is None else not truth


def _all(*truths: Truth) -> Truth:
    return False if False in truths else None if None in truths else True


def _any(*truths: Truth) -> Truth:
    return _not(_all(*map(_not, truths)))


def _statements(text: str) -> Iterator[tuple[str, list[_Word]]]:
    name, depth = "", 0
    words: list[_Word] = []
    for match in _TOKEN.finditer(text):
        if match.lastgroup is None:
            continue
        word = _Word(match[match.lastgroup], quoted=match.lastgroup != "word")
        step = 0 if word.quoted else {"(": 1, ")": -1}.get(word.text, 0)
        if depth == 0:
            name, words = name if step else word.text.lower(), []
        elif depth + step == 0:
            yield name, words
        else:
            words.append(word)
        depth = max(0, depth + step)


def _without_definitions(statements: Iterator[tuple[str, list[_Word]]]) -> Iterator[tuple[str, list[_Word]]]:
    nesting = 0
    for name, words in statements:
        nesting += name in ("function", "macro")
        if not nesting:
            yield name, words
        nesting -= nesting > 0 and name in ("endfunction", "endmacro")
