"""HIP's `_sync` builtins refuse a 32-bit lane mask."""

import re
from collections.abc import Iterator

from rocbuild.base.findings import Finding
from rocbuild.base.text import count
from rocbuild.patching.usage import used_code
from rocbuild.patching.workspace import Workspace
from rocbuild.project.build import Build
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import arguments, line_of, skip_space
from rocbuild.project.tree import Splice

_CALL = re.compile(r"\b(__(?:shfl(?:_up|_down|_xor)?|ballot|any|all))_sync\s*\(")
_NARROW = r"(?:std::)?u?int32_t|unsigned(?:\s+int)?|int"
_CAST = re.compile(rf"static_cast|\b(?:{_NARROW})\b|[\s()<>\\]")
_ALL_LANES = re.compile(r"0xf{8}u?|-1u?|~0u?|4294967295u?|UINT(?:32)?_MAX", re.IGNORECASE)
_DOUBT = "This code was written for 32 lanes. Its masks now cover all 64, but it may assume 32 in other ways."
_CHECK = "Compare the results of its ops with a reference on the card."


def widen_masks(_: object, work: Workspace) -> list[str]:
    build, notes = work.build, []
    for file in (file for file in build.device_files if "_sync" in file.text):
        fixes = [(call, fix) for call in _CALL.finditer(file.certain) for fix in _fixes(call, file, build)]
        if splices := [fix for call, fix in fixes if _is_compiled(call.start(), file, build)]:
            work.tree.splice(file.path, splices)
            notes.append(f"{file.path}: {count(len(splices), 'mask')}")
            if 64 in work.context.waves:
                line = line_of(file.text, splices[0][0])
                work.findings += [Finding("warp-mask", "warning", _DOUBT, _CHECK, file=file.path, line=line)]
    return notes


def _fixes(call: re.Match[str], file: File, build: Build) -> Iterator[Splice]:
    parts = arguments(file.possible, call.end() - 1)
    if len(parts) < 2 or f"{call[1]}_sync" in file.macros.definitions:
        return
    mask = _CAST.sub("", file.macros.expand(file.possible[slice(*parts[0])]))
    if _ALL_LANES.fullmatch(mask) or _is_full_constant(mask, [file, *build.device_files]):
        # The form without a mask takes every lane, and unlike `_sync` it exists in every ROCm release.
        yield call.start(), skip_space(file.text, parts[1][0]), f"{call[1]}("
    elif mask.isidentifier():
        from_wave = rf"\b({_NARROW})\s+{mask}\s*=\s*__(?:activemask|ballot)"
        yield from ((*found.span(1), "unsigned long long") for found in re.finditer(from_wave, file.certain))


def _is_compiled(offset: int, file: File, build: Build) -> bool:
    """The refusal is a static assertion, which a template or a macro meets only where it is used."""
    around = [found for found in file.declarations if found.start <= offset < found.end]
    if file.code[offset] != " " and not any(found.head.startswith("template") for found in around):
        return True
    sources = (path for path, unit in build.units.items() if file.path in unit.reaches)
    pieces = (piece for source in sources for piece in used_code(build, source))
    return any(other is file and start <= offset < end for other, start, end in pieces)


def _is_full_constant(name: str, files: list[File]) -> bool:
    if not name.isidentifier():
        return False
    declaration = re.compile(rf"\bconst(?:expr)?\s+([\w: ]+?)\s+{name}\s*=([^;]*);")
    found = next(filter(None, (declaration.search(f.certain) for f in files if name in f.text)), None)
    return bool(
        found and re.fullmatch(rf"auto|{_NARROW}", found[1]) and _ALL_LANES.fullmatch(_CAST.sub("", found[2]))
    )
