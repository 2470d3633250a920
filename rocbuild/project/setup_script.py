"""Reading a setup.py without running it."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator

_EXTENSION = "(CUDA|Cpp)?Extension"


class SetupScript:
    """One that does not parse says nothing: Python gives the better error when the build runs it."""

    def __init__(self, text: str) -> None:
        self._text = text
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes = list(ast.walk(ast.parse(text)))
        except (SyntaxError, ValueError, RecursionError):
            nodes = []
        expressions = (node for node in nodes if isinstance(node, ast.expr))
        self._nodes = sorted(expressions, key=lambda node: (node.lineno, node.col_offset))
        self._assigned = {ast.unparse(n.targets[0]): n.value for n in nodes if isinstance(n, ast.Assign)}
        self._imported = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
        self._imported += [n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module]

    def declared(self, keyword: str) -> str:
        """An argument of `setup()`, where it is spelled out."""
        return next(iter(_strings(self._arguments("setup", keyword))), "")

    def extensions(self) -> list[str]:
        return [name.rpartition(".")[2] for name in _strings(self._arguments(_EXTENSION, "name"))]

    def extension_calls(self) -> int:
        return len(list(self._calls(_EXTENSION)))

    def names_extensions(self) -> bool:
        """Whether `extensions` gives them all."""
        return 0 < self.extension_calls() == len(self.extensions())

    def imports(self) -> set[str]:
        return {module.partition(".")[0] for module in self._imported}

    def setup_requires(self) -> list[str]:
        given = self._arguments("setup", "setup_requires")
        lists = (each for each in given if isinstance(each, ast.List | ast.Tuple))
        return _strings(item for each in lists for item in each.elts)

    def strings(self, suffixes: tuple[str, ...]) -> Iterator[tuple[str, tuple[int, int] | None]]:
        """Each string with such an ending, and its span where it is an item of a list."""
        items = {id(item) for node in self._nodes if isinstance(node, ast.List) for item in node.elts}
        lines = self._text.split("\n")
        for node in self._nodes:
            match node:
                case ast.Constant(value=str(value)) if value.endswith(suffixes):
                    column = len(lines[node.lineno - 1].encode()[: node.col_offset].decode())
                    start = sum(len(line) + 1 for line in lines[: node.lineno - 1]) + column
                    item = re.compile(rf"""(["']){re.escape(value)}\1(?:\s*,)?""").match(self._text, start)
                    yield value, item.span() if item and id(node) in items else None

    def _arguments(self, function: str, keyword: str) -> Iterator[ast.expr]:
        """From each call: that keyword's value or the first argument, given directly or by a name."""
        for call in self._calls(function):
            for given in [each.value for each in call.keywords if each.arg == keyword] or call.args[:1]:
                yield self._assigned.get(ast.unparse(given), given)

    def _calls(self, function: str) -> Iterator[ast.Call]:
        for call in self._nodes:
            if isinstance(call, ast.Call) and re.fullmatch(rf"([\w.]+\.)?{function}", ast.unparse(call.func)):
                yield call


def _strings(nodes: Iterable[ast.expr]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
