"""Find the patch files that a profile and the command line name."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from rocbuild.base.errors import InputError
from rocbuild.base.resources import bundled
from rocbuild.base.text import did_you_mean

MAX_PATCH_BYTES = 16 << 20
_NOT_BY_ID = "--patch takes a file. A bundled patch applies by itself where the source has its fault."


@dataclass(frozen=True)
class PatchFile:
    path: Path
    data: bytes
    is_bundled: bool


def find_patches(names: Sequence[str], files: Sequence[Path]) -> list[PatchFile]:
    """The user's files come first: they were written against the source as it is."""
    available = _bundled_patches()
    own = [Path(name) for name in names if _is_file_name(name)]
    chosen: dict[str, Path] = {}
    for name in (name for name in names if not _is_file_name(name)):
        glob = name.removeprefix("!")
        found = {stem: path for stem, path in available.items() if fnmatchcase(stem, glob)}
        if not found:
            fix = did_you_mean(glob, available) or f"The bundled patches are {', '.join(available)}."
            raise InputError(f"No bundled patch is named {glob}.", fix=fix)
        chosen = chosen | found if glob == name else {k: v for k, v in chosen.items() if k not in found}
    users = {path.resolve(): path for path in (*own, *files)}.values()
    return [PatchFile(path, _read(path), path not in users) for path in (*users, *chosen.values())]


def _bundled_patches() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("patches").glob("*.toml"))}


def _is_file_name(name: str) -> bool:
    return "/" in name or name.endswith((".toml", ".diff", ".patch"))


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_PATCH_BYTES + 1)
    except OSError as error:
        fix = _NOT_BY_ID if path.name in _bundled_patches() else ""
        raise InputError(f"Cannot read the patch {path}: {error.strerror}.", fix=fix) from error
    if len(data) > MAX_PATCH_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_PATCH_BYTES >> 20} MB.")
    return data
