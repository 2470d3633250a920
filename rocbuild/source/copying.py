"""The working copy of a source, in which a build may write."""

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
            original, copy = source.root / name, destination / name
            content = overlay[name] if name in overlay else original.read_bytes()
            if content is None:
                continue
            is_script = content.startswith(b"#!")
            copy.parent.mkdir(parents=True, exist_ok=True)
            # A zip file loses a script's run bit, and a checkout on Windows spoils its first line.
            copy.write_bytes(content.replace(b"\r\n", b"\n") if is_script else content)
            if is_script or (name in originals and original.stat().st_mode & 0o100):
                copy.chmod(0o755)
