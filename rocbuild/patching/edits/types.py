"""CUDA type names that hipify leaves as they are."""

import re

from rocbuild.patching.model import AliasTypes
from rocbuild.patching.workspace import Workspace
from rocbuild.project.cpp.directives import Reach
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import skip_space


def alias_types(edit: AliasTypes, work: Workspace) -> list[str]:
    build = work.build
    missing: dict[str, set[str]] = {}
    for unit in build.units.values():
        files = [build.files[path] for path in unit.reaches] if not build.is_host(unit.path) else []
        for name in edit.types.keys() - unit.macros.definitions.keys():
            mentions = [file for file in files if name in file.text and name in file.words]
            if not any(_declares(file, name) for file in mentions):
                for file in [file for file in mentions if _uses(file, name)]:
                    missing.setdefault(file.path, set()).add(name)
    for path, names in missing.items():
        aliases = "".join(f"typedef {edit.types[name]} {name};\n" for name in sorted(names))
        place = _after_leading_directives(build.files[path])
        declarations = f"#ifdef USE_ROCM\n#include <{edit.header}>\n{aliases}#endif\n"
        work.tree.splice(path, [(place, place, declarations)])
    return [f"{path}: {', '.join(sorted(names))}" for path, names in missing.items()]


def _after_leading_directives(file: File) -> int:
    first_code = skip_space(file.code, 0)
    ends = [d.end + 1 for d, reach in file.directives if d.end < first_code and reach is Reach.ALWAYS]
    return max(ends, default=0)


def _declares(file: File, name: str) -> bool:
    return bool(
        re.search(rf"\b(?:using|struct|class)\s+{name}\b|\btypedef\b[^;]*\b{name}\s*;", file.possible)
    )


def _uses(file: File, name: str) -> bool:
    return any(file.certain[found.start()] != " " for found in re.finditer(rf"\b{name}\b", file.code))
