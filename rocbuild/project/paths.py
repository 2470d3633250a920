"""Paths and globs inside a source tree."""

import re
from collections.abc import Iterable

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", "[*]": r"\*", "[?]": r"\?"}
_WILDCARD = re.compile(r"(\[[*?]\]|\*\*/?|[*?])")


def leaves_tree(path: str) -> bool:
    parts = path.replace("\\", "/").split("/")
    return not parts[0] or ".." in parts or ".git" in parts or "\0" in path


def matching(paths: Iterable[str], globs: Iterable[str]) -> list[str]:
    pattern = re.compile("|".join(_translate(glob.removeprefix("./")) for glob in globs))
    return [path for path in paths if pattern.fullmatch(path)]


def escape(path: str) -> str:
    """A glob that matches this path alone."""
    return re.sub(r"[*?]", r"[\g<0>]", path)


def _translate(glob: str) -> str:
    return "".join(_WILDCARDS.get(part) or re.escape(part) for part in _WILDCARD.split(glob))
