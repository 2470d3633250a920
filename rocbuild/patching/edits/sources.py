"""Drop sources from the build."""

import re
from collections.abc import Iterator

from rocbuild.base.errors import PatchError
from rocbuild.patching import listings
from rocbuild.patching.build import Build, Workspace
from rocbuild.patching.cmake import SOURCE_SUFFIXES
from rocbuild.patching.model import DropSources
from rocbuild.patching.paths import matching
from rocbuild.patching.removal import remove_dependants
from rocbuild.patching.symbols import Symbol
from rocbuild.patching.usage import used_code
from rocbuild.project.cpp.lexing import line_of

_MODULE_ENTRY = re.compile(r"\b(?:PyMODINIT_FUNC|PYBIND11_MODULE|REGISTER_EXTENSION)\b")


def drop_sources(edit: DropSources, work: Workspace) -> list[str]:
    if edit.using:
        pattern = re.compile(edit.using)
        uses = {
            path: _first_use(work.build, path, pattern) for path in matching(work.build.sources, edit.files)
        }
        causes = {path: use for path, use in uses.items() if use}
    else:
        sources = [path for path in work.tree.paths if path.endswith(SOURCE_SUFFIXES)]
        missing = [glob for glob in edit.files if not matching(sources, [glob])]
        if missing and not edit.if_found:
            raise PatchError(f"no source matches {missing[0]}.")
        causes = dict.fromkeys(matching(sources, edit.files), "")
    drop(work, set(causes))
    return [f"{path} dropped" + (f" for {cause}" if cause else "") for path, cause in causes.items()]


def drop(work: Workspace, paths: set[str]) -> None:
    if not paths:
        return
    before = work.build
    for path in sorted(paths & before.sources.keys()):
        if _MODULE_ENTRY.search(before.files[path].code):
            raise PatchError(
                f"{path} cannot be dropped: it holds the entry point of {before.sources[path].target}.",
                fix="Guard or repair the code that fails in it instead.",
            )
    listings.unlist(work.tree, work.context.native_dir, paths)
    for path in paths & work.build.sources.keys():
        listings.empty(work.tree, path)
    # A source that is listed in a way that cannot be followed is emptied too.
    for path in paths - before.sources.keys():
        listings.empty(work.tree, path)
    after = work.build
    gone = [
        binding for block in before.blocks if block.file.path not in after.files for binding in block.bindings
    ]
    remove_dependants(work, _exported(before, after), gone=gone)


def _exported(before: Build, after: Build) -> Iterator[Symbol]:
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
                yield Symbol(found.name, found.scope, is_function=True)
            if found.kind not in ("function", "variable") or found.internal:
                continue
            if found.scope and ("type", found.scope[-1]) in declared:
                yield Symbol(found.scope[-1], found.scope[:-1])
            elif ("prototype" if found.kind == "function" else "variable", found.name) in declared:
                yield Symbol.of(found)


def _is_instantiated_on_use(build: Build, name: str) -> bool:
    """Whether the template's body is in sight, and no `extern template` leaves the work to another file."""
    files = [file for file in build.files.values() if name in file.words]
    named = [found for file in files for found in file.declarations if found.name == name]
    is_extern = any(found.instantiates and found.head.startswith("extern") for found in named)
    has_body = any(found.kind == "function" for found in named)
    return has_body and not is_extern


def _first_use(build: Build, path: str, pattern: re.Pattern[str]) -> str:
    """The first match in the code that the source uses, its headers' included."""
    if any(pattern.search(build.files[other].certain) for other in build.units[path].reaches):
        for file, start, end in used_code(build, path):
            if found := pattern.search(file.certain, start, end):
                return f"`{' '.join(found[0].split())}` at {file.path}:{line_of(file.text, found.start())}"
    return ""
