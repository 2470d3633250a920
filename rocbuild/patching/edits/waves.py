"""Give every pass the right wave size.

Where all the archs share a size, that number is right everywhere. Where they do not, the one host pass
serves both kinds of card, so host code must ask the card while device code keeps a constant.
"""

import json
import re
from collections.abc import Iterator

from packaging.version import Version

from rocbuild.errors import PatchError
from rocbuild.patching.edits.wave_uses import Origin, members, origins, used_as_constant, used_on_host
from rocbuild.patching.work_copy import WorkCopy
from rocbuild.project.cpp.declarations import Declaration
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import IDENTIFIER, line_of
from rocbuild.project.tree import Splice

_QUERY = "rocbuild::wave_size()"
_CONSTANT = "ROCBUILD_DEVICE_WAVE_SIZE"
_PRELUDE = f"""\
#ifndef {_CONSTANT}
#include <hip/hip_runtime.h>
#include <stdexcept>
#include <string>
#if defined(__GFX8__) || defined(__GFX9__)
#define {_CONSTANT} 64
#else
#define {_CONSTANT} 32
#endif
namespace rocbuild {{
#ifdef __HIPCC__
__device__ constexpr int wave_size() {{ return {_CONSTANT}; }}
#endif
__host__ inline int wave_size() {{
  int device = 0, size = 0;
  // A failure here recurs at the launch, which reports it.
  if (hipGetDevice(&device) != hipSuccess) return 64;
  return hipDeviceGetAttribute(&size, hipDeviceAttributeWarpSize, device) == hipSuccess ? size : 64;
}}
__host__ inline void require(std::string place, bool holds, const char* why = "") {{
  if (!holds) throw std::runtime_error(place + " does not support this card's wave size. " + why);
}}
}}  // namespace rocbuild
#endif
"""
_CONSTEXPR = re.compile(r"\b((?:static\s+)?constexpr(?:\s+(?:static|const))*)\s+[\w:\s]+?\b(\w+)\s*=([^;]*);")
_NAMED_CONSTANT = re.compile(
    r"(?:(?:static|inline|constexpr|const|__device__)\s+)+([\w: ]+?)\s+(\w+)\s*=([^;]*);"
)


def fix_wave_size(_: object, work: WorkCopy) -> list[str]:
    files, waves = work.build.device_files, work.context.waves
    faults = [origin for file in files for origin in origins(file) if _is_fault(origin, work)]
    if not faults:
        return []
    paths = sorted({origin.file.path for origin in faults})
    for path in paths:
        own = [origin for origin in faults if origin.file.path == path]
        work.tree.splice(path, [(*origin.span, _spelling(origin, waves)) for origin in own])
    if len(waves) == 1:
        return [f"{path}: the wave size is {waves[0]} on every requested arch" for path in paths]
    while _named_constants_to_macros(work):
        pass
    for file in work.build.device_files:
        work.tree.splice(file.path, _adapt(file))
    for path in paths:  # Last, so that an error above names the line that the user sees.
        work.tree.splice(path, [(0, 0, _PRELUDE)])
    return [f"{path}: a constant for each arch, and a query on the host" for path in paths]


def _is_fault(origin: Origin, work: WorkCopy) -> bool:
    context = work.context
    units = [unit for unit in work.build.units.values() if origin.file.path in unit.reaches]
    is_macro = origin.name != origin.file.text[slice(*origin.span)]
    paths = {path for unit in units for path in unit.reaches} if is_macro else {origin.file.path}
    users = [work.build.files[path] for path in paths if origin.name in work.build.files[path].text]
    on_host = any(used_on_host(file, origin.name) for file in users)
    if origin.is_builtin and Version(context.rocm).major >= 7:
        is_gone = origin.file.text.startswith("__AMDGCN", origin.span[0])
        return is_gone or on_host or any(used_as_constant(file, origin.name) for file in users)
    return on_host and context.waves != (origin.host_value,)


def _spelling(origin: Origin, waves: tuple[int, ...]) -> str:
    if len(waves) == 1:
        return str(waves[0])
    start = origin.span[0]
    in_condition = any(d.start <= start < d.end and d.name != "define" for d, _ in origin.file.directives)
    return _CONSTANT if in_condition else _QUERY


def _wave_names(file: File) -> set[str]:
    """The words in the file that stand for the query, or for something computed from it."""
    macros = file.macros
    names = {name for name in file.words & macros.definitions.keys() if _QUERY in macros.expand(name)}
    return names | {"wave_size"} if _QUERY in file.text else names


def _named_constants_to_macros(work: WorkCopy) -> bool:
    """A constant outside any function has one value for host and device. A macro can have either."""
    files = work.build.device_files
    for file in files:
        names = _wave_names(file)
        if not names:
            continue
        for declaration, is_member in members(file):
            if declaration.kind not in ("variable", "type") or not _mentions(file, declaration, names):
                continue
            constant = _NAMED_CONSTANT.fullmatch(file.code, declaration.start, declaration.end)
            if file.code.startswith("static_assert", declaration.start):
                continue
            if is_member or not constant:
                raise _needs_constant(file, declaration.start)
            kind, name, value = constant[1], constant[2], " ".join(constant[3].split())
            body = f"({value})" if kind == "auto" else f"static_cast<{kind}>({value})"
            work.tree.splice(file.path, [(declaration.start, declaration.end, f"\n#define {name} {body}\n")])
            for user in (user for user in files if f"::{name}" in user.text):
                work.tree.write(user.path, re.sub(rf"(?:\w*::)+{name}\b", name, work.tree.read(user.path)))
            return True
    return False


def _adapt(file: File) -> Iterator[Splice]:
    names = _wave_names(file)
    if not names:
        return
    for directive, reach in file.directives:
        if directive.name in ("if", "elif") and reach:
            yield from _as_constant(file, directive.start, directive.end, names)
    for declaration, _ in members(file):
        if declaration.kind == "function" and not declaration.on_device:
            yield from _to_run_time(file, declaration, set(names))
        elif declaration.kind != "macro":
            # Attributes and default arguments are outside the function, where the host's overload is chosen.
            yield from _as_constant(file, declaration.start, declaration.body, names)


def _as_constant(file: File, start: int, end: int, names: set[str]) -> Iterator[Splice]:
    for found in re.compile(rf"{re.escape(_QUERY)}|\b\w+").finditer(file.possible, start, end):
        if found[0] == _QUERY or found[0] in names:
            yield (*found.span(), file.macros.expand(found[0]).replace(_QUERY, _CONSTANT))


def _to_run_time(file: File, function: Declaration, names: set[str]) -> Iterator[Splice]:
    code, span = file.code, (function.body, function.end)
    for found in _CONSTEXPR.finditer(code, *span):
        if not names.isdisjoint(IDENTIFIER.findall(found[3])):
            names.add(found[2])
            yield (*found.span(1), "const")
    any_name = rf"\b(?:{'|'.join(sorted(names))})\b"
    for found in re.compile(rf"\b(static_assert\s*\()[^;]*{any_name}").finditer(code, *span):
        yield (*found.span(1), f"rocbuild::require({json.dumps(file.path)}, ")
    for found in re.compile(rf"\bif\s+(constexpr\s*)\([^;{{]*{any_name}").finditer(code, *span):
        yield (*found.span(1), "")
    if launch := re.compile(rf"\w\s*<[^<>;]*{any_name}[^<>;]*>\s*<<<").search(code, *span):
        raise _needs_constant(file, launch.start())


def _mentions(file: File, declaration: Declaration, names: set[str]) -> bool:
    return not names.isdisjoint(IDENTIFIER.findall(file.code, declaration.start, declaration.end))


def _needs_constant(file: File, offset: int) -> PatchError:
    return PatchError(
        f"host code near {file.path}:{line_of(file.text, offset)} needs one wave size at compile time.",
        fix="Build the wave-32 archs and the wave-64 archs as separate wheels.",
    )
