"""An engine's Python: what each module imports, defines and calls.

An engine has thousands of files. Their text tells which can bear on a question, and only those are parsed.
"""

import ast
import re
import symtable
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from rocbuild.base.text import decode
from rocbuild.wheels.distribution import Files
from rocbuild.wheels.python_module import Location, PythonModule

_EXTENSION = re.compile(r"([\w/]+)(?:\.abi3|\.cpython-[^/.]+)?\.so")
_DEFINITION = re.compile(rb"\n(def |class |@)")
_AFTER_OPS = re.compile(rb"ops\.(\w+)(?:\s*\.(\w+))?")


class PythonIndex:
    def __init__(self, files: Files, libraries: Iterable[str] = ()) -> None:
        self._files = files
        # A package comes before the module of its name.
        names = sorted((name for name in files if name.endswith(".py")), key=lambda n: "/__init__.py" in n)
        self.sources = {name[:-3].removesuffix("/__init__").replace("/", "."): name for name in names}
        """Each module's file."""
        self.extensions = set(filter(None, map(extension_module, libraries)))
        self._known = {parent for module in (*self.sources, *self.extensions) for parent in lineage(module)}
        self._parsed: dict[str, PythonModule] = {}

    def has(self, module: str) -> bool:
        return module in self._known

    def text(self, module: str) -> bytes:
        return self._files[self.sources[module]]() if module in self.sources else b""

    def quote(self, place: Location) -> str:
        lines = self._files[place.file]().splitlines()
        return decode(b"".join(lines[place.line - 1 : place.line])).strip()[:200]

    def mentioning(self, pattern: str) -> Iterator[str]:
        """The modules in whose text a regular expression matches."""
        search = re.compile(pattern.encode()).search
        return (module for module in self.sources if search(self.text(module)))

    @cached_property
    def after_ops(self) -> dict[str, set[tuple[str, str]]]:
        """For each module, the two names that follow each `ops.` in its text. The second may be empty."""
        found = {module: _AFTER_OPS.findall(self.text(module)) for module in self.sources}
        return {module: {(a.decode(), b.decode()) for a, b in pairs} for module, pairs in found.items()}

    def module(self, name: str) -> PythonModule:
        if name not in self._parsed:
            self._parsed[name] = self._parse(name, lambda text: ast.parse(text).body)
        return self._parsed[name]

    def head(self, name: str) -> PythonModule:
        """The module as far as its last unguarded `import` or `raise`. All of its syntax is checked."""
        return self._parse(name, _head)

    def _parse(self, name: str, parse: Callable[[bytes], list[ast.stmt]]) -> PythonModule:
        try:
            with warnings.catch_warnings(action="ignore"):
                return PythonModule(name, self.sources[name], parse(self.text(name)))
        except SyntaxError as error:
            return PythonModule(name, self.sources[name], [], error)
        except (ValueError, RecursionError, MemoryError) as error:
            return PythonModule(name, self.sources[name], [], SyntaxError(type(error).__name__))


def _head(text: bytes) -> list[ast.stmt]:
    symtable.symtable(text, "", "exec")  # type: ignore[arg-type]  # it builds no tree, so is quicker
    last = max(text.rfind(word) for word in (b"\nimport ", b"\nfrom ", b"\nraise"))
    if end := _DEFINITION.search(text, last + 1):
        with suppress(SyntaxError):  # That was a line of a string.
            return ast.parse(text[: end.start()]).body
    return ast.parse(text).body


def extension_module(library: str) -> str | None:
    """The name under which Python could import a library, if any."""
    found = _EXTENSION.fullmatch(library)
    return found[1].replace("/", ".") if found else None


def lineage(module: str) -> list[str]:
    """`a.b` gives `a` and `a.b`."""
    parts = module.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
