"""Mend the engine's compile commands: translate nvcc's flags, and add those that the patches call for."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rocbuild.base.schema import Model, data_table
from rocbuild.compiler.unit import Unit
from rocbuild.findings import Finding
from rocbuild.patching.compatibility import FOLDER, HIP_FLAGS
from rocbuild.project.tree import Changes

Translations = dict[str, tuple[str, ...]]
"""Each of nvcc's flags with its value, and what stands in its place."""


class _Flag(Model):
    names: tuple[str, ...]
    becomes: tuple[str, ...] = ()
    """For a flag without a value: clang's flags for it."""
    values: dict[str, tuple[str, ...]] | None = None
    """For one with a value: clang's flags for each. With any other value it is dropped."""
    each: str = ""
    """For one with a list of values: what each becomes."""


class _Table(Model):
    flags: tuple[_Flag, ...]


def header_flags(overlay: Changes) -> tuple[str, ...]:
    """Those with which the compatibility headers are found."""
    return (f"-isystem../source/{FOLDER}",) if any(path.startswith(f"{FOLDER}/") for path in overlay) else ()


def mend_flags(
    units: Sequence[Unit], overlay: Changes, headers: Sequence[str] = ()
) -> tuple[list[Unit], Translations]:
    for_hip = (overlay.get(HIP_FLAGS) or b"").decode().splitlines()
    translations: Translations = {}
    mended = []
    for unit in units:
        flags = unit.flags
        if unit.language == "hip":
            flags = (*_translated(flags, translations), *for_hip)
        mended.append(replace(unit, flags=(*flags, *headers)))
    return mended, translations


def describe(translations: Translations) -> Finding:
    fates = (
        f"{flag} became {' '.join(new)}" if new else f"{flag} was dropped"
        for flag, new in translations.items()
    )
    message = f"The build passes flags that only nvcc knows: {'; '.join(fates)}."
    return Finding("flag-translated", "info", message)


def include_folders(units: Iterable[Unit]) -> tuple[str, ...]:
    """The source's own folders in which the commands look for headers, from its root."""
    searched = r"(?m)^-(?:I|isystem|iquote)\n?\.\./source(?:/(.*))?$"
    folders = (folder for unit in units for folder in re.findall(searched, "\n".join(unit.flags)))
    return tuple(dict.fromkeys(folders))


def _translated(flags: Sequence[str], translations: Translations) -> Iterator[str]:
    table = {name: flag for flag in data_table(_Table, "nvcc-flags.toml").flags for name in flag.names}
    remaining = iter(flags)
    for flag in remaining:
        # A project may give a flag and its value as one word, which nvcc's shell would have split.
        name, value = (*re.split(r"[=\s]|(?<=^-t)(?=\d)", flag, maxsplit=1), "")[:2]
        known = table.get(name)
        if flag in ("-Xclang", "-mllvm", "-Xarch_host", "-Xarch_device"):
            yield from (flag, next(remaining, ""))
        elif known is None or flag.startswith(("-std=", "--std=")):
            yield flag
        else:
            if not value and (known.each or known.values is not None):
                value = next(remaining, "")
                flag = f"{flag} {value}"
            translations[flag] = _in_place_of(known, value.strip("'\""))
            yield from translations[flag]


def _in_place_of(flag: _Flag, value: str) -> tuple[str, ...]:
    if flag.each:
        return tuple(flag.each.format(part) for part in re.findall(r"[^,\s]+", value))
    return flag.becomes if flag.values is None else flag.values.get(value, ())
