"""The lists of sources in CMake files and setup.py: reading them, and taking a source out."""

import ast
import posixpath
import re
import warnings
from collections.abc import Iterator

from rocbuild.patching.cmake import SOURCE_SUFFIXES, Listed, cmake_files, read_commands
from rocbuild.patching.paths import matching
from rocbuild.patching.tree import Splice, Tree, whole_lines
from rocbuild.project.cpp.directives import Reach

# hipify writes no output for a file in which it has nothing to change, and the build then misses it.
_EMPTY_KERNEL_FILE = "// Dropped from the ROCm build.\n#include <cuda_runtime.h>\n"
_EMPTY_HOST_FILE = "// Dropped from the ROCm build.\n"
_OWN_FOLDER = re.compile(r"^\$\{(?:CMAKE|PROJECT)\w*_DIR\}/")


def is_emptied(tree: Tree, path: str) -> bool:
    return tree.read(path) in (_EMPTY_KERNEL_FILE, _EMPTY_HOST_FILE)


def setup_sources(tree: Tree, folder: str, kernel_folder: str, target: str) -> list[Listed]:
    """The sources that setup.py names, or every one that it may find where it searches for them."""
    names = [name for name, _ in _setup_names(tree.read(posixpath.join(folder, "setup.py")))]
    named = [
        path for name in names if (path := posixpath.normpath(posixpath.join(folder, name))) in tree.paths
    ]
    listed = [Listed(path, target, Reach.ALWAYS) for path in named]
    if len(named) < len(names) or not names:
        globs = [posixpath.join(kernel_folder, f"**/*{suffix}") for suffix in SOURCE_SUFFIXES]
        listed += [Listed(path, target, Reach.MAYBE) for path in matching(tree.paths, globs)]
    return listed


def unlist(tree: Tree, folder: str, paths: set[str]) -> None:
    """Remove the sources from the lists that spell them out."""
    for file in cmake_files(tree):
        tree.splice(file, _cmake_mentions(tree.read(file), {folder, posixpath.dirname(file)}, paths))
    if (setup := posixpath.join(folder, "setup.py")) in tree.paths:
        text = tree.read(setup)
        tree.splice(
            setup,
            [
                (*whole_lines(text, *span), "")
                for name, span in _setup_names(text)
                if span and posixpath.normpath(posixpath.join(folder, name)) in paths
            ],
        )


def empty(tree: Tree, path: str) -> None:
    """Drop a source that no list spells out, as when a glob finds it."""
    tree.write(path, _EMPTY_KERNEL_FILE if path.endswith(".cu") else _EMPTY_HOST_FILE)


def _cmake_mentions(text: str, folders: set[str], paths: set[str]) -> Iterator[Splice]:
    for command in read_commands(text):
        words = [argument.value for argument in command.arguments]
        is_list = command.name == "set" or words[:1] in (["APPEND"], ["PREPEND"]) or "SOURCES" in words
        if not is_list and not re.fullmatch(r"\w*add_library|\w*add_module|target_sources", command.name):
            continue
        sources = [a for a in command.arguments if a.value.endswith(SOURCE_SUFFIXES) or "${" in a.value]
        gone = [
            argument
            for argument in sources
            if any(
                posixpath.normpath(posixpath.join(f, _OWN_FOLDER.sub("", argument.value))) in paths
                for f in folders
            )
        ]
        # An empty list is an error to many commands, so a list's last source stays, to be emptied.
        if len(gone) < len(sources) or command.name == "list":
            yield from ((*whole_lines(text, argument.start, argument.end), "") for argument in gone)


def _setup_names(text: str) -> Iterator[tuple[str, tuple[int, int] | None]]:
    """Each string that names a source, with its span where it is an item of a list."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError):
        return
    items = {id(item) for node in nodes if isinstance(node, ast.List) for item in node.elts}
    lines = text.split("\n")
    for node in nodes:
        if (
            isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and node.value.endswith(SOURCE_SUFFIXES)
        ):
            column = len(lines[node.lineno - 1].encode()[: node.col_offset].decode())
            start = sum(len(line) + 1 for line in lines[: node.lineno - 1]) + column
            item = re.compile(rf"""(["']){re.escape(node.value)}\1(?:\s*,)?""").match(text, start)
            yield node.value, item.span() if item and id(node) in items else None
