"""Choose the patches that a source needs and apply them, in memory: the source is only read."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rocbuild.catalog.arches import gpu
from rocbuild.patching import cache
from rocbuild.patching.catalogue import find_patches
from rocbuild.patching.context import Context
from rocbuild.patching.generate import drop_sources_patch
from rocbuild.patching.result import AppliedPatch, PatchSet, SkippedPatch
from rocbuild.store import atomic_write

if TYPE_CHECKING:
    from rocbuild.project.layout import Layout
    from rocbuild.source import Source
    from rocbuild.store import Store

__all__ = ["AppliedPatch", "PatchSet", "SkippedPatch", "drop_sources_patch", "select_patches"]


def select_patches(
    source: Source,
    layout: Layout,
    *,
    names: Sequence[str],
    files: Sequence[Path],
    archs: Sequence[str],
    rocm: str,
    torch: str,
    store: Store | None = None,
) -> PatchSet:
    """`names` are bundled ids (globs; a leading `!` excludes) or paths, and `files` the user's patches."""
    found = find_patches(names, files)
    waves = tuple(sorted({gpu(arch).wave for arch in archs}))
    context = Context(
        layout.native_dir, layout.kernel_dir, tuple(layout.extensions), tuple(archs), waves, rocm, torch
    )
    entry = store and store.path("patches", f"{cache.cache_key((source.digest, context), found)}.json")
    if entry and (remembered := cache.load(entry)):
        return remembered

    from rocbuild.patching.apply import apply_patches
    from rocbuild.patching.tree import Tree

    patches = apply_patches(Tree(source.root, source.files()), context, found)
    if entry:
        with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
            entry.parent.mkdir(parents=True, exist_ok=True)
            atomic_write(entry, cache.dump(patches))
    return patches
