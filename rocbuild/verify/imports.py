"""The modules of some distributions, and what they import of one another."""

import ast
import re
import symtable
import warnings
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from rocbuild.wheels.distribution import Files

_STATEMENT = rb"(?:from +(\.*[\w.]*) +import\b *(\([^)]*\)|.*)|import +(.+))"
_AT_MARGIN = re.compile(rb"\n" + _STATEMENT)
_ANYWHERE = re.compile(rb"#.*|[\n:;][ \t]*" + _STATEMENT)
_NAMES = re.compile(rb"#.*|\bas +\w+|([\w.]+)")
_EXTENSION = re.compile(r"([\w/]+)(?:\.abi3|\.cpython-[^/.]+)?\.so")
_COMPUTED_NAMES = (b"import *", b"__getattr__", b"globals()", b"locals()", b"sys.modules")


@dataclass(frozen=True)
class Import:
    module: str
    name: str
    """What is taken from the module; empty for a plain `import`."""
    file: str = ""
    line: int = 0

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}".strip(".")


@dataclass(frozen=True)
class Breach:
    problem: str
    file: str = ""
    line: int = 0
    is_syntax: bool = False


def extension_module(library: str) -> str | None:
    """The name under which Python could import a library, if any."""
    found = _EXTENSION.fullmatch(library)
    return found[1].replace("/", ".") if found else None


class Modules:
    def __init__(self, files: Files, libraries: Iterable[str]) -> None:
        self._files = files
        # A package comes before the module of its name.
        names = sorted((name for name in files if name.endswith(".py")), key=lambda n: "/__init__.py" in n)
        self.sources = {name[:-3].removesuffix("/__init__").replace("/", "."): name for name in names}
        self._extensions = set(filter(None, map(extension_module, libraries)))
        self._known = {parent for module in (*self.sources, *self._extensions) for parent in _lineage(module)}

    def has(self, module: str) -> bool:
        return module in self._known

    def text(self, module: str) -> bytes:
        return self._files[self.sources[module]]() if module in self.sources else b""

    def mentions(self, pattern: str) -> Iterator[str]:
        """The modules in whose text a regular expression matches."""
        search = re.compile(pattern.encode()).search
        return (module for module in self.sources if search(self.text(module)))

    def importers(self, stems: Collection[str]) -> dict[str, list[tuple[str, Import]]]:
        """For each stem, the imports of own modules that end in it, by a statement or a quoted name."""
        any_stem = f"(?:{'|'.join(map(re.escape, stems))})"
        quoted = re.compile(rf"""["'](\.?[\w.]*\.{any_stem})["']""".encode())
        found: dict[str, list[tuple[str, Import]]] = {stem: [] for stem in stems}
        for module in self.mentions(rf"{any_stem}\b"):
            names = (self._absolute(module, name.decode()) for name in quoted.findall(self.text(module)))
            for each in (
                *self._imports(module, _ANYWHERE),
                *(Import(n, "", self.sources[module]) for n in names),
            ):
                for path in (each.module, each.path):
                    stem = path.rpartition(".")[2]
                    if stem in found and self.has(path.partition(".")[0]):
                        found[stem].append((module, Import(path, "", each.file, each.line)))
        return found

    @cached_property
    def loading_by_path(self) -> bytes:
        """The text of the modules that load a library from a path, and not by its name."""
        return b"".join(map(self.text, self.mentions(r"load_library\(|spec_from_file_location\(")))

    def breaches(self, roots: Iterable[str], excused: Collection[str]) -> Iterator[Breach]:
        """What would go wrong in importing the roots, through imports that no condition guards."""
        pending = deque(Import(root, "") for root in roots)
        seen: set[str] = set()
        while pending:
            wanted = pending.popleft()
            if problem := self._unresolved(wanted):
                if wanted.path.rpartition(".")[2] not in excused and self._is_statement(wanted):
                    yield Breach(problem, wanted.file, wanted.line)
                continue
            for module in _lineage(wanted.path):
                if module in self.sources and module not in seen:
                    seen.add(module)
                    yield from syntax_breach(self.sources[module], self.text(module))
                    yield from self._raises(module)
                    own = self._imports(module, _AT_MARGIN)
                    pending += (each for each in own if self.has(each.path.partition(".")[0]))

    def _raises(self, module: str) -> Iterator[Breach]:
        before, found, _ = (b"\n" + self.text(module)).partition(b"\nraise ")
        if found and self._is_statement(at := Import("", "", self.sources[module], before.count(b"\n") + 1)):
            yield Breach("it always raises an exception", at.file, at.line)

    def _unresolved(self, wanted: Import) -> str:
        if not self.has(wanted.module):
            parent = next(filter(self.has, reversed(_lineage(wanted.module))), "")
            # A module that is no package may still put others into sys.modules.
            return "" if b"sys.modules" in self.text(parent) else f"there is no module {wanted.module}"
        if not wanted.name or self.has(wanted.path) or wanted.module in self._extensions:
            return ""
        text = self.text(wanted.module)
        if self.sources.get(wanted.module) == wanted.file:  # `from . import name`, in the package's own file
            text = b"\n".join(text.split(b"\n")[: wanted.line - 1])
        defined = any(word in text for word in (wanted.name.encode(), *_COMPUTED_NAMES))
        return "" if defined or wanted.name.startswith("__") else f"{wanted.module} has no {wanted.name}"

    def _imports(self, module: str, statements: re.Pattern[bytes]) -> Iterator[Import]:
        text, line, position = b"\n" + self.text(module), 0, 0
        for found in (each for each in statements.finditer(text) if each.lastindex):  # not a comment
            line, position = line + text.count(b"\n", position, found.start() + 1), found.start() + 1
            names = [
                name.decode() for name in _NAMES.findall((found[2] or found[3] or b"").split(b";")[0]) if name
            ]
            if found[1] is None:
                yield from (Import(name, "", self.sources[module], line) for name in names)
            else:
                parent = self._absolute(module, found[1].decode())
                yield from (Import(parent, name, self.sources[module], line) for name in names or [""])

    def _absolute(self, importer: str, name: str) -> str:
        level = len(name) - len(name.lstrip("."))
        package = self.sources[importer].split("/")[:-level]
        return ".".join(filter(None, (*package, name[level:])))

    def _is_statement(self, found: Import) -> bool:
        """The search also finds the examples in a docstring."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return not found.file or any(
                    node.lineno == found.line for node in ast.parse(self._files[found.file]()).body
                )
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return True


def syntax_breach(file: str, text: bytes) -> Iterator[Breach]:
    try:
        with warnings.catch_warnings(action="ignore"):
            symtable.symtable(text, file, "exec")  # type: ignore[arg-type]  # it builds no tree, so is quicker
    except SyntaxError as error:
        yield Breach(f"it does not parse ({error.msg})", file, error.lineno or 0, is_syntax=True)
    except (ValueError, RecursionError, MemoryError):
        yield Breach("it does not parse", file, is_syntax=True)


def _lineage(module: str) -> list[str]:
    """`a.b` gives `a` and `a.b`."""
    parts = module.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
