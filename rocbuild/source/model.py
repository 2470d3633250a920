"""A source that is ready to be read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from rocbuild.source.snapshot import Snapshot
from rocbuild.source.tree import SourceFiles, list_commit, list_folder


@dataclass(frozen=True)
class Source:
    root: Path
    """In the cache, where nothing changes it."""
    kind: Literal["index", "git", "archive", "tree"]
    location: str
    """The package's name, a URL without credentials, or an absolute path."""
    version: str
    """A normalised version without a local part."""
    digest: str
    """The archive's SHA-256, the git commit, or a SHA-256 over a tree's files. Never depends on `root`."""
    snapshot: Snapshot | None = field(default=None, repr=False, compare=False)
    """Of a tree."""

    def files(self) -> Sequence[str]:
        """Sorted relative POSIX paths, without version control data and the output of earlier builds."""
        return self.listing.files

    @cached_property
    def listing(self) -> SourceFiles:
        if self.snapshot:
            return self.snapshot.listing
        return list_commit(self.root) if self.kind == "git" else list_folder(self.root)
