"""Reading a CMake script without running it: which commands would it reach, given some variables?

A condition that depends on anything not given is unknown, and both of its branches may be reached.
Functions, macros and loops are not expanded: what they may have set becomes unknown.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from operator import eq, ge, gt, le, lt

from rocbuild.base.versions import parse_version
from rocbuild.project.cpp.directives import Branches, Reach
from rocbuild.project.paths import matching

UNKNOWN = "\0"
"""Stands for any text, or for any number of items."""

Items = tuple[tuple[str, Reach], ...]
"""A list, with how sure it is to hold each item."""

_TOKEN = re.compile(
    r"""\#\[(=*)\[.*?\]\1\] | \#[^\n]*
      | \[(=*)\[(?P<bracket>.*?)\]\2\]
      | "(?P<quoted>(?:[^"\\]|\\.)*+)"
      | (?P<word>[()] | (?:[^\s()\#"\\]|\\.)(?:[^\s()\#"\\]|\\.|"[^"\n]*")*+)""",
    re.VERBOSE | re.DOTALL,
)
_REFERENCE = re.compile(r"\$\{([\w./+-]*)\}|\$(ENV\{[^{}]*\})")
_FALSE = re.compile(r"(?i)0|off|no|false|n|ignore|(.*-)?notfound|")
_TRUE = re.compile(r"(?i)on|yes|true|y|\d+")
_ORDERS = {"EQUAL": eq, "LESS": lt, "LESS_EQUAL": le, "GREATER": gt, "GREATER_EQUAL": ge}
_ANYTHING: Items = ((UNKNOWN, Reach.MAYBE),)
_MAX_DEPTH = 16
_MAX_ITEMS = 10_000
_MAX_LENGTH = 1 << 16


@dataclass(frozen=True)
class Word:
    text: str
    quoted: bool = False
    span: tuple[int, int] = field(default=(0, 0), compare=False)
    """With its quotes."""


Command = tuple[str, tuple[Word, ...]]


@dataclass(frozen=True)
class Call:
    """A command that the script reaches."""

    name: str
    items: Items
    reach: Reach
    file: str
    folder: str
    """The source folder from which its relative paths start."""

    @property
    def arguments(self) -> list[str]:
        return [text for text, _ in self.items]


@lru_cache(maxsize=64)
def read_commands(text: str) -> tuple[Command, ...]:
    """Each command's name, in lower case, and its words as they are written."""
    commands, name, depth = [], "", 0
    words: list[Word] = []
    for match in _TOKEN.finditer(text):
        if match.lastgroup is None:
            continue
        word = Word(match[match.lastgroup], match.lastgroup != "word", match.span())
        step = 0 if word.quoted else {"(": 1, ")": -1}.get(word.text, 0)
        if depth == 0:
            name, words = name if step else word.text.lower(), []
        elif depth + step == 0:
            commands.append((name, tuple(words)))
        else:
            words.append(word)
        depth = max(0, depth + step)
    return tuple(commands)


def place(folder: str, value: str) -> str:
    """A path from the tree's root. In a script's values, a leading slash stands for that root."""
    return posixpath.normpath(posixpath.join("/", folder, value)).lstrip("/")


class Script:
    """One pass over a script and the files that it includes. `ENV{NAME}` names a variable of the shell."""

    def __init__(
        self, read: Callable[[str], str | None], variables: Mapping[str, str], paths: Collection[str] = ()
    ) -> None:
        self._read = read
        self._paths = paths
        self._variables = {name: _split(value) for name, value in variables.items()}
        self._seen: set[str] = set()
        self.calls: list[Call] = []
        self._bodies: dict[str, tuple[str, list[Command]]] = {}
        self.unread: list[Call] = []
        """The commands of the functions and macros that are called, with their words as written."""

    def run(self, path: str, folder: str = "", outer: Reach = Reach.ALWAYS, depth: int = 0) -> "Script":
        text = self._read(path) if depth < _MAX_DEPTH and path not in self._seen else None
        self._seen.add(path)
        branches, nesting = Branches(outer), 0
        body: list[Command] = []
        for name, words in read_commands(text or ""):
            if not nesting and name in ("function", "macro") and words:
                self._bodies[words[0].text.lower()] = name, (body := [])
            nesting += name in ("function", "macro") and bool(words)
            if nesting:
                nesting -= name in ("endfunction", "endmacro")
                body.append((name, words))
            elif name in ("if", "foreach", "while"):
                branches.enter(self._test(words) if name == "if" and branches.reach else None)
                if name == "foreach" and words:
                    self._variables[words[0].text] = _ANYTHING
            elif name in ("elseif", "else"):
                branches.otherwise(name == "else" or self._test(words))
            elif name in ("endif", "endforeach", "endwhile"):
                branches.leave()
            elif name == "return" and branches.reach is Reach.ALWAYS:
                break
            elif branches.reach:
                self._variables["CMAKE_CURRENT_SOURCE_DIR"] = _split(f"/{folder}/.")
                self._variables["CMAKE_CURRENT_LIST_DIR"] = _split(f"/{posixpath.dirname(path)}/.")
                items = tuple(item for word in words for item in self._items(word.text))[:_MAX_ITEMS]
                self.calls.append(Call(name, items, branches.reach, path, folder))
                self._execute(self.calls[-1], depth)
        return self

    def values(self, name: str) -> tuple[str, ...]:
        """The items that a list variable is known to be able to hold."""
        return tuple(text for text, _ in self._variables.get(name, ()) if UNKNOWN not in text)

    def _execute(self, call: Call, depth: int) -> None:
        items, reach = call.items, call.reach
        match call.name, call.arguments:
            case "set", [name, *rest] if "CACHE" not in rest:
                self._assign(name, items[1:], reach)
            case "set", [name, *rest] if name not in self._variables or "FORCE" in rest:
                self._assign(name, items[1 : 1 + rest.index("CACHE")], reach)
            case "option", [name, *_] if name in self._variables:
                pass
            case ("set", _) | ("list", ["REMOVE_DUPLICATES" | "REVERSE" | "SORT", *_]):
                pass
            case "list", ["APPEND" | "PREPEND", name, *_]:
                self._variables[name] = self._variables.get(name, ()) + _at_most(reach, items[2:])
            case "list", ["REMOVE_ITEM", name, *gone] if UNKNOWN not in "".join(gone):
                sure = dict(_at_most(reach, items[2:]))
                self._variables[name] = tuple(
                    (text, Reach.MAYBE if text in sure else held)
                    for text, held in self._variables.get(name, _ANYTHING)
                    if sure.get(text) is not Reach.ALWAYS
                )
            case "file", ["GLOB" | "GLOB_RECURSE" as kind, name, *rest] if UNKNOWN not in "".join(rest):
                deeper = "**/" if kind == "GLOB_RECURSE" else ""
                globs = [re.sub(r"[^/]*$", rf"{deeper}\g<0>", place(call.folder, g), count=1) for g in rest]
                self._assign(name, [(f"/{path}", reach) for path in matching(self._paths, globs)], reach)
            case "include", [file, *_]:
                is_module = re.fullmatch(r"[\w-]+", file)
                modules = matching(self._paths, [f"**/{file}.cmake"]) if is_module else []
                self.run(modules[0] if modules else place(call.folder, file), call.folder, reach, depth + 1)
            case "add_subdirectory", [folder, *_]:
                folder = place(call.folder, folder)
                self.run(place(folder, "CMakeLists.txt"), folder, reach, depth + 1)
            case command, [name, *_] if command.startswith("hipify"):  # it returns the sources, translated
                self._assign(name, items[1:], reach)
            case command, named:
                results = named[:1] if command in self._bodies else []
                for name in {*self._variables.keys() & named, *results, *self._set_by(command, call, set())}:
                    self._assign(name, _ANYTHING, Reach.MAYBE)

    def _set_by(self, command: str, call: Call, entered: set[str]) -> Iterator[str]:
        """The caller's variables that a function or macro may set. Its commands are noted as unread."""
        kind, body = self._bodies.get(command, ("", [])) if command not in entered else ("", [])
        entered.add(command)
        for name, words in body:
            texts = [word.text for word in words]
            self.unread.append(replace(call, name=name, items=_split(";".join(texts)), reach=Reach.MAYBE))
            if name in ("set", "list") and (kind == "macro" or "PARENT_SCOPE" in texts):
                yield from texts[1:2] if name == "list" else texts[:1]
            inner = list(self._set_by(name, call, entered))
            if kind == "macro":
                yield from inner

    def _assign(self, name: str, items: Iterable[tuple[str, Reach]], reach: Reach) -> None:
        before = () if reach is Reach.ALWAYS else self._variables.get(name, ())
        self._variables[name] = _at_most(reach, (*before, *items))

    def _items(self, text: str) -> Items:
        if whole := _REFERENCE.fullmatch(text):
            return self._variables.get(whole[1] or whole[2], _ANYTHING)
        return _split(self._expand(text))

    def _value(self, name: str, default: str = UNKNOWN) -> str:
        items = self._variables.get(name, _split(default))
        return ";".join(text if reach is Reach.ALWAYS else UNKNOWN for text, reach in items)

    def _expand(self, text: str) -> str:
        for _ in range(_MAX_DEPTH):
            text, found = _REFERENCE.subn(lambda match: self._value(match[1] or match[2]), text)
            if not found or len(text) > _MAX_LENGTH:
                break
        return UNKNOWN if "${" in text or len(text) > _MAX_LENGTH else text

    def _test(self, words: Iterable[Word]) -> bool | None:
        """Reduce the innermost parentheses first, as CMake does."""
        groups: list[list[Word]] = [[]]
        for word in words:
            if word == Word("("):
                groups.append([])
            elif word == Word(")"):
                inner = ("FALSE", UNKNOWN, "TRUE")[self._flat_test(groups.pop())]
                groups[-1].append(Word(inner))
            else:
                groups[-1].append(Word(self._expand(word.text), word.quoted))
        return (False, None, True)[self._flat_test(groups[0])]

    def _flat_test(self, words: list[Word]) -> Reach:
        """AND and OR bind equally, from left to right."""
        truth, joint, start = Reach.ALWAYS, "AND", 0
        for end, word in enumerate([*words, Word("AND")]):
            if word in (Word("AND"), Word("OR")):
                term = Reach.of(self._term(words[start:end]))
                truth = min(truth, term) if joint == "AND" else max(truth, term)
                joint, start = word.text, end + 1
        return truth

    def _term(self, words: list[Word]) -> bool | None:
        match words:
            case [Word("NOT", False), *rest]:
                truth = self._term(rest[:_MAX_DEPTH])
                return None if truth is None else not truth
            case [Word("DEFINED", False), name]:
                return UNKNOWN not in self._value(name.text) or None
            case [word] if _TRUE.fullmatch(word.text) or _FALSE.fullmatch(word.text):
                return not _FALSE.fullmatch(word.text)
            case [word]:
                return None if UNKNOWN in (value := self._value(word.text)) else not _FALSE.fullmatch(value)
            case [left, test, right]:
                return _compare(self._operand(left), test.text, self._operand(right))
        return None

    def _operand(self, word: Word) -> str:
        unset = UNKNOWN if re.fullmatch(r"[A-Za-z]\w*_\w+", word.text) else word.text  # looks like a variable
        return word.text if word.quoted else self._value(word.text, unset)


def _split(text: str) -> Items:
    return tuple((item, Reach.ALWAYS) for item in text.split(";") if item)


def _at_most(reach: Reach, items: Items) -> Items:
    return tuple((text, min(reach, held)) for text, held in items)


def _compare(left: str, test: str, right: str) -> bool | None:
    if UNKNOWN in left or UNKNOWN in right:
        return None
    if test == "STREQUAL":
        return left == right
    if test == "MATCHES" and re.fullmatch(r"[\w|^$]+", right):
        return re.search(right, left) is not None
    order, one, other = _ORDERS.get(test.removeprefix("VERSION_")), parse_version(left), parse_version(right)
    return order(one, other) if order and one and other else None
