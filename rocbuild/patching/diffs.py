"""Unified diffs, as people save them, applied by `git apply` to a copy of the files that they name."""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rocbuild.base import process
from rocbuild.base.errors import InputError, PatchError
from rocbuild.base.files import atomic_write
from rocbuild.base.text import decode
from rocbuild.project.paths import leaves_tree
from rocbuild.project.tree import Tree

_COLOUR_OR_MARK = re.compile(r"\x1b\[[\d;]*m|\ufeff")
_UNSUPPORTED = re.compile(
    r"(?m)^(GIT binary patch|Binary files .* differ|diff --cc |(new|index) .* 1[26]0000$)"
)
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_STRAY_LINE = re.compile(
    r"\+|-(?!-+ ?$|-- )|@@ (?!-\d)"
)  # but not a mail's signature or the next file's name
# git's a/ and b/, or one path under two folders.
_PREFIXES = re.compile(
    r'(?m)^(--- "?a/|\+\+\+ "?b/'
    r'|(?:diff --git|---) "?([^/\s"]+)/([^\t\n"]+)"?(?:\t.*)?\s(?:\+\+\+ )?"?(?!\2/)[^/\s"]+/\3)'
)


@dataclass(frozen=True)
class Diff:
    id: str
    reason: str
    text: str
    paths: tuple[str, ...]
    loss: str = ""


def parse(text: str, origin: Path) -> Diff:
    text = re.sub(r"\r+\n" if "\n" in text else r"\r", "\n", _COLOUR_OR_MARK.sub("", text))
    text = text.removesuffix("\n") + "\n"
    if not text.strip():
        fix = "git diff omits staged and untracked files: try git add, then git diff HEAD."
        raise InputError(f"{origin} is empty.", fix=fix)
    if found := _UNSUPPORTED.search(text):
        raise InputError(f"{origin}: binaries, links, submodules and merges cannot be patched ({found[0]}).")
    _check_hunks(text.split("\n"), origin)
    paths = set()
    with tempfile.TemporaryDirectory() as scratch:
        for direction in ((), ("--reverse",)):  # a renamed file has two names
            listed = _git_apply(text, Path(scratch), "--numstat", "-z", *direction)
            if not listed.ok:
                raise InputError(f"{origin} is neither a TOML patch nor a unified diff: {_complaint(listed)}")
            paths |= {row.split("\t", 2)[2] for row in listed.output.split("\0") if row}
    for path in filter(leaves_tree, paths):
        raise InputError(f"{origin}: {path} is outside the source tree.", fix="Give paths from its root.")
    subject = re.search(r"(?m)^Subject: (?:\[[^\]]*\] )?(.*(?:\n .*)*)", text)
    reason = " ".join(subject[1].split()) if subject else f"The diff {origin.name}."
    return Diff(origin.stem, reason, text, tuple(sorted(paths)))


def apply(diff: Diff, tree: Tree) -> list[str]:
    """A source that has the whole diff already, at the lines that it names, is left as it is."""
    present = (path for path in diff.paths if path in tree.paths)
    before = {path: decode(tree.data(path) or b"").replace("\r\n", "\n") for path in present}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for path, text in before.items():
            atomic_write(folder / path, text.encode())

        def fits_exactly(*options: str) -> bool:
            checked = _git_apply(diff.text, folder, "--check", *options)
            return checked.ok and "(offset" not in checked.errors

        if not fits_exactly() and fits_exactly("--reverse"):
            return []
        result = _git_apply(diff.text, folder, "--unidiff-zero", "--whitespace=nowarn")
        # Editors and mail trim the white space at the ends of lines.
        if not result.ok and not _git_apply(diff.text, folder, "--unidiff-zero", "--whitespace=fix").ok:
            raise PatchError(_complaint(result))
        after = {path: decode(file.read_bytes()) for path in diff.paths if (file := folder / path).is_file()}
    for path in before.keys() - after.keys():
        tree.put(path, None)
    for path, text in after.items() - before.items():
        tree.write(path, text)
    return [f"{path} {'written' if path in after else 'deleted'}" for path in diff.paths]


def _check_hunks(lines: list[str], origin: Path) -> None:
    """git would pass over a line that was added by hand, past a hunk's announced end, without a word."""
    for start, header in enumerate(map(_HUNK.match, lines)):
        if not header:
            continue
        old, new, end = int(header[1] or 1), int(header[2] or 1), start + 1
        while end < len(lines) - 1 and (old > 0 or new > 0 or lines[end].startswith("\\")):
            old, new, end = old - (lines[end][:1] in " -"), new - (lines[end][:1] in " +"), end + 1
        if old or new or _STRAY_LINE.match(lines[end]):
            raise InputError(f"{origin}: the hunk `{header[0]}` does not have the lines that it announces.")


def _git_apply(text: str, folder: Path, *options: str) -> process.Result:
    """Outside any repository, and with none of the user's settings."""
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(text.encode())
        command = ("git", "apply", "--verbose", f"-p{int(bool(_PREFIXES.search(text)))}", *options, file.name)
        return process.run(command, env=env, cwd=folder, separate_errors=True)


def _complaint(result: process.Result) -> str:
    said = re.findall(r"(?m)^(?:error|fatal): (?!while searching)(.*)", result.errors)
    return "; ".join(said[:4]) + "."
