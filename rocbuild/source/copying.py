"""The working copy of a source, in which a build may write."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from rocbuild.base.files import errors_name
from rocbuild.errors import InputError
from rocbuild.source.model import Source


def copy_source(source: Source, destination: Path, overlay: Mapping[str, bytes | None]) -> None:
    """Write the source's files into a new folder, with the overlay's replaced, added or (None) deleted.

    The copy holds no links: nothing that a build writes there can reach the source.
    """
    for name in overlay:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise InputError(f"The path {name} is outside the source tree.")
    originals = set(source.files())
    destination.mkdir()
    with errors_name(destination):
        for name in sorted({*originals, *overlay}):
            original, executable = _read(source.root / name) if name in originals else (b"", False)
            content = overlay.get(name, original)
            if content is None:
                continue
            # A zip file loses a script's run bit, and a checkout on Windows spoils its first line.
            if content.startswith(b"#!"):
                content, executable = content.replace(b"\r\n", b"\n"), True
            _write(destination / name, content, executable)


def _read(path: Path) -> tuple[bytes, bool]:
    with path.open("rb", buffering=0) as file:
        return file.readall(), bool(os.fstat(file.fileno()).st_mode & 0o100)


def _write(path: Path, content: bytes, executable: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    if executable:
        path.chmod(0o755)
