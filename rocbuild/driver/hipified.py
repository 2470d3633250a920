"""Which of the engine's files is behind a compiled one, which may be hipify's renamed copy."""

import posixpath
from collections.abc import Sequence
from pathlib import Path

from rocbuild.source.tree import as_hip


def original_source(compiled: str, files: Sequence[str], native_dir: str) -> str:
    """`compiled` is relative to the build folder, and comes back as it is if no file is behind it."""
    path = posixpath.normpath(compiled)
    if path.startswith("../source/"):
        path = path.removeprefix("../source/")
    else:
        path = posixpath.join(native_dir, path)
    if path in files:
        return path
    suffixes = (".cu", ".hip") if path.endswith(".hip") else posixpath.splitext(path)[1]
    wanted = as_hip(path)
    return next((name for name in files if name.endswith(suffixes) and as_hip(name) == wanted), compiled)


def with_generated(files: Sequence[str], root: Path) -> list[str]:
    """The engine's files, and the CUDA sources that configuring has written among them."""
    return list(dict.fromkeys([*files, *sorted(str(path.relative_to(root)) for path in root.rglob("*.cu"))]))
