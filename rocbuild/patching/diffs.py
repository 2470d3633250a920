"""Unified diffs, as people save them. `git apply` makes each file's change, in a copy of that file."""

import codecs
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rocbuild.base import process
from rocbuild.base.files import atomic_write
from rocbuild.base.text import decode
from rocbuild.errors import InputError, PatchError
from rocbuild.project.paths import leaves_tree
from rocbuild.project.tree import Tree

_COLOUR_OR_MARK = re.compile(r"\x1b\[[\d;]*m|\ufeff")
_UNSUPPORTED = re.compile(
    r"(?m)^(GIT binary patch|Binary files .* differ|diff --cc |(new|index) .* 1[26]0000$)"
)
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
# Not a mail's signature or the next file's name.
_STRAY_LINE = re.compile(r"\+|-(?!-+ ?$|-- )|@@ (?!-\d)")
# a/ and b/, git's other one-letter prefixes, or one path under two folders.
_GIT_PREFIXES = re.compile(r'(?m)diff --git "?((\w)/.* "?(?!\2)\w/|([^/\s"]+)/(.+) "?(?!\3/)[^/\s"]+/\4$)')
_PLAIN_NAMES = re.compile(r"(?m)^(?:---|\+\+\+) ([^\t\n]*?)(?:\t.*|  +\d{4}-.*| *)$")


@dataclass(frozen=True)
class Diff:
    id: str
    reason: str
    origin: Path
    changes: tuple[str, ...]
    """The part for each file."""
    loss: str = ""


def parse(data: bytes, origin: Path) -> Diff:
    # A diff holds its files' own bytes, unless PowerShell's `>` has turned it into UTF-16.
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = _COLOUR_OR_MARK.sub("", decode(data) if is_wide else data.decode(errors="surrogateescape"))
    lines = re.split(r"\r*\n" if "\n" in text else r"\r", text.removesuffix("\n").removesuffix("\r"))
    if not text.strip():
        fix = "git diff omits staged and untracked files: try git add, then git diff HEAD."
        raise InputError(f"{origin} is empty.", fix=fix)
    if found := _UNSUPPORTED.search("\n".join(lines)):
        raise InputError(f"{origin}: binaries, links, submodules and merges cannot be patched ({found[0]}).")
    preface, *changes = ("\n".join([*part, ""]) for part in _parts(lines, origin))
    if not changes or re.search("(?m)^@@ -", preface):
        raise InputError(f"{origin} is neither a TOML patch nor a unified diff that names its files.")
    subject = re.search(r"(?m)^Subject: (?:\[[^\]]*\] )?(.*(?:\n .*)*)", preface)
    reason = " ".join(subject[1].split()) if subject else f"The diff {origin.name}."
    return Diff(origin.stem, reason, origin, tuple(changes))


def apply(diff: Diff, tree: Tree) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        notes = [
            _apply(change, tree, Path(scratch, str(n)), diff.origin) for n, change in enumerate(diff.changes)
        ]
    return list(filter(None, notes))


def _parts(lines: list[str], origin: Path) -> Iterator[list[str]]:
    """What precedes the first file, then each file's lines."""
    start, at, in_git_header = 0, 0, False
    while at < len(lines):
        line, following = lines[at], "".join(lines[at + 1 : at + 2])
        names_files = line.startswith("--- ") and following.startswith("+++ ")
        if line.startswith("diff --git ") or (names_files and not in_git_header):
            yield lines[start:at]
            start, in_git_header = at, not names_files
        at += 1
        if header := _HUNK.match(line):
            old, new, in_git_header = int(header[1] or 1), int(header[2] or 1), False
            while at < len(lines) and (old > 0 or new > 0 or lines[at].startswith("\\")):
                old, new, at = old - (lines[at][:1] in " -"), new - (lines[at][:1] in " +"), at + 1
            # git would pass over a line that was added by hand, past the announced end, without a word.
            if old or new or _STRAY_LINE.match("".join(lines[at : at + 1])):
                raise InputError(
                    f"{origin}: the hunk `{header[0]}` does not have the lines that it announces."
                )
    yield lines[start:]


def _apply(change: str, tree: Tree, folder: Path, origin: Path) -> str:
    """A file that has the change already, at the lines that it names, is left as it is."""
    change = change if change.startswith("diff --git ") else _with_tree_paths(change, tree)
    atomic_write(patch := folder.with_suffix(".diff"), change.encode(errors="surrogateescape"))
    folder.mkdir()

    def git_apply(*options: str) -> process.Result:
        """Outside any repository, and with none of the user's settings."""
        env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        strip = f"-p{int(bool(_GIT_PREFIXES.match(change)))}"
        command = ("git", "apply", "--verbose", strip, *options, str(patch))
        return process.run(command, env=env, cwd=folder, separate_errors=True)

    old, new = (_named(git_apply("--numstat", "-z", *way), origin) for way in (("--reverse",), ()))
    before = {path: tree.read(path) for path in (old, new) if path in tree.paths}
    for path, text in before.items():
        atomic_write(folder / path, text.encode(errors="surrogateescape"))
    marks = set(re.findall(r"\n([-+ ])", change.partition("\n@@ ")[2]))
    anywhere = ["--unidiff-zero"]  # Otherwise a hunk at a file's start or end must stay there.
    checking = ["--check"] if " " in marks else ["--check", *anywhere]
    forward, back = git_apply(*checking), git_apply(*checking, "--reverse")
    # Bare insertions fit anywhere, and git counts their reverse as one line off.
    has_them = marks == {"+"} and back.ok and not re.search(r"offset (?!-?1 line)", back.errors)
    if has_them or (_fits_exactly(back) and not _fits_exactly(forward)):
        return ""
    if back.ok and not forward.ok:
        raise PatchError(
            f"{_complaint(forward)} Its result stands at other lines: the source may have it already."
        )
    # Editors and mail trim the white space at the ends of lines.
    if not any(git_apply(*anywhere, f"--whitespace={how}").ok for how in ("nowarn", "fix")):
        raise PatchError(_complaint(forward))
    if old != new:
        tree.put(new, tree.data(old))  # with its line endings
    for path in dict.fromkeys((old, new)):
        if (folder / path).is_file():
            tree.write(path, (folder / path).read_bytes().decode(errors="surrogateescape"))
        else:
            tree.put(path, None)
    return f"{new} {'deleted' if new not in tree.paths else 'edited' if new in before else 'created'}"


def _with_tree_paths(change: str, tree: Tree) -> str:
    """`diff -u` names a file and its backup, or one file in two folders."""
    old, new = (re.sub(r"(^|(?<=/))(\./+)+|(?<=/)/+", "", name) for name in _PLAIN_NAMES.findall(change)[:2])
    named = [name for name in (new, old) if name != os.devnull] or [new]
    below = [name.partition("/")[2] or name for name in named]
    has_folders = named[0].startswith(("a/", "b/")) or (len(named) == 2 and old != new)
    if named[0].startswith(("a/", "b/")):
        candidates = [*below, *named]
    else:
        candidates = [*named, *below] if has_folders else named
    path = next((path for path in candidates if path in tree.paths), (below if has_folders else named)[0])
    if named[0].startswith('"'):  # git reads its own quoting
        path = re.sub(r'^"[ab]/', '"', named[0])
    is_new = old == os.devnull or (path not in tree.paths and "\n@@ -0,0 " in change)  # diff -N
    _, _, hunks = change.split("\n", 2)
    return (
        f"--- {os.devnull if is_new else path}\t\n+++ {os.devnull if new == os.devnull else path}\t\n{hunks}"
    )


def _named(numstat: process.Result, origin: Path) -> str:
    if not numstat.ok:
        raise InputError(f"{origin} is not a valid diff: {_complaint(numstat)}")
    path = numstat.output.partition("\0")[0].split("\t", 2)[2]
    if leaves_tree(path):
        raise InputError(f"{origin}: {path} is outside the source tree.", fix="Give paths from its root.")
    return path


def _fits_exactly(check: process.Result) -> bool:
    return check.ok and "(offset" not in check.errors


def _complaint(result: process.Result) -> str:
    return "; ".join(re.findall(r"(?m)^(?:error|fatal): (?!while searching)(.*)", result.errors)[:3]) + "."
