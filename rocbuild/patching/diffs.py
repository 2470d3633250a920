"""Read unified diffs, as `git diff`, `git format-patch` and `diff -u` write them."""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path

from rocbuild.base.errors import InputError
from rocbuild.base.text import decode
from rocbuild.patching.paths import leaves_tree

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_STRAY_LINE = re.compile(r"\+|-(?!-+ ?$|-- )")  # but not a mail's signature or the next file's name
_NAME = r'"(?:\\.|[^"\\])*"'
# Names may hold spaces, so where to split is told by their being the same after any prefix.
_SAME_NAME_TWICE = re.compile(r'("?)(?:[^/\s]+/)??(.+)\1 \1(?:[^/\s]+/)??\2\1')
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_UNSUPPORTED = re.compile(
    r"GIT binary patch|Binary files .* differ|diff --cc |(?:new file mode|new mode|index \S+) 1[26]0000"
)


@dataclass(frozen=True)
class Hunk:
    line: int
    """Where the old lines start, counted from 0."""
    lines: tuple[tuple[str, str], ...]
    """Each line's mark (a space, `+` or `-`) and its text."""

    @property
    def old(self) -> list[str]:
        return [text for mark, text in self.lines if mark != "+"]

    @property
    def new(self) -> list[str]:
        return [text for mark, text in self.lines if mark != "-"]

    @property
    def has_context(self) -> bool:
        return any(mark == " " for mark, _ in self.lines)


@dataclass
class FileChange:
    old: str | None
    """None for a new file."""
    new: str | None
    """None for a deleted file."""
    moves: bool = False
    copies: bool = False
    hunks: list[Hunk] = field(default_factory=list)


@dataclass(frozen=True)
class Diff:
    id: str
    reason: str
    changes: tuple[FileChange, ...]
    loss: str = ""


def parse(data: bytes, origin: Path) -> Diff:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = decode(data) if is_wide else data.decode("utf-8-sig", "surrogateescape")
    text = re.sub(r"\r+\n" if "\n" in text else r"\r", "\n", _COLOUR.sub("", text))
    if not text.strip():
        fix = "git diff omits staged and untracked files: try git add, then git diff HEAD."
        raise InputError(f"{origin} is empty.", fix=fix)
    try:
        changes = _read_changes(text.removesuffix("\n").split("\n")[::-1])
    except ValueError as error:
        raise InputError(f"{origin}: {error}.") from error
    if not changes:
        raise InputError(f"{origin} is neither a TOML patch nor a unified diff.")
    for path in (path for change in changes for path in (change.old, change.new) if path is not None):
        if leaves_tree(path):
            raise InputError(
                f"{origin}: {path} is outside the source tree.", fix="Use paths relative to its root."
            )
    subject = re.search(
        r"^Subject: (?:\[[^\]]*\] )?(.*(?:\n .*)*)", decode(data).replace("\r", ""), re.MULTILINE
    )
    reason = " ".join(subject[1].split()) if subject else f"The diff {origin.name}."
    return Diff(origin.stem, reason, tuple(changes))


def _read_changes(lines: list[str]) -> list[FileChange]:
    """`lines` is reversed, and is consumed from its end. Text between changes, as in a mail, is skipped."""
    changes: list[FileChange] = []
    in_git_header = False
    while lines:
        line = lines.pop()
        if _UNSUPPORTED.match(line):
            raise ValueError(f"binary files, links, submodules and merges cannot be patched ({line})")
        if line.startswith("diff --git "):
            path = _git_path(line.removeprefix("diff --git "))
            changes.append(FileChange(path, path))
            in_git_header = True
        elif line.startswith("--- ") and lines and lines[-1].startswith("+++ "):
            old, new = _paths(line[4:], lines.pop()[4:])
            if not in_git_header:
                changes.append(FileChange(old, new))
            elif not (changes[-1].old or changes[-1].new):
                changes[-1].old, changes[-1].new = old, new
            else:
                changes[-1].old, changes[-1].new = old and changes[-1].old, new and changes[-1].new
            in_git_header = False
            if not (lines and _HUNK.match(lines[-1])):
                raise ValueError(f"no hunk follows the name {new or old}")
        elif header := _HUNK.match(line):
            if not changes:
                raise ValueError("a hunk comes before any file's name")
            changes[-1].hunks.append(_read_hunk(header, lines))
        elif line.startswith("@@ ") and changes:
            raise ValueError(f"`{line}` is not a hunk's header")
        elif in_git_header:
            _read_git_header(line, changes[-1])
    return changes


def _read_git_header(line: str, change: FileChange) -> None:
    if line.startswith("new file mode"):
        change.old = None
    elif line.startswith("deleted file mode"):
        change.new = None
    elif found := re.match(r"(rename|copy) (from|to) (.+)", line):
        change.moves, change.copies = found[1] == "rename", found[1] == "copy"
        setattr(change, "old" if found[2] == "from" else "new", _unquote(found[3]))


def _read_hunk(header: re.Match[str], lines: list[str]) -> Hunk:
    old, new = int(header[2] or 1), int(header[3] or 1)
    start = int(header[1]) - bool(old)
    body = []
    while (old > 0 or new > 0) and lines and lines[-1][:1] in " +-":
        line = lines.pop() or " "  # Editors and mail trim the one space of an empty context line.
        ending = "" if lines and lines[-1].startswith("\\") and lines.pop() else "\n"
        body.append((line[0], line[1:].removeprefix("\ufeff") + ending))
        old, new = old - (line[0] != "+"), new - (line[0] != "-")
    # A line that was added by hand, past the announced end, would be lost without a word.
    if old or new or (lines and _STRAY_LINE.match(lines[-1])):
        raise ValueError(f"the hunk `{header[0]}` does not have the lines that it announces")
    return Hunk(start, tuple(body))


def _git_path(names: str) -> str | None:
    """None where the two names differ: the lines that follow then give them."""
    found = _SAME_NAME_TWICE.fullmatch(names)
    return _unquote(f"{found[1]}{found[2]}{found[1]}") if found else None


def _paths(old: str, new: str) -> tuple[str | None, str | None]:
    """Drop git's `a/` and `b/`. The folders of `diff -ru` stay until the tree is known."""
    names = [_unquote(re.split(r"\t|  +\d{4}-", name)[0].strip()) for name in (old, new)]
    paths = [None if name == "/dev/null" else name for name in names]
    if all(path is None or path.startswith(prefix) for path, prefix in zip(paths, ("a/", "b/"), strict=True)):
        paths = [path and path[2:] for path in paths]
    first, second = (path and re.sub(r"(?:^|(?<=/))(?:\./+)+|(?<=/)/+", "", path) for path in paths)
    return first, second


def _unquote(name: str) -> str:
    if not re.fullmatch(_NAME, name):
        return name
    escaped = name[1:-1].encode("utf-8", "surrogateescape").decode("unicode_escape")
    return escaped.encode("latin-1").decode("utf-8", "surrogateescape")
