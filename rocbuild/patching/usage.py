"""Which code the compiler surely works through: templates and macros count only once something uses them."""

from collections import defaultdict

from rocbuild.project.build import Build
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import IDENTIFIER
from rocbuild.project.cpp.macros import parse_definition

Piece = tuple[File, int, int]


def used_code(build: Build, source: str) -> list[Piece]:
    """The source's own functions and includes, and by name everything that those lead to."""
    used: list[Piece] = []
    waiting: dict[str, list[Piece]] = defaultdict(list)
    for file in (build.files[path] for path in build.units[source].reaches):
        for directive, _ in file.directives:
            if directive.name == "define":
                name = parse_definition(directive.argument)[0]
                waiting[name].append((file, directive.start, directive.end))
            elif directive.header:
                used.append((file, directive.start, directive.end))
        for found in file.declarations:
            is_template = found.kind != "prototype" and found.head.startswith("template")
            is_root = file.path == source and not is_template
            (used if is_root else waiting[found.name]).append((file, found.start, found.end))
    for file, start, end in used:  # grows as it is walked
        for word in dict.fromkeys(IDENTIFIER.findall(file.certain, start, end)):
            used += waiting.pop(word, ())
    return used
