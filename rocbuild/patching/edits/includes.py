"""Keep includes out of the host files that hipify skips."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from rocbuild.errors import PatchError
from rocbuild.patching.edits.sources import drop
from rocbuild.patching.entities import Entity
from rocbuild.patching.model import GuardInclude
from rocbuild.patching.removal import remove_dependants
from rocbuild.patching.work_copy import WorkCopy
from rocbuild.project.build import Build
from rocbuild.project.cpp.directives import Directive, Reach
from rocbuild.project.cpp.files import Include, Unit
from rocbuild.project.cpp.macros import parse_definition
from rocbuild.project.paths import matching

_TORCH_HEADER = re.compile(r"(?:torch|ATen|c10)/(?!.*cuda)", re.IGNORECASE)


def guard_include(edit: GuardInclude, work: WorkCopy) -> list[str]:
    sources = matching(work.build.sure_sources, edit.files)
    hosts = [path for path in sources if not work.build.is_hipified(path)]
    registering = {block.file.path for block in work.build.blocks}
    causes = {path: found for path in hosts if (found := _offenders(edit, work.build.units[path]))}
    dropped = {path for path in causes if edit.or_drop and path not in registering}
    notes = [f"{path} dropped for {causes[path][0].header}" for path in sorted(dropped)]
    drop(work, dropped)
    for path in sorted(causes.keys() - dropped):
        # A header is read once, so guarding one include can bring another to light that leads to it too.
        while offenders := _offenders(edit, work.build.units[path]):
            if work.build.units[path].macros.is_defined("USE_ROCM") is False:
                raise PatchError(f"{path} undefines USE_ROCM, so its includes cannot be guarded.")
            _guard(edit, work, path, {include.chain[0][1] for include in offenders})
            notes += [_describe(path, include) for include in offenders]
    return list(dict.fromkeys(notes))


def _offenders(edit: GuardInclude, unit: Unit) -> list[Include]:
    return [
        include
        for include in unit.includes
        if include.reach is Reach.ALWAYS
        and not (edit.outside and include.target)
        and any(fnmatchcase(include.header, glob) for glob in edit.headers)
    ]


def _describe(path: str, include: Include) -> str:
    through = f", which leads to {include.header}" if len(include.chain) > 1 else ""
    return f"{path}: guarded {include.chain[0][1].header}{through}"


def _guard(edit: GuardInclude, work: WorkCopy, path: str, directives: set[Directive]) -> None:
    before = work.build
    text = work.tree.read(path)
    # Look at the file without the includes, to learn what only they gave it.
    work.tree.splice(path, [(directive.start, directive.end, "") for directive in directives])
    remaining = work.build.units[path]
    work.tree.write(path, text)
    still_included = {include.header for include in remaining.includes}
    torch_headers = dict.fromkeys(
        f"#include <{include.header}>"
        for include in before.units[path].includes
        if _TORCH_HEADER.match(include.header) and include.reach is Reach.ALWAYS
        if include.header not in still_included and len(include.chain) > 1
    )
    first = min(directives, key=lambda directive: directive.start)
    guards = [(path, (d.start, d.end, "\n".join(torch_headers) if d == first else "")) for d in directives]
    entities = list(_undeclared(before, path, remaining))
    if edit.provide:
        own = {found.name for other in remaining.reaches for found in before.files[other].declarations}
        words = before.files[path].words - own - remaining.macros.definitions.keys()
        entities += [Entity(word, only_in=path) for word in words if re.fullmatch(edit.provide, word)]
    remove_dependants(work, entities, guards=guards)


def _undeclared(build: Build, path: str, remaining: Unit) -> Iterator[Entity]:
    """The names that only the headers which are no longer reached declare."""
    kept = [found for other in remaining.reaches for found in build.files[other].declarations]
    names = {(found.name, found.scope) for found in kept}
    namespaces = {name for found in kept for name in found.scope}
    for other in build.units[path].reaches.keys() - remaining.reaches.keys():
        header = build.files[other]
        for found in header.declarations:
            if found.kind != "macro" and (found.name, found.scope) not in names:
                yield Entity(found.name, found.scope, None, path, found.kind in ("function", "prototype"))
            yield from (Entity(name, only_in=path) for name in found.scope if name not in namespaces)
        for directive, reach in header.directives:
            name = parse_definition(directive.argument)[0]
            if reach and directive.name == "define" and name not in remaining.macros.definitions:
                yield Entity(name, only_in=path)
