"""The outcome of selecting and applying patches."""

import difflib
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from rocbuild.findings import Finding


@dataclass(frozen=True)
class AppliedPatch:
    id: str
    reason: str
    loss: str
    digest: str
    """SHA-256 of the patch's definition."""
    why: str
    """What it found in this source, one line for each thing."""
    dropped_ops: tuple[str, ...] = ()
    is_bundled: bool = False
    selftest: bool = False
    """Whether it can change what a kernel computes."""


@dataclass(frozen=True)
class SkippedPatch:
    id: str
    reason: str
    why: str
    """Why it does not apply."""


@dataclass(frozen=True)
class PatchSet:
    applied: tuple[AppliedPatch, ...] = ()
    overlay: Mapping[str, bytes | None] = field(default_factory=dict)
    """The new content of each changed file; None for a deleted one."""
    dropped_ops: tuple[str, ...] = ()
    """The ops, as `namespace::name`, that the source defines for ROCm and the patched source does not."""
    dropped_schemas: Mapping[str, str] = field(default_factory=dict)
    """Their schemas, as `name(...) -> ...`, where the source spells them out."""
    dropped_sources: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    skipped: tuple[SkippedPatch, ...] = ()
    in_doubt: tuple[str, ...] = ()
    """The ids of the patches that left code which may compute something else than under CUDA."""
    originals: Mapping[str, bytes | None] = field(default_factory=dict, repr=False)
    """The overlay's files as they were; None for a new one."""

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(patch.id for patch in self.applied)

    @property
    def needing_selftest(self) -> tuple[str, ...]:
        """The ids of the patches that can have changed what a kernel computes, or could not settle it."""
        return tuple(dict.fromkeys([*(patch.id for patch in self.applied if patch.selftest), *self.in_doubt]))

    def diff(self) -> str:
        """Every edit, as a unified diff that `git apply` and `--patch` accept."""
        return "".join(
            line
            for path, new in sorted(self.overlay.items())
            for line in _diff(path, self.originals[path], new)
        )


def _diff(path: str, old: bytes | None, new: bytes | None) -> Iterator[str]:
    yield f"diff --git a/{path} b/{path}\n"
    if old is None or new is None:
        yield f"{'new' if old is None else 'deleted'} file mode 100644\n"
    names = ("/dev/null" if old is None else f"a/{path}", "/dev/null" if new is None else f"b/{path}")
    for line in difflib.unified_diff(_lines(old), _lines(new), *names):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _lines(data: bytes | None) -> list[str]:
    """Only a newline ends a line, unlike in `str.splitlines`."""
    return io.StringIO((data or b"").decode("utf-8", "surrogateescape")).readlines()
