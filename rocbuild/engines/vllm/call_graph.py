"""The ops that a model's layers can call: all that their methods name, directly or through functions.

The walk knows which classes a model is made of, but follows a forward pass only in part. This errs the
other way.
"""

import ast
from collections.abc import Iterable, Iterator

from rocbuild.engines.vllm.source import EngineSource
from rocbuild.wheels.python_module import OP_PATH, PythonModule

_MAX_ATTRIBUTES = 8  # a cycle of re-exports would grow without end


class CallGraph:
    def __init__(self, release: EngineSource) -> None:
        self._release = release
        self._seen: set[str] = set()
        self._pending: list[str] = []
        self._modules: dict[str, PythonModule] = {}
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
                if name in each.definitions
            )
            self._pending += [path for path in found if path not in self._seen]
        return self._ops

    def _follow(self, path: str) -> None:
        if op := OP_PATH.match(path):
            if op[1].startswith(self._release.name):
                self._python_ops.add(op[2])
            else:
                self._ops.add(f"{op[1]}::{op[2]}")
            return
        parts = path.split(".")
        for length in range(len(parts) - 1, 0, -1):
            if module := self._module(".".join(parts[:length])):
                name, *rest = parts[length:]
                self._modules[module.name] = module
                if len(rest) < _MAX_ATTRIBUTES:
                    self._pending += [".".join([origin, *rest]) for origin in module.origins(name)]
                for node in module.definitions.get(name, ()):
                    self._pending += self._within(module, node, f"{module.name}.{name}", rest[:1])
                return

    def _within(self, module: PythonModule, node: ast.AST, path: str, member: list[str]) -> Iterator[str]:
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

    def _module(self, name: str) -> PythonModule | None:
        # The engine's kernels may have a package of their own, such as aphrodite_kernels.
        is_own = name.startswith(self._release.name) and name in self._release.sources
        return self._release.module(name) if is_own else None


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
