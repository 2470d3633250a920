"""Apply a unified diff to a tree. What the source already has is passed over, so a repeat is harmless."""

import re
from collections.abc import Iterator, Sequence

from rocbuild.base.errors import PatchError
from rocbuild.base.text import count
from rocbuild.patching.diffs import Diff, FileChange, Hunk
from rocbuild.patching.tree import Tree


def apply_diff(diff: Diff, tree: Tree) -> list[str]:
    return [note for change in diff.changes if (note := _apply_change(change, tree))]


def _apply_change(change: FileChange, tree: Tree) -> str:
    old, new = _locate(change, tree)
    if old is None:
        text = "".join(line for hunk in change.hunks for line in hunk.new)
        if new in tree.paths and tree.read(new) != text:
            raise PatchError(f"it creates {new}, which exists.")
        if new:
            tree.write(new, text)
        return f"{new} created" if new else ""
    if old not in tree.paths:
        if new is None:
            return ""
        if not (change.moves and new in tree.paths):
            raise PatchError(f"the source has no {old}.")
        old = new
    text = _patched(old, tree.read(old), change.hunks)
    if new is None:
        if text and change.hunks:
            raise PatchError(f"it deletes {old}, which holds more than the diff expects.")
        tree.put(old, None)
        return f"{old} deleted"
    if new != old:
        if new in tree.paths and tree.read(new) != text:
            raise PatchError(f"it creates {new}, which exists.")
        tree.put(new, tree.data(old))
        if change.moves:
            tree.put(old, None)
    tree.write(new, text)
    return f"{new}: {count(len(change.hunks), 'hunk')}" if new == old else f"{new} made from {old}"


def _locate(change: FileChange, tree: Tree) -> tuple[str | None, str | None]:
    """The paths in this tree, for diffs between two folders or between a file and its backup."""
    old, new = change.old, change.new
    if change.moves or change.copies or old == new or old is None or new is None:
        return old, new
    candidates = (new, old, new.partition("/")[2], old.partition("/")[2])
    path = next((path for path in candidates if path in tree.paths), None)
    if path is None and change.hunks and not change.hunks[0].old:  # diff -N
        return None, new.partition("/")[2] or new
    return path or new, path or new


def _patched(path: str, text: str, hunks: Sequence[Hunk]) -> str:
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    # Trailing white space, which editors and mail trim, does not count.
    plain = [line.rstrip() for line in lines]
    pieces: list[str] = []
    done = shift = 0
    for number, hunk in enumerate(hunks, 1):
        near = hunk.line + shift
        before, after = (_find(plain, side, near, done) for side in (hunk.old, hunk.new))
        if after is not None and _is_applied(hunk, before, after, near):
            end = after + len(hunk.new)
            pieces += lines[done:end]
        elif before is not None:
            end = before + len(hunk.old)
            pieces += [*lines[done:before], *_edited(hunk, iter(lines[before:end]))]
        else:
            absent = next((line.strip() for line in hunk.old if line.rstrip() not in plain), None)
            cause = "." if absent is None else f": no line reads {absent[:120]!r}."
            raise PatchError(
                f"hunk {number} for {path} does not match the source near line {near + 1}{cause}"
            )
        done, shift = end, end - hunk.line - len(hunk.old)
    pieces += lines[done:]
    return "".join([*(line.removesuffix("\n") + "\n" for line in pieces[:-1]), *pieces[-1:]])


def _find(lines: list[str], wanted: list[str], near: int, first: int) -> int | None:
    """The nearest place, from `first` on, that holds the wanted lines."""
    sought = [line.rstrip() for line in wanted]
    starts = range(first, len(lines) - len(sought) + 1)
    places = (place for place in starts if lines[place : place + len(sought)] == sought)
    return min(places, key=lambda place: abs(place - near), default=None)


def _is_applied(hunk: Hunk, before: int | None, after: int, near: int) -> bool:
    """`before` and `after` are the places at which the hunk's old and new lines fit."""
    if not hunk.new:
        return False
    if not hunk.has_context:  # A short line such as `}` is found anywhere, which proves nothing.
        return after == near and (before != near or len(hunk.new) > len(hunk.old))
    if before is None:
        return True
    # Where one side lies within the other, only the longer one tells them apart.
    if before < after + len(hunk.new) and after < before + len(hunk.old):
        return len(hunk.new) > len(hunk.old)
    return abs(after - near) < abs(before - near)


def _edited(hunk: Hunk, source: Iterator[str]) -> Iterator[str]:
    """Context lines stay as the source has them."""
    for mark, text in hunk.lines:
        line = text if mark == "+" else next(source)
        if mark != "-":
            yield line
