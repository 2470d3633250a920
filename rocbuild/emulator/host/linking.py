"""Small shared libraries, made by the managed compiler."""

from collections.abc import Sequence
from pathlib import Path

from rocbuild.base import process
from rocbuild.errors import UnavailableError


def link(compiler: Path, library: Path, arguments: Sequence[str | Path]) -> None:
    """The library's file name is its soname."""
    command = (compiler, "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library, *arguments)
    result = process.run(command, env={"TMPDIR": str(library.parent)})
    if not result.ok:
        raise UnavailableError(
            f"Cannot compile the emulator's {library.name}:\n{result.output.strip()[-3000:]}",
            fix="A torch that is newer than this rocbuild may need a newer rocbuild.",
        )
