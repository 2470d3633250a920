"""Supply what CUDA has and HIP lacks, to the files that use it and no others."""

import re
from collections import defaultdict

from rocbuild.patching import compatibility
from rocbuild.patching.model import AliasTypes, PassFlags, SupplyHeader
from rocbuild.patching.work_copy import WorkCopy
from rocbuild.project.build import Build
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import IDENTIFIER
from rocbuild.project.cpp.macros import parse_definition


def supply_header(edit: SupplyHeader, work: WorkCopy) -> list[str]:
    build, line = work.build, f"#include <rocbuild/{edit.header}>"
    names = compatibility.supplied_names(edit.header, work.context.rocm)
    needs = _undeclared(build, names | set(edit.names))
    if edit.using and work.knows_rocm:
        needs = {path: found for path, found in needs.items() if _shows(build, path, found, edit.using)}
    users = list(needs)
    if edit.replaces:
        for file in _translated(build):
            reached = (directive for directive, reach in file.directives if reach)
            included = (each for each in reached if re.fullmatch(edit.replaces, each.header or ""))
            if replaced := [d for d in included if not _is_own(build, file, d.header or "")]:
                work.tree.splice(file.path, [(each.start, each.end, line) for each in replaced])
                needs.setdefault(file.path, set()).update(each.header or "" for each in replaced)
    if needs:
        compatibility.install(work, edit.header, build.files.values())
        compatibility.include(work, build, users, f"{line}\n")
    return [f"{path}: {edit.header} for {', '.join(sorted(found))}" for path, found in sorted(needs.items())]


def alias_types(edit: AliasTypes, work: WorkCopy) -> list[str]:
    build = work.build
    needs = _undeclared(build, set(edit.types))
    for path, names in needs.items():
        aliases = "".join(f"typedef {edit.types[name]} {name};\n" for name in sorted(names))
        compatibility.include(work, build, [path], f"#include <{edit.header}>\n{aliases}")
    return [f"{path}: {', '.join(sorted(names))}" for path, names in needs.items()]


def pass_flags(edit: PassFlags, work: WorkCopy) -> list[str]:
    scripts = "\n".join(work.build_scripts.values())
    flags = [
        flag for flag, pattern in edit.flags.items() if re.search(pattern, scripts) and flag not in scripts
    ]
    if flags:
        earlier = work.tree.read(compatibility.HIP_FLAGS).splitlines()
        work.tree.write(
            compatibility.HIP_FLAGS, "".join(f"{flag}\n" for flag in dict.fromkeys(earlier + flags))
        )
    return [f"{flag} is passed to the HIP compiler" for flag in flags]


def _translated(build: Build) -> list[File]:
    """The files that are compiled as HIP, or at least hipified."""
    units = (unit for path, unit in build.units.items() if build.is_hipified(path) or not build.is_host(path))
    return [build.files[path] for path in sorted({path for unit in units for path in unit.reaches})]


def _shows(build: Build, path: str, names: set[str], pattern: str) -> bool:
    """Whether the pattern is in the file, or in one that uses the names by way of this file's macros."""
    file = build.files[path]
    defined = (parse_definition(d.argument) for d, reach in file.directives if reach and d.name == "define")
    macros = {name for name, macro in defined if names.intersection(IDENTIFIER.findall(macro.body))}
    users = (other for other in build.files.values() if other is file or not macros.isdisjoint(other.words))
    return any(re.search(pattern, user.possible) for user in users)


def _is_own(build: Build, file: File, header: str) -> bool:
    includes = (each for unit in build.units.values() if file.path in unit.reaches for each in unit.includes)
    return any(each.target and each.header == header for each in includes)


def _undeclared(build: Build, names: set[str]) -> dict[str, set[str]]:
    """Each file's uses of these names that some source compiles without a declaration of its own."""
    mentions = {file.path: file.words & names for file in _translated(build)}
    needs: dict[str, set[str]] = defaultdict(set)
    declared = {
        path: {n for n in found if _declares(build.files[path], n)} for path, found in mentions.items()
    }
    for unit in build.units.values():
        paths = [path for path in unit.reaches if mentions.get(path)]
        missing = names.difference(unit.macros.definitions, *(declared[path] for path in paths))
        for path in paths:
            if mentions[path] & missing:
                needs[path] |= mentions[path] & missing
    return dict(needs)


def _declares(file: File, name: str) -> bool:
    alias = rf"\b(?:using|namespace)\s+{name}\s*=|\btypedef\b[^;]*\b{name}\s*;"
    return any(found.name == name for found in file.declarations) or bool(re.search(alias, file.possible))
