"""Telling paths from URLs, and URLs from their credentials."""

import os
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

HIDDEN = "***"
_REMOTE = re.compile(r"(?i)(https?://[^/]*)(.*)")
_URL_IN_TEXT = re.compile(r"(?i)https?://[^\s`'\"<>]*[^\s`'\"<>).,:]")
_PLAIN = re.compile(r"\+?(?:(?:[a-z]{1,12}(?:\d+(?:\.\d+)+)?|\d{1,3})(?:[-_.]|$)){0,4}")
"""Such as `simple`, `rocm6.3` or `pypi-remote`."""
_PUBLIC = re.compile(r"[0-9a-f]{60}|.+\.(whl|whl\.metadata|tar\.gz|zip|conda|deb)")
"""The digest by which PyPI and its mirrors file a release, and a file's name."""
_BEFORE_TOKEN = ("t", "token", "key", "auth")
_SHORTEST_TOKEN = 16


def local_path(location: str) -> Path | None:
    """The file that a path or a `file:` URL names; None for any other URL."""
    if match := re.match(r"file:(?://[^/]*)?([^#?]*)", location):
        return Path(unquote(match[1], errors="surrogateescape"))
    if "://" in location:
        return None
    return Path(os.path.expanduser(location))  # noqa: PTH111 - leaves an unknown ~user alone


def without_credentials(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1)


def shown(url: str) -> str:
    """The URL for a message: no user, password or query, since a signed link's query is a secret too."""
    return re.sub(r"[?#].*", "", re.sub(r"(?<=://)(?:[^/]*|[^/@]*:(?!\d+/)[^@]*)@", "", url, count=1))


class Secrets:
    """What some indexes' URLs, and the links on their pages, may hold that no file or message should.

    Nothing marks a token in a path. So a part of an index's path is secret unless it reads as plain words,
    and so is any long part of a link that does not.
    """

    def __init__(self, indexes: Iterable[str]) -> None:
        self._parts: set[str] = set()
        for index in indexes:
            parts = _REMOTE.sub(r"\2", shown(index)).split("/") if _REMOTE.match(index) else []
            self._parts |= {unquote(part) for part in parts if not _is_plain(part)}
            self._parts |= {unquote(part) for before, part in pairwise(parts) if before in _BEFORE_TOKEN}

    def hidden(self, url: str) -> str:
        """The URL with no user and no query, and with HIDDEN for each secret part of its path."""
        if not (match := _REMOTE.match(shown(url))):
            return url
        return match[1] + "/".join(HIDDEN if self._is_secret(part) else part for part in match[2].split("/"))

    def hidden_in(self, text: str) -> str:
        return _URL_IN_TEXT.sub(lambda match: self.hidden(match[0]), text)

    def _is_secret(self, part: str) -> bool:
        if unquote(part) in self._parts:
            return bool(part)
        return len(part) >= _SHORTEST_TOKEN and not (_is_plain(part) or _PUBLIC.fullmatch(part))


def _is_plain(part: str) -> bool:
    return bool(_PLAIN.fullmatch(part)) and not re.search("tok|secret|key|pass", part)
