"""Drop sources from the build."""

import re
from collections.abc import Iterator

from rocbuild.errors import PatchError
from rocbuild.findings import Finding
from rocbuild.patching.entities import Entity
from rocbuild.patching.listings import unlist
from rocbuild.patching.model import DropSources
from rocbuild.patching.needed_ops import why_needed
from rocbuild.patching.removal import remove_dependants
from rocbuild.patching.usage import usages
from rocbuild.patching.work_copy import WorkCopy, lost_ops
from rocbuild.project.build import Build
from rocbuild.project.cpp.lexing import line_of
from rocbuild.project.listing import SOURCE_SUFFIXES
from rocbuild.project.paths import matching

_MODULE_ENTRY = re.compile(r"\b(?:PyMODINIT_FUNC|PYBIND11_MODULE|REGISTER_EXTENSION)\b")


def drop_sources(edit: DropSources, work: WorkCopy) -> list[str]:
    if edit.using:
        causes = dict(_first_uses(work.build, edit))
    else:
        sources = [path for path in work.tree.paths if path.endswith(SOURCE_SUFFIXES)]
        missing = [glob for glob in edit.files if not matching(sources, [glob])]
        if missing and not edit.if_found:
            raise PatchError(f"no source matches {missing[0]}.")
        causes = dict.fromkeys(matching(sources, edit.files), "")
    if edit.spare_required:
        causes = {path: cause for path, cause in causes.items() if _drop_if_spare(work, path, cause)}
    else:
        drop(work, set(causes))
    return [f"{path} dropped" + (f" for {cause}" if cause else "") for path, cause in causes.items()]


def drop(work: WorkCopy, paths: set[str]) -> None:
    if not paths:
        return
    before = work.build
    for path in sorted(paths & before.sources.keys()):
        if _MODULE_ENTRY.search(before.files[path].code):
            raise PatchError(
                f"{path} cannot be dropped: it holds the entry point of {before.sources[path].target}.",
                fix="Guard or repair the code that fails in it instead.",
            )
    unlist(work, paths)
    after = work.build
    blocks = (block for block in before.blocks if block.file.path not in after.files)
    gone = [binding for block in blocks for binding in block.bindings]
    remove_dependants(work, _exported(before, after), gone=gone)


def _drop_if_spare(work: WorkCopy, path: str, cause: str) -> bool:
    """Try the drop, and take it back if the engine cannot do without the source."""
    before, changes, context = work.build, dict(work.tree.changes), work.context
    try:
        drop(work, {path})
        obstacle = ""
    except PatchError:
        obstacle = "it holds an entry point"
    lost = lost_ops(before, work.build)
    obstacle = why_needed(lost, context.ops, context.archs) or obstacle
    verdict = f"It holds no required op, so it is dropped with {', '.join(lost) or 'no op'}"
    if obstacle:
        work.tree.restore(changes)
        verdict = f"It stays because {obstacle}"
    because = f" because of {cause}" if cause else ""
    message = f"{path} cannot compile for ROCm{because}. {verdict}."
    fix = "Repair it with --patch." if obstacle else ""
    work.findings.append(Finding("source-uncompilable", "warning", message, fix, file=path))
    return not obstacle


def _exported(before: Build, after: Build) -> Iterator[Entity]:
    """What the dropped files define and the remaining ones declare, as they must in order to use it."""
    declared = {
        (found.kind, found.name)
        for file in after.files.values()
        for found in file.declarations
        if found.kind != "variable" or "extern" in found.head
    }
    for path in before.files.keys() - after.files.keys():
        for found in before.files[path].declarations:
            if found.instantiates and not _is_instantiated_on_use(after, found.name):
                yield Entity(found.name, found.scope, is_function=True)
            if found.kind not in ("function", "variable") or found.internal:
                continue
            if found.scope and ("type", found.scope[-1]) in declared:
                yield Entity(found.scope[-1], found.scope[:-1])
            elif ("prototype" if found.kind == "function" else "variable", found.name) in declared:
                yield Entity.of(found)


def _is_instantiated_on_use(build: Build, name: str) -> bool:
    """Whether the template's body is in sight, and no `extern template` leaves the work to another file."""
    files = [file for file in build.files.values() if name in file.words]
    named = [found for file in files for found in file.declarations if found.name == name]
    is_extern = any(found.instantiates and found.head.startswith("extern") for found in named)
    has_body = any(found.kind == "function" for found in named)
    return has_body and not is_extern


def _first_uses(build: Build, edit: DropSources) -> Iterator[tuple[str, str]]:
    """Each source with the first match in the code that it uses, its headers' included."""
    pattern = re.compile(edit.using)
    suspects = {path for path, file in build.files.items() if pattern.search(file.certain)}
    named = matching(build.sure_sources, edit.files)
    sources = [path for path in named if suspects & build.units[path].reaches.keys()]
    for path, usage in usages(build, sources).items():
        for piece in usage.surely_used:
            if found := pattern.search(piece.file.certain, piece.start, piece.end):
                place = f"{piece.path}:{line_of(piece.file.text, found.start())}"
                yield path, f"`{' '.join(found[0].split())}` at {place}"
                break
