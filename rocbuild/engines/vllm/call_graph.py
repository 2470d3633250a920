"""The ops that a model's layers can call: all that their methods name, directly or through functions.

The walk knows which classes a model is made of, but follows a forward pass only in part. This errs the
other way.
"""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import resolve_name

from rocbuild.engines.vllm.source import EngineSource

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_OPS = "torch.ops."
_MAX_ATTRIBUTES = 8  # a cycle of re-exports would grow without end


@dataclass(frozen=True)
class _Module:
    name: str
    defined: dict[str, list[ast.AST]]
    imported: dict[str, list[str]]
    """Whichever branch or function does the importing."""


class Reach:
    def __init__(self, release: EngineSource) -> None:
        self._release = release
        self._module = cache(self._read)
        self._seen: set[str] = set()
        self._pending: list[str] = []
        self._modules: dict[str, _Module] = {}
        self._python_ops: set[str] = set()
        self._ops: set[str] = set()

    def ops(self, classes: Iterable[str]) -> set[str]:
        """From classes, as `module.Name`."""
        self._pending += [f"{name}.*" for name in classes]
        while self._pending:
            while self._pending:
                if (path := self._pending.pop()) not in self._seen:
                    self._seen.add(path)
                    self._follow(path)
            # An op that the engine defines in Python is a function of that name, or nearly.
            names = [
                form.format(op) for op in self._python_ops for form in ("{}", "_{}", "{}_impl", "_{}_impl")
            ]
            found = (
                f"{each.name}.{name}"
                for each in self._modules.values()
                for name in names
                if name in each.defined
            )
            self._pending += [path for path in found if path not in self._seen]
        return self._ops

    def _follow(self, path: str) -> None:
        parts = path.split(".")
        if path.startswith(_OPS) and len(parts) > 3:
            is_python = parts[2].startswith(self._release.name)
            (self._python_ops if is_python else self._ops).add(
                parts[3] if is_python else "::".join(parts[2:4])
            )
            return
        for length in range(len(parts) - 1, 0, -1):
            if module := self._module(".".join(parts[:length])):
                name, *rest = parts[length:]
                self._modules[module.name] = module
                starred = (origin.replace("*", name) for origin in module.imported.get("*", ()))
                if len(rest) < _MAX_ATTRIBUTES:
                    self._pending += [
                        ".".join([each, *rest]) for each in (*module.imported.get(name, ()), *starred)
                    ]
                for node in module.defined.get(name, ()):
                    self._pending += self._within(module, node, f"{module.name}.{name}", rest[:1])
                return

    def _within(self, module: _Module, node: ast.AST, path: str, member: list[str]) -> Iterator[str]:
        """Naming a class runs none of it: the walk has listed those that are made."""
        if not isinstance(node, ast.ClassDef):
            yield from (f"{module.name}.{name}" for name in _names(node))
        elif member:
            yield from (f"{module.name}.{name}.{member[0]}" for base in node.bases for name in _names(base))
            for child in node.body:
                if member[0] in ("*", getattr(child, "name", None)) or member[0] == "apply":
                    for name in _names(child):
                        owner, _, attribute = name.partition(".")
                        yield f"{path}.{attribute}" if owner in ("self", "cls") else f"{module.name}.{name}"

    def _read(self, name: str) -> _Module | None:
        # The engine's kernels may have a package of their own, such as aphrodite_kernels.
        if not (name.startswith(self._release.name) and (parsed := self._release.parsed(name))):
            return None
        file, tree = parsed[0], ast.Module(parsed[1], [])
        package = name if file.endswith("/__init__.py") else name.rpartition(".")[0]
        module = _Module(name, {}, {})
        for node in ast.walk(tree):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                if isinstance(node, ast.ImportFrom):
                    origin = f"{resolve_name('.' * node.level + (node.module or ''), package)}.{alias.name}"
                else:
                    origin = alias.name if alias.asname else alias.name.partition(".")[0]
                module.imported.setdefault(alias.asname or origin.rpartition(".")[2], []).append(origin)
        for bound, node in _definitions(tree.body):
            module.defined.setdefault(bound, []).append(node)
        return module


def _definitions(body: Iterable[ast.AST]) -> Iterator[tuple[str, ast.AST]]:
    for node in body:
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from (
                (each.id, node.value) for each in targets if isinstance(each, ast.Name) and node.value
            )
        else:
            yield from _definitions(ast.iter_child_nodes(node))


def _names(node: ast.AST) -> Iterator[str]:
    """Each name with all the attributes that follow it, such as `ops.rms_norm`."""
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield ".".join([node.id, *reversed(attributes)])
    else:
        for child in ast.iter_child_nodes(node):
            yield from _names(child)
