"""Would the engine's modules import? And which of them import its extensions?"""

import ast
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from rocbuild.wheels.python_index import PythonIndex, lineage
from rocbuild.wheels.python_module import Import, Location

_COMPUTED_NAMES = (b"import *", b"__getattr__", b"globals()", b"locals()", b"sys.modules")


@dataclass(frozen=True)
class ImportFault:
    problem: str
    place: Location
    is_syntax: bool = False


def importers(index: PythonIndex, stems: Collection[str]) -> Iterator[tuple[str, Import]]:
    """Each module that imports an own module which ends in one of the stems, by statement or quoted name."""
    any_stem = f"(?:{'|'.join(map(re.escape, stems))})"
    quoted = re.compile(rf"""["'](\.?[\w.]*\.{any_stem})["']""".encode())
    unlike_ops = (
        rf"{stem}\b(?<!\w{stem})(?<!ops\.{stem})(?<!torch\.{stem})" for stem in map(re.escape, stems)
    )
    for name in index.mentioning("|".join(unlike_ops)):
        module = index.module(name)
        named = [module.absolute(each.decode()) for each in quoted.findall(index.text(name))]
        if module.error:  # Its syntax may be a newer Python's, so its text must do.
            named += (
                path for path in index.extensions if path.rpartition(".")[2].encode() in index.text(name)
            )
        for each in (*module.imports, *(Import(path, place=Location(module.file)) for path in named)):
            for path in (each.module, each.path):
                if path.rpartition(".")[2] in stems and index.has(path.partition(".")[0]):
                    yield name, Import(path, place=each.place)


def import_faults(
    index: PythonIndex, roots: Iterable[str], excused: Collection[str]
) -> Iterator[ImportFault]:
    """What would go wrong in importing the roots, through imports that no condition guards."""
    pending = deque(map(Import, roots))
    seen: set[str] = set()
    while pending:
        wanted = pending.popleft()
        if problem := _unresolved(index, wanted):
            if wanted.path.rpartition(".")[2] not in excused:
                yield ImportFault(problem, wanted.place)
            continue
        for name in (each for each in lineage(wanted.path) if each in index.sources and each not in seen):
            seen.add(name)
            module = index.head(name)
            if error := module.error:
                place = Location(module.file, error.lineno or 0)
                yield ImportFault(f"it does not parse ({error.msg})", place, is_syntax=True)
            for statement in module.body:
                place = Location(module.file, statement.lineno)
                if isinstance(statement, ast.Raise):
                    yield ImportFault("it always raises an exception", place)
                imports = module.imported_by(statement, place)
                pending += (each for each in imports if index.has(each.path.partition(".")[0]))


def _unresolved(index: PythonIndex, wanted: Import) -> str:
    if not index.has(wanted.module):
        parent = next(filter(index.has, reversed(lineage(wanted.module))), "")
        # A module that is no package may still put others into sys.modules.
        return "" if b"sys.modules" in index.text(parent) else f"there is no module {wanted.module}"
    if wanted.name in ("", "*") or index.has(wanted.path) or wanted.module in index.extensions:
        return ""
    text = index.text(wanted.module)
    if index.sources.get(wanted.module) == wanted.place.file:  # `from . import name`, in the package itself
        text = b"\n".join(text.split(b"\n")[: wanted.place.line - 1])
    defined = any(word in text for word in (wanted.name.encode(), *_COMPUTED_NAMES))
    return "" if defined or wanted.name.startswith("__") else f"{wanted.module} has no {wanted.name}"
