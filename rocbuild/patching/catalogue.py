"""Find the patch files that a profile and the command line name."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from rocbuild.base.resources import bundled
from rocbuild.base.schema import read_bytes
from rocbuild.base.text import did_you_mean
from rocbuild.errors import InputError

MAX_PATCH_BYTES = 16 << 20
RENAMED = {"warp-mask": "warp-32", "exllamav2-norm-waves": "warp-32", "cuda-type-names": "cuda-headers"}
"""Stored profiles, patch files and records name these patches by their earlier ids."""
_NOT_BY_ID = "--patch takes a file. A bundled patch applies by itself where the source has its fault."


@dataclass(frozen=True)
class PatchFile:
    path: Path
    data: bytes
    is_bundled: bool


def bundled_patches() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("patches").glob("*.toml"))}


def find_patches(names: Sequence[str], files: Sequence[Path]) -> list[PatchFile]:
    """The user's files come first: they were written against the source as it is."""
    available = bundled_patches()
    for file in files:
        if file.name in available and not file.exists():
            raise InputError(f"Cannot read the patch {file}: there is no such file.", fix=_NOT_BY_ID)
    chosen: dict[str, Path] = {}
    for name in names:
        glob = name.removeprefix("!")
        glob = RENAMED.get(glob, glob)
        found = {stem: path for stem, path in available.items() if fnmatchcase(stem, glob)}
        if not found:
            fix = did_you_mean(glob, available) or f"The bundled patches are {', '.join(available)}."
            raise InputError(f"No bundled patch is named {glob}.", fix=fix)
        if name.startswith("!"):
            chosen = {stem: path for stem, path in chosen.items() if stem not in found}
        else:
            chosen |= found
    users = {path.resolve(): path for path in files}.values()
    paths = (*users, *chosen.values())
    return [PatchFile(path, read_bytes(path, MAX_PATCH_BYTES), path not in users) for path in paths]
