"""The statements that register ops with torch, or functions with pybind11."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rocbuild.project.cpp.declarations import Declaration
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import STRING, arguments, closing, statements, without_literals

_BLOCK = re.compile(r"\s*(\w*TORCH_LIBRARY\w*|PYBIND11_MODULE)\s*\(")
_HELPER = re.compile(r"(?:Library|\bmodule_?)\s*&\s*(\w+)")
_CALL = re.compile(r"\.\s*(def|impl)\s*(?:<[^()]*>\s*)?\(")
_DISPATCH_KEY = re.compile(r"\b(?:k|DispatchKey::)(Meta|CPU)\b")


@dataclass(frozen=True)
class Binding:
    op: str
    """`namespace::name`, with the overload's name if it has one."""
    defines: bool
    schema: str
    """Empty unless the binding spells it out."""
    implementation: str
    """The code that names the implementation; empty for a bare definition."""
    key: str
    """`Meta` or `CPU` for an implementation that serves only those; otherwise empty."""
    statement: str
    """A statement that makes this binding and no other."""


@dataclass(frozen=True)
class Statement:
    start: int
    end: int
    code: str
    """With the project's macros expanded."""
    bindings: tuple[Binding, ...]


@dataclass(frozen=True)
class Block:
    file: File
    declaration: Declaration
    is_torch: bool
    namespace: str
    statements: tuple[Statement, ...]

    @property
    def bindings(self) -> list[Binding]:
        return [binding for statement in self.statements for binding in statement.bindings]


def read_blocks(files: Sequence[File]) -> tuple[Block, ...]:
    """Every registration block, and every function to which one hands its library."""
    candidates = [
        file for file in files if re.search(r"LIBRARY|PYBIND11|Library\s*&|module_?\s*&", file.text)
    ]
    blocks = [block for file in candidates for block in _macro_blocks(file)]
    return (*blocks, *(helper for file in candidates for helper in _helpers(file, blocks)))


def _macro_blocks(file: File) -> Iterator[Block]:
    for declaration in file.declarations:
        if declaration.kind != "macro" or not file.code.startswith("{", declaration.body):
            continue
        head = file.macros.expand(declaration.head)
        opened = _BLOCK.match(head)
        values = [head[a:b].strip() for a, b in arguments(head, opened.end() - 1)] if opened else []
        if opened and len(values) > 1:
            key = values[1] if values[1] in ("Meta", "CPU") else ""
            yield _block(file, declaration, "TORCH" in opened[1], values[0], values[-1], key)


def _helpers(file: File, blocks: Sequence[Block]) -> Iterator[Block]:
    for declaration in file.declarations:
        if declaration.kind == "function" and (library := _HELPER.search(declaration.head)):
            call = re.compile(rf"\b{declaration.name}\s*\(")
            for block in blocks:
                if any(call.search(statement.code) for statement in block.statements):
                    yield _block(file, declaration, block.is_torch, block.namespace, library[1], "")
                    break


def _block(
    file: File, declaration: Declaration, is_torch: bool, space: str, variable: str, key: str
) -> Block:
    found = []
    for start, end in statements(file.code, declaration.body, declaration.end):
        text = file.macros.expand(file.code_with_literals[start:end])
        found.append(Statement(start, end, without_literals(text), tuple(_calls(text, space, variable, key))))
    return Block(file, declaration, is_torch, space, tuple(found))


def _calls(text: str, namespace: str, variable: str, key: str) -> Iterator[Binding]:
    code = without_literals(text)
    if not re.search(rf"\b{re.escape(variable)}\s*\.", code):
        return
    for call in _CALL.finditer(code):
        parts = arguments(code, call.end() - 1)
        literals = re.findall(STRING, text[slice(*parts[0])]) if parts else []
        title = " ".join("".join(literal[1:-1] for literal in literals).replace('\\"', '"').split())
        name = title.partition("(")[0].strip()
        if not name:
            continue
        rest = [code[start:end].strip() for start, end in parts[1:]]
        implementation = ", ".join(part for part in rest if part and not part.startswith("{"))
        named_key = _DISPATCH_KEY.search(implementation)
        yield Binding(
            op=name if "::" in name else f"{namespace}::{name}",
            defines=call[1] == "def",
            schema=title if "(" in title else "",
            implementation=implementation,
            key=named_key[1] if named_key else key,
            statement=f"{variable}{text[call.start() : closing(code, call.end() - 1)]};",
        )
