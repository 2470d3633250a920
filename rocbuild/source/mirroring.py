"""The working copy of a source, kept up to date without making the build tool redo anything."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from rocbuild.base.errors import InputError
from rocbuild.base.files import errors_name
from rocbuild.source.model import Source
from rocbuild.store import atomic_write, remove

MANIFEST = ".rocbuild-mirror.json"
"""Lists the files that `mirror` wrote, to tell them from those that the build added."""


def mirror(source: Source, destination: Path, overlay: Mapping[str, bytes | None]) -> None:
    """Make `destination` hold the source's files, with the overlay's replaced, added or (None) deleted.

    Only a file whose content differs is written, so the others keep their modification times. The copy holds
    no links: nothing that a build writes there can reach the source.
    """
    for name in overlay:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise InputError(f"The path {name} is outside the source tree.")
    originals = set(source.files()) - {MANIFEST}
    changed = {name: content for name, content in overlay.items() if content is not None}
    wanted = sorted((originals - overlay.keys()) | changed.keys())
    before = _read_manifest(destination)
    for name in set(before).difference(wanted):
        _delete(destination, name)
    if wanted != before:  # listed before they are written, so that an interrupted run leaves no strays
        atomic_write(destination / MANIFEST, json.dumps(wanted).encode())
    with errors_name(destination):
        for name in wanted:
            content, executable = _read(f"{source.root}/{name}") if name in originals else (b"", False)
            content = changed.get(name, content)
            # A zip file loses a script's run bit, and a checkout on Windows spoils its first line.
            if is_script := content.startswith(b"#!"):
                content = content.replace(b"\r\n", b"\n")
            _update(f"{destination}/{name}", content, executable or is_script)


def _read_manifest(destination: Path) -> list[str]:
    try:
        return list(json.loads((destination / MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        return []


def _delete(destination: Path, name: str) -> None:
    with suppress(NotADirectoryError):
        remove(destination / name)
    with suppress(OSError):  # stops at the first folder that is not empty
        for folder in Path(name).parents[:-1]:
            (destination / folder).rmdir()


def _read(path: str) -> tuple[bytes, bool]:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - pathlib would double the time of a rerun
        return file.readall(), bool(os.fstat(file.fileno()).st_mode & 0o100)


def _update(path: str, content: bytes, executable: bool) -> None:
    with suppress(OSError):
        if _read(path) == (content, executable):
            return
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    remove(target)
    target.touch(0o777 if executable else 0o666)
    target.write_bytes(content)
