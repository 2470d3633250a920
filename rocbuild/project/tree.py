"""A source tree with changes held in memory. Nothing here writes to disk."""

import codecs
import os
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from rocbuild.errors import PatchError
from rocbuild.project.paths import leaves_tree

Changes = Mapping[str, bytes | None]
"""The new content of each changed file; None for a deleted one."""
Splice = tuple[int, int, str]
"""The start and end of a piece of text, and what replaces it."""


class Tree:
    """Text is read with plain newlines and no byte order mark, and written back as the file had them."""

    def __init__(self, root: Path, paths: Iterable[str]) -> None:
        self.root = root
        self._original = frozenset(paths)
        self.paths = dict.fromkeys(sorted(self._original))
        self.changes: dict[str, bytes | None] = {}
        self.revision = 0
        self._texts: dict[str, str] = {}

    def original(self, path: str) -> bytes | None:
        file = self.root / path
        return file.read_bytes() if path in self._original and file.is_file() else None

    def data(self, path: str) -> bytes | None:
        return self.changes[path] if path in self.changes else self.original(path)

    def read(self, path: str) -> str:
        if path not in self._texts:
            text = (self.data(path) or b"").decode("utf-8-sig", "surrogateescape")
            self._texts[path] = text.replace("\r\n", "\n")
        return self._texts[path]

    def write(self, path: str, text: str) -> None:
        if path in self.paths and text == self.read(path):
            return
        before = self.data(path) or b""
        if 2 * before.count(b"\r\n") > before.count(b"\n"):
            text = text.replace("\n", "\r\n")
        mark = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
        self.put(path, mark + text.encode("utf-8", "surrogateescape"))

    def put(self, path: str, data: bytes | None) -> None:
        """Replace, create or (with None) delete a file."""
        self._check_place(path)
        self.changes[path] = data
        if data == self.original(path):
            del self.changes[path]
        if data is None:
            self.paths.pop(path, None)
        else:
            self.paths[path] = None
        self._texts.pop(path, None)
        self.revision += 1

    def restore(self, changes: Changes) -> None:
        """Make these the only changes."""
        self.changes = dict(changes)
        self.paths = dict.fromkeys(patched_paths(self._original, changes))
        self._texts.clear()
        self.revision += 1

    def splice(self, path: str, splices: Iterable[Splice]) -> None:
        """Make several replacements at once. One that starts inside an earlier one is left out."""
        text, pieces, done = self.read(path), [], 0
        for start, end, replacement in sorted(set(splices), key=lambda s: (s[0], s[0] != s[1], -s[1], s[2])):
            if start >= done:
                pieces += [text[done:start], replacement]
                done = end
        self.write(path, "".join(pieces) + text[done:])

    def _check_place(self, path: str) -> None:
        if leaves_tree(path):
            raise PatchError(f"{path} is outside the source tree.")
        place = PurePosixPath(path)
        if not Path(os.path.realpath(self.root / place)).is_relative_to(self.root.resolve()):
            raise PatchError(f"{path} is behind a symbolic link that leads out of the source tree.")
        for folder in place.parents[:-1]:
            if str(folder) in self.paths:
                raise PatchError(f"{path} cannot be made, because {folder} is a file.")
        if path not in self.paths and any(other.startswith(f"{path}/") for other in self.paths):
            raise PatchError(f"{path} is a folder.")


def patched_paths(original: Iterable[str], changes: Changes) -> list[str]:
    return sorted(path for path in {*original, *changes} if changes.get(path, b"") is not None)


def whole_lines(text: str, start: int, end: int) -> tuple[int, int]:
    """Widen a span to its lines, where nothing else but a closing comment shares them."""
    first = text.rfind("\n", 0, start) + 1
    last = text.find("\n", end) + 1 or len(text)
    rest = text[end:last].strip()
    alone = not text[first:start].strip() and (not rest or rest.startswith("//"))
    return (first, last) if alone else (start, end)
