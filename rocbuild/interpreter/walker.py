"""Names and modules: the part of the walk that reads files."""

import ast
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

from rocbuild.interpreter.library import library
from rocbuild.interpreter.statements import Statements
from rocbuild.interpreter.values import MISSING, UNKNOWN, Lazy, RaisedError, Scope, Unknown
from rocbuild.wheels.python_index import PythonIndex


class Walker(Statements):
    def __init__(self, package: str, index: PythonIndex) -> None:
        super().__init__()
        self.package, self.index = package, index
        self.mocks: dict[str, Any] = library(self)
        """What lies outside the source, by its dotted path."""
        self.replaced: Mapping[str, Any] = {}
        """What takes the place of the source's own, by its name in any module."""
        self.modules: dict[str, Scope] = {}

    def has_module(self, name: str) -> bool:
        """Whether a module from outside the source can be imported."""
        return True

    def module(self, name: str) -> Any:
        if name.partition(".")[0] != self.package:
            return self.outside(name)
        if name not in self.modules:
            if not self._parses(name):
                return self.outside(name)  # a compiled library, or a folder without __init__.py
            parsed = self.index.module(name)
            self.modules[name] = self.body(parsed.body, Scope(name, parsed.file, names={"__name__": name}))
        return self.modules[name]

    def _parses(self, module: str) -> bool:
        return module in self.index.sources and not self.index.module(module).error

    def imported(self, name: str) -> Any:
        if not self.has_module(name):
            file = self.calls[-1].file if self.calls else ""
            raise RaisedError(ModuleNotFoundError(f"No module named '{name}'", name=name), file)
        return self.module(name)

    def outside(self, path: str) -> Any:
        if path.startswith(f"{self.package}.") and self._parses(path):
            return self.module(path)
        return self.mocks.setdefault(path, Unknown(path))

    def called_outside(self, path: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return UNKNOWN

    def body(self, statements: list[ast.stmt], scope: Scope) -> Scope:
        scope.is_body = True
        for statement in statements:
            for name in _names(statement):
                scope.pending.setdefault(name, []).append(statement)
        return scope

    def own(self, scope: Scope, name: str) -> Any:
        if name in scope.pending:
            statements = scope.pending.pop(name)
            if scope.parent is None and name in self.replaced:
                scope.names[name] = self.replaced[name]
            else:
                self._settle(statements, scope)
        value = scope.names.get(name, MISSING)
        if isinstance(value, Lazy):
            scope.names[name] = UNKNOWN  # for an import that leads back here
            value = scope.names[name] = value.get()
        return value

    def _settle(self, statements: list[ast.stmt], scope: Scope) -> None:
        """These ran at import, whichever conditions are open now."""
        state = self.forks, self.doubts, self.handled, self.calls
        self.forks, self.doubts, self.handled, self.calls = 0, 0, [], []
        try:
            for statement in statements:
                if statement not in scope.done:
                    scope.done.add(statement)
                    self.run([statement], scope)
        except RaisedError:
            pass
        finally:
            self.forks, self.doubts, self.handled, self.calls = state

    def lookup(self, scope: Scope, name: str) -> Any:
        while (value := self.own(scope, name)) is MISSING and scope.parent:
            scope = scope.parent
        if value is MISSING:
            value = self.mocks.get(name, MISSING)
        if value is MISSING:
            value = self._starred(scope, name)
        return UNKNOWN if value is MISSING else value

    def of_module(self, module: Scope, name: str) -> Any:
        value = self.replaced.get(name, MISSING)
        if value is MISSING:
            value = self.own(module, name)
        if (value is MISSING or value is UNKNOWN) and f"{module.module}.{name}" in self.index.sources:
            return self.module(f"{module.module}.{name}")
        if value is MISSING:
            value = self._starred(module, name)
        if value is MISSING and (fallback := self.own(module, "__getattr__")) is not MISSING:
            try:
                return self.call(fallback, name)
            except RaisedError:
                return MISSING
        return value

    def _starred(self, module: Scope, name: str) -> Any:
        for node in module.pending.get("*", ()):
            other = self.module(_from(node, module)) if isinstance(node, ast.ImportFrom) else None
            if isinstance(other, Scope) and (value := self.of_module(other, name)) is not MISSING:
                return value
        return MISSING

    def bind_import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            origin = alias.name if isinstance(node, ast.Import) else _from(node, scope)
            # A statement at the top of a module runs only once its name is read.
            if (self.handled or not scope.is_body) and not self.has_module(origin):
                self.imported(origin)
            if isinstance(node, ast.ImportFrom):
                scope.names[alias.asname or alias.name] = Lazy(partial(self._import_from, origin, alias.name))
            else:
                name = alias.name if alias.asname else alias.name.partition(".")[0]
                scope.names[alias.asname or name] = Lazy(partial(self.module, name))

    def _import_from(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == self.package and name in self.replaced:
            found = self.replaced[name]
        else:
            found = self.find(self.module(module), name)
        return UNKNOWN if found is MISSING else found


def _from(node: ast.ImportFrom, scope: Scope) -> str:
    folders = scope.file.split("/")[: -node.level] if node.level else []
    return ".".join(filter(None, [*folders, node.module]))


@cache
def _names(statement: ast.stmt) -> tuple[str, ...]:
    return tuple(_bound(statement))


def _bound(node: ast.AST) -> Iterator[str]:
    """The names that a statement at the top of a module or class binds or changes."""
    match node:
        case ast.FunctionDef() | ast.ClassDef():
            yield node.name
        case ast.alias():
            yield node.asname or node.name.partition(".")[0]
        case ast.Name():
            yield node.id
        case ast.Assign() | ast.Import() | ast.ImportFrom() | ast.Tuple():
            for field in ("targets", "names", "elts"):
                for part in getattr(node, field, ()):
                    yield from _bound(part)
        case ast.AnnAssign(value=ast.expr()) | ast.AugAssign():
            yield from _bound(node.target)
        case (
            ast.Subscript(value=whole)
            | ast.Attribute(value=whole)
            | ast.Expr(ast.Call(ast.Attribute(whole, "update" | "append" | "extend")))
        ):
            yield from _bound(whole)
        case ast.If() | ast.Try() | ast.With() | ast.For() | ast.ExceptHandler():
            for field in ("body", "orelse", "handlers"):
                for part in getattr(node, field, ()):
                    yield from _bound(part)
