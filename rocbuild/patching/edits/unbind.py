"""Remove the bindings of functions that nothing defines on ROCm."""

import re
from collections.abc import Iterator

from rocbuild.errors import PatchError
from rocbuild.patching.entities import Entity
from rocbuild.patching.model import Unbind
from rocbuild.patching.removal import remove_dependants
from rocbuild.patching.work_copy import WorkCopy
from rocbuild.project.build import Build
from rocbuild.project.cpp.declarations import parameter_types
from rocbuild.project.cpp.lexing import IDENTIFIER


def unbind(edit: Unbind, work: WorkCopy) -> list[str]:
    notes = []
    for signature in edit.functions:
        revision = work.tree.revision
        ops = remove_dependants(work, _named(work.build, signature))
        if work.tree.revision != revision:
            notes.append(f"{signature}: unbound {', '.join(ops) or 'its callers'}")
        elif not notes and not edit.if_found and signature == edit.functions[-1]:
            raise PatchError(f"nothing binds or calls {', '.join(edit.functions)}.")
    if not edit.functions and work.build.complete and (undefined := list(_undefined(work.build))):
        ops = remove_dependants(work, undefined)
        names = ", ".join(sorted({entity.name for entity in undefined}))
        notes.append(f"no ROCm source defines {names}: unbound {', '.join(ops)}")
    return notes


def _named(build: Build, signature: str) -> list[Entity]:
    """The entity behind a name or a demangled signature such as `void ns::f<int>(at::Tensor&, long)`."""
    title, more = re.sub(r"\[abi:\w+\]", "", signature), 1
    while more:
        title, more = re.subn(r"<[^<>]*>", "", title)
    *scope, name = "".join(title.partition("(")[0].split()[-1:]).split("::")
    declared = [found for file in build.files.values() for found in file.declarations]
    if scope and any((found.kind, found.name) == ("type", scope[-1]) for found in declared):
        return [Entity(scope[-1], tuple(scope[:-1]))]
    overloads = [
        found for found in declared if found.name == name and found.kind in ("function", "prototype")
    ]
    defined = {found.parameters for found in overloads if found.kind == "function"}
    undefined = [found for found in overloads if found.parameters not in defined]
    if "(" in title:
        given = len(parameter_types(title, title.index("(")))
        undefined = [found for found in undefined if len(found.parameters) == given]
    if defined and undefined:
        return [Entity.of(found) for found in undefined]
    return [Entity(name, tuple(scope), is_function=bool(overloads))]


def _undefined(build: Build) -> Iterator[Entity]:
    """Functions that are surely bound, that the engine declares, and that no compiled code may define."""
    for block in build.blocks:
        if block.file.path not in build.sure_sources:
            continue
        surely_bound = {
            word
            for statement in block.statements
            if block.file.certain[statement.start] != " "
            for binding in statement.bindings
            for word in IDENTIFIER.findall(binding.implementation)
        }
        for path in build.units[block.file.path].reaches:
            for found in build.files[path].declarations:
                is_bound = found.kind == "prototype" and found.name in surely_bound
                if is_bound and not _defines(build, found.name):
                    yield Entity.of(found)


def _defines(build: Build, name: str) -> bool:
    # Deliberately loose: taking a defined function for undefined would cost a working op.
    looks_defined = re.compile(rf"\b{name}\s*(?:<[^;{{}}]*>\s*)?\((?:[^;{{}}]|=\s*\{{\}})*\{{(?!\}}\s*[,)])")
    files = build.files.values()
    return any(name in file.words and looks_defined.search(file.possible) for file in files) or any(
        (found.kind, found.name) == ("function", name) for file in files for found in file.declarations
    )
