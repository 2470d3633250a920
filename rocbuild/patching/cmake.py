"""The commands of CMake files, and the sources that they give each target in a ROCm build."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rocbuild.patching.paths import matching
from rocbuild.patching.tree import Tree
from rocbuild.project.cpp.directives import Branches, Reach

SOURCE_SUFFIXES = (".cu", ".hip", ".cpp", ".cc", ".cxx", ".c")

_TOKEN = re.compile(
    r'\#\[(=*)\[.*?\]\1\]|\#[^\n]*|\[(=*)\[.*?\]\2\]|"(?:\\.|[^"\\])*"|[()]|(?:\\.|[^\s()\#"\\])+', re.DOTALL
)
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_TARGET_COMMAND = re.compile(r"\w*add_library|\w*add_module|target_sources")
_ROCM_VALUES = {r"\w*GPU_LANG": "HIP", r"\w*TARGET_DEVICE": "rocm"}
_ROCM_TRUTHS = {
    "HIP_FOUND": True,
    "PYTORCH_FOUND_HIP": True,
    "USE_ROCM": True,
    "CUDA_FOUND": False,
    "WIN32": False,
}


@dataclass(frozen=True)
class Argument:
    value: str
    start: int
    end: int


@dataclass(frozen=True)
class Command:
    name: str
    arguments: tuple[Argument, ...]
    start: int
    end: int


@dataclass(frozen=True)
class Listed:
    path: str
    target: str
    reach: Reach


def cmake_files(tree: Tree) -> list[str]:
    return [path for path in tree.paths if path.endswith((".cmake", "CMakeLists.txt"))]


@lru_cache(maxsize=64)
def read_commands(text: str) -> tuple[Command, ...]:
    commands: list[Command] = []
    arguments: list[Argument] = []
    name, depth = Argument("", 0, 0), 0
    for token in _TOKEN.finditer(text):
        if token[0].startswith("#"):
            continue
        word = Argument(token[0].strip('"'), *token.span())
        outer, depth = depth, max(0, depth + (token[0] == "(") - (token[0] == ")"))
        if outer and depth:
            arguments.append(word)
        elif outer:
            commands.append(Command(name.value.lower(), tuple(arguments), name.start, token.end()))
            arguments = []
        elif not depth:
            name = word
    return tuple(commands)


def listed_sources(tree: Tree, folder: str) -> list[Listed]:
    reader = _Reader(tree)
    reader.read(posixpath.join(folder, "CMakeLists.txt"), folder, Reach.ALWAYS)
    return reader.listed


class _Reader:
    """Follows lists, includes and the conditions that tell ROCm from CUDA. Any other condition may hold."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.lists: dict[str, dict[str, Reach]] = {}
        self.listed: list[Listed] = []
        self.seen: set[str] = set()

    def read(self, path: str, folder: str, outer: Reach) -> None:
        if path not in self.tree.paths or path in self.seen:
            return
        self.seen.add(path)
        branches = Branches(outer)
        for command in read_commands(self.tree.read(path)):
            words = [argument.value for argument in command.arguments]
            if command.name in ("if", "foreach", "while", "function", "macro"):
                branches.enter(_holds(words) if command.name == "if" else None)
            elif command.name in ("elseif", "else"):
                branches.otherwise(command.name == "else" or _holds(words))
            elif command.name.startswith("end"):
                branches.leave()
            elif branches.reach and words:
                for name in ("CMAKE_CURRENT_SOURCE_DIR", "PROJECT_SOURCE_DIR", "CMAKE_SOURCE_DIR"):
                    self.lists[name] = {f"/{folder}": Reach.ALWAYS}
                self.lists["CMAKE_CURRENT_LIST_DIR"] = {f"/{posixpath.dirname(path)}": Reach.ALWAYS}
                self._run(command.name, words, folder, branches.reach)

    def _run(self, name: str, words: list[str], folder: str, reach: Reach) -> None:
        first, second = words[0], "".join(words[1:2])
        if name == "set":
            values = self._values(words[1:], reach)
            self.lists[first] = values if reach is Reach.ALWAYS else self.lists.get(first, {}) | values
        elif name == "list":
            self._change_list(first, self.lists.setdefault(second, {}), words[2:], reach)
        elif name == "file" and first.startswith("GLOB"):
            globs = [_place(folder, value) for value in self._values(words[2:], reach)]
            globs = [re.sub(r"[^/]*$", r"**/\g<0>", g, count=1) for g in globs] if "REC" in first else globs
            self.lists[second] = {f"/{path}": reach for path in matching(self.tree.paths, globs)}
        elif name in ("include", "add_subdirectory"):
            for place in (_place(folder, value) for value in self._values([first], reach)):
                file = place if name == "include" else f"{place}/CMakeLists.txt"
                self.read(file, folder if name == "include" else place, reach)
        elif name.startswith("hipify"):  # Its first argument receives the translated sources.
            self.lists[first] = self._values(words[1:], reach)
        elif "SOURCES" in words or _TARGET_COMMAND.fullmatch(name):
            for value, certainty in self._values(words[1:], reach).items():
                if value.endswith(SOURCE_SUFFIXES) and (path := _place(folder, value)) in self.tree.paths:
                    self.listed.append(Listed(path, first, certainty))

    def _change_list(self, action: str, items: dict[str, Reach], words: list[str], reach: Reach) -> None:
        removed: list[str] = []
        if action in ("APPEND", "PREPEND"):
            items.update({k: max(v, items.get(k, v)) for k, v in self._values(words, reach).items()})
        elif action == "REMOVE_ITEM":
            removed = [item for item in self._values(words, reach) if item in items]
        elif action == "FILTER":  # CMake's patterns are not Python's, so any item may have gone.
            removed, reach = list(items), Reach.MAYBE
        for item in removed:
            items[item] = Reach.MAYBE
            if reach is Reach.ALWAYS:
                del items[item]

    def _values(self, words: Sequence[str], reach: Reach) -> dict[str, Reach]:
        return {value: min(reach, certainty) for word in words for value, certainty in self._expand(word)}

    def _expand(self, word: str) -> Iterator[tuple[str, Reach]]:
        if whole := _VARIABLE.fullmatch(word):
            yield from self.lists.get(whole[1], {}).items()
        else:
            text = _VARIABLE.sub(lambda found: next(iter(self.lists.get(found[1], ())), ""), word)
            yield from ((item, Reach.ALWAYS) for item in text.split(";"))


def _place(folder: str, value: str) -> str:
    """A path from the tree's root. Inside the reader, a leading slash stands for that root."""
    return posixpath.normpath(posixpath.join("/", folder, value)).lstrip("/")


def _holds(words: Sequence[str]) -> bool | None:
    for joint, decisive in (("OR", True), ("AND", False)):
        depth = 0
        for index, word in enumerate(words):
            depth += (word == "(") - (word == ")")
            if word == joint and not depth:
                sides = (_holds(words[:index]), _holds(words[index + 1 :]))
                return decisive if decisive in sides else None if None in sides else not decisive
    match words:
        case ["NOT", *rest]:
            truth = _holds(rest)
            return None if truth is None else not truth
        case ["(", *inner, ")"]:
            return _holds(inner)
        case [name]:
            return _ROCM_TRUTHS.get(name.strip("${}"))
        case [name, "STREQUAL", value]:
            known = (v for pattern, v in _ROCM_VALUES.items() if re.fullmatch(pattern, name.strip("${}")))
            return next((found == value for found in known), None)
    return None
