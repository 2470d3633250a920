"""What one Python file imports, defines and does with ops, read from its syntax tree."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

OP_PATH = re.compile(r"torch\.ops\.(\w+)\.(?!__)(\w+)")
_OP_TEXT = re.compile(r"(?:(\w+)::)?(\w+)")
_DEFINERS = ("define", "custom_op", "triton_op", "direct_register_custom_op")
_IMPLEMENTERS = ("impl", "register_kernel")
# These look the op up at once, and raise if it is absent.
_DECORATORS = ("register_fake", "impl_abstract", "register_autograd")
_MAX_ATTRIBUTES = 32
_LEAVES = (ast.Name, ast.Constant, ast.expr_context, ast.arg, ast.operator, ast.cmpop)

_Kinds = tuple[type[ast.AST], ...]


class Location(NamedTuple):
    file: str = ""
    line: int = 0
    function: str = ""
    """The outermost function around it; empty for code that runs on import."""
    guarded: bool = False
    """Whether a condition or a `try` stands around it."""


class Import(NamedTuple):
    module: str
    name: str = ""
    """What is taken from the module; empty for a plain `import`."""
    alias: str = ""
    place: Location = Location()

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}".strip(".")


@dataclass
class OpUses:
    references: list[tuple[str, Location]] = field(default_factory=list)
    calls: list[tuple[str, Location]] = field(default_factory=list)
    """Each call, with the dotted name of what it calls."""
    defines: set[str] = field(default_factory=set)
    implements: set[str] = field(default_factory=set)
    none_tests: list[tuple[str, Location, range]] = field(default_factory=list)
    """Each `if NAME is not None:`, with the lines of its body."""


@dataclass
class PythonModule:
    name: str
    file: str
    body: list[ast.stmt]
    error: SyntaxError | None = None
    """Why it has no body."""

    @cached_property
    def imports(self) -> list[Import]:
        """Whichever branch or function does the importing."""
        statements = self._walk((ast.Import, ast.ImportFrom), (ast.expr, ast.arguments))
        return [each for node, place in statements for each in self.imported_by(node, place)]

    @cached_property
    def definitions(self) -> dict[str, list[ast.AST]]:
        """Each global name, with the functions, classes and values that are bound to it."""
        found = defaultdict(list)
        for name, node in _definitions(self.body):
            found[name].append(node)
        return dict(found)

    @cached_property
    def uses(self) -> OpUses:
        reader = _OpReader({e.alias or e.name or e.module: e.path for e in self.imports if _is_torch(e.path)})
        for node, place in self._walk((ast.Attribute, ast.Call, ast.Assign, ast.If), _LEAVES):
            reader.read(node, place)
        return reader.uses

    def origins(self, name: str) -> Iterator[str]:
        """The dotted paths from which it may have imported a name."""
        for each in self.imports:
            if each.name == "*":
                yield f"{each.module}.{name}"
            elif name == (each.alias or each.name):
                yield each.path
            elif name == each.module.partition(".")[0] and not (each.alias or each.name):
                yield name

    def imported_by(self, node: ast.AST, place: Location) -> list[Import]:
        if isinstance(node, ast.Import):
            return [Import(each.name, "", each.asname or "", place) for each in node.names]
        if isinstance(node, ast.ImportFrom):
            parent = self.absolute("." * node.level + (node.module or ""))
            return [Import(parent, each.name, each.asname or "", place) for each in node.names]
        return []

    def absolute(self, name: str) -> str:
        level = len(name) - len(name.lstrip("."))
        return ".".join(filter(None, (*self.file.split("/")[:-level], name[level:])))

    def _walk(self, wanted: _Kinds, skipped: _Kinds) -> Iterator[tuple[ast.AST, Location]]:
        """The wanted nodes in the order of the text, each with the place at which it runs."""
        pending: list[tuple[ast.AST, str, bool]] = [(node, "", False) for node in reversed(self.body)]
        while pending:
            node, function, guarded = pending.pop()
            if isinstance(node, wanted):
                yield node, Location(self.file, getattr(node, "lineno", 0), function, guarded)
            if children := [each for each in ast.iter_child_nodes(node) if not isinstance(each, skipped)]:
                name, is_guard, always = _encloses(node)
                for child in reversed(children):
                    if child in always:
                        pending.append((child, function, guarded))
                    else:
                        pending.append((child, function or name, guarded or is_guard))


class _OpReader:
    def __init__(self, aliases: dict[str, str]) -> None:
        self.uses = OpUses()
        self._aliases = aliases
        self._libraries: dict[str, str] = {}

    def read(self, node: ast.AST, place: Location) -> None:
        match node:
            case ast.Attribute() | ast.Call() if found := OP_PATH.fullmatch(self._dotted(node)):
                has_default = isinstance(node, ast.Call) and len(node.args) > 2
                place = place._replace(guarded=place.guarded or has_default)
                self.uses.references.append((f"{found[1]}::{found[2]}", place))
            case ast.Call():
                self._call(node, place)
            case ast.Assign([ast.Name(name)], value) if _is_torch(path := self._dotted(value)):
                self._aliases[name] = path
            case ast.Assign([ast.Name(name)], ast.Call() as call) if self._dotted(call.func).endswith(
                "Library"
            ):
                self._libraries[name] = _text_argument(call)
            case ast.If(test=ast.Compare(left, [ast.IsNot()], [ast.Constant(None)])):
                body = range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1)
                self.uses.none_tests.append((self._dotted(left).rpartition(".")[2], place, body))

    def _dotted(self, node: ast.AST, depth: int = 0) -> str:
        match node:
            case ast.Name(name):
                return self._aliases.get(name, name)
            case ast.Attribute(value, name) | ast.Call(
                ast.Name("getattr"), [value, ast.Constant(str(name)), *_]
            ) if depth < _MAX_ATTRIBUTES:
                return f"{self._dotted(value, depth + 1)}.{name}"
        return ""

    def _call(self, node: ast.Call, place: Location) -> None:
        callee = self._dotted(node.func)
        self.uses.calls.append((callee, place))
        owner, _, verb = callee.rpartition(".")
        named = _OP_TEXT.match(_text_argument(node))
        target = next((self._dotted(word.value) for word in node.keywords if word.arg == "target_lib"), owner)
        namespace = named and (named[1] or self._libraries.get(target))
        if not named or not namespace:
            return
        op = f"{namespace}::{named[2]}"
        if verb in _DEFINERS:
            self.uses.defines.add(op)
        elif verb in _IMPLEMENTERS:
            self.uses.implements.add(op)
        elif verb in _DECORATORS:
            self.uses.references.append((op, place))


def _is_torch(path: str) -> bool:
    """Whether it is torch, `torch.ops` or a namespace of ops."""
    return re.fullmatch(r"torch(\.ops(\.\w+)?)?", path) is not None


def _text_argument(call: ast.Call) -> str:
    """The text with which a call's first argument begins."""
    named = [
        word.value for word in call.keywords if word.arg in ("name", "op_name", "qualname", "schema", "ns")
    ]
    match [*call.args, *named]:
        case [ast.Constant(str(text)) | ast.BinOp(left=ast.Constant(str(text))), *_]:
            return text
    return ""


def _encloses(node: ast.AST) -> tuple[str, bool, list[ast.AST]]:
    """The function that it is, whether it guards its children, and the children that run regardless."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return node.name, False, [*node.decorator_list, node.args]
        case ast.Lambda():
            return "<lambda>", False, []
        case ast.If(test) | ast.IfExp(test) | ast.While(test) | ast.Match(test) | ast.BoolOp(_, [test, *_]):
            return "", True, [test]
        case ast.Try() | ast.TryStar() if node.handlers:
            return "", True, [*node.finalbody]
        case ast.With([*items]):
            return "", any(_is_suppress(item.context_expr) for item in items), []
    return "", False, []


def _is_suppress(node: ast.expr) -> bool:
    match node:
        case ast.Call(ast.Name("suppress") | ast.Attribute(attr="suppress")):
            return True
    return False


def _definitions(body: Iterable[ast.AST]) -> Iterator[tuple[str, ast.AST]]:
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from ((each.id, node.value) for each in targets if isinstance(each, ast.Name))
        else:
            yield from _definitions(ast.iter_child_nodes(node))
