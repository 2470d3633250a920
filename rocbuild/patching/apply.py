"""Apply patch files to a tree in memory, in order."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rocbuild.base.errors import InputError, PatchError
from rocbuild.base.findings import Finding
from rocbuild.base.schema import parse_toml, validate
from rocbuild.base.text import decode
from rocbuild.patching import diffs
from rocbuild.patching.build import Workspace
from rocbuild.patching.catalogue import PatchFile
from rocbuild.patching.conditions import unmet
from rocbuild.patching.context import Context
from rocbuild.patching.edits import apply_edit
from rocbuild.patching.hunks import apply_diff
from rocbuild.patching.model import AnyEdit, Patch
from rocbuild.patching.result import AppliedPatch, PatchSet, SkippedPatch
from rocbuild.patching.tree import Tree

_ANCHORS = ("pattern", "starts_with", "headers", "variable", "using", "types", "within", "files")


@dataclass(frozen=True)
class _Loaded:
    file: PatchFile
    patch: Patch | diffs.Diff


def apply_patches(tree: Tree, context: Context, files: Sequence[PatchFile]) -> PatchSet:
    loaded = _in_order([_Loaded(file, _parse(file)) for file in files])
    work = Workspace(tree, context)
    pristine = work.build
    outcomes = [_apply(entry, work) for entry in loaded]
    for entry, outcome in zip(loaded, outcomes, strict=True):
        if isinstance(outcome, SkippedPatch) and not entry.file.is_bundled:
            message = f"Your patch {outcome.id} was not applied: {outcome.why}."
            work.findings.append(Finding("patch-skipped", "info", message))
    dropped = _dropped(pristine.ops, work.build.ops)
    return PatchSet(
        applied=tuple(outcome for outcome in outcomes if isinstance(outcome, AppliedPatch)),
        overlay=dict(sorted(tree.changes.items())),
        dropped_ops=dropped,
        dropped_schemas={op: pristine.ops[op] for op in dropped if pristine.ops.get(op)},
        dropped_sources=tuple(sorted(pristine.sources.keys() - work.build.sources.keys())),
        findings=tuple(dict.fromkeys(work.findings)),
        skipped=tuple(outcome for outcome in outcomes if isinstance(outcome, SkippedPatch)),
        originals={path: tree.original(path) for path in sorted(tree.changes)},
    )


def _parse(file: PatchFile) -> Patch | diffs.Diff:
    text = decode(file.data)
    if file.path.suffix.lower() != ".toml" and not re.search(r"^\[\[edits\]\]", text, re.MULTILINE):
        return diffs.parse(file.data, file.path)
    return validate(Patch, parse_toml(text, file.path), file.path)


def _in_order(loaded: list[_Loaded]) -> list[_Loaded]:
    """The user's patches as given, then the bundled ones that none of those replaces."""
    own: dict[str, _Loaded] = {}
    for entry in (entry for entry in loaded if not entry.file.is_bundled):
        first = own.setdefault(entry.patch.id, entry)
        if first.file.data != entry.file.data:
            raise InputError(
                f"{first.file.path} and {entry.file.path} are both named {entry.patch.id}.", fix="Rename one."
            )
    bundled = [e for e in loaded if e.file.is_bundled and e.patch.id not in own]
    return [*own.values(), *sorted(bundled, key=lambda e: (getattr(e.patch, "order", 0), e.patch.id))]


def _apply(entry: _Loaded, work: Workspace) -> AppliedPatch | SkippedPatch:
    patch = entry.patch
    if isinstance(patch, Patch) and (why_not := unmet(patch.condition, work)):
        return SkippedPatch(patch.id, patch.reason, why_not)
    before, ops = dict(work.tree.changes), work.build.ops
    try:
        if isinstance(patch, Patch):
            notes = [note for number, edit in enumerate(patch.edits, 1) for note in _edit(number, edit, work)]
        else:
            notes = apply_diff(patch, work.tree)
    except PatchError as error:
        fix = f"Update {entry.file.path} for this source"
        if entry.file.is_bundled:
            fix = f'Pass a corrected copy with --patch, or add "!{patch.id}" to the profile\'s patches'
        raise PatchError(
            f"The patch {patch.id} does not apply: {error.message}", fix=error.fix or f"{fix}."
        ) from error
    if work.tree.changes == before:
        return SkippedPatch(patch.id, patch.reason, "it finds nothing to change")
    digest = hashlib.sha256(entry.file.data).hexdigest()
    return AppliedPatch(
        patch.id, patch.reason, patch.loss, digest, "\n".join(notes), _dropped(ops, work.build.ops)
    )


def _edit(number: int, edit: AnyEdit, work: Workspace) -> list[str]:
    notes = apply_edit(edit, work)
    if not notes and not edit.if_found:
        values = edit.model_dump(include=set(_ANCHORS), exclude_defaults=True)
        anchors = [
            f"{key} `{values[key] if isinstance(values[key], str) else ', '.join(values[key])}`"
            for key in _ANCHORS
            if key in values
        ]
        raise PatchError(
            f"edit {number} ({edit.kind}) finds nothing" + (f" for {', '.join(anchors)}." if anchors else ".")
        )
    return notes


def _dropped(before: dict[str, str], after: dict[str, str]) -> tuple[str, ...]:
    """An op is dropped when none of its overloads is left."""
    return tuple(sorted({op.partition(".")[0] for op in before} - {op.partition(".")[0] for op in after}))
