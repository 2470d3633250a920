"""A project's files, as a simple-API page (PEP 503, PEP 691) or a find-links folder lists them."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urldefrag, urljoin

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

_WHEEL = re.compile(r"([^-/]+)-([^-/]+)(?:-[^-/]+){3,4}\.whl")
_SDIST = re.compile(r"([^/]+)-([^-/]+)\.(?:tar\.gz|tgz|tar\.bz2|tar\.xz|zip)")


class Link(NamedTuple):
    url: str
    sha256: str = ""
    yanked: bool = False
    uploaded: str = ""


@dataclass(frozen=True)
class IndexFile:
    filename: str
    url: str
    sha256: str
    """Empty when the index publishes none."""
    version: Version
    yanked: bool = False
    uploaded: str = ""
    """The time in ISO 8601; empty when the index gives none."""

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def tags(self) -> frozenset[Tag]:
        return parse_tag("-".join(self.filename[:-4].split("-")[-3:])) if self.is_wheel else frozenset()


def files_of(project: str, links: Iterable[Link]) -> Iterator[IndexFile]:
    """The links that are wheels or source archives of the project."""
    for link in links:
        filename = unquote(link.url.partition("?")[0].rpartition("/")[2])
        match = _WHEEL.fullmatch(filename) or _SDIST.fullmatch(filename)
        if match and canonicalize_name(match[1]) == project:
            try:
                yield IndexFile(
                    filename, link.url, link.sha256, Version(match[2]), link.yanked, link.uploaded
                )
            except InvalidVersion:
                continue


def parse_html(text: str, url: str) -> list[Link]:
    page = _Page(url)
    page.feed(text)
    return page.links


def parse_json(text: str, url: str) -> list[Link]:
    return [
        _link(
            url,
            file["url"],
            file["hashes"].get("sha256", ""),
            bool(file.get("yanked")),
            file.get("upload-time"),
        )
        for file in json.loads(text)["files"]
    ]


def read_local(path: Path) -> list[Link]:
    """An HTML page, a folder of files and pages, or one file."""
    links: list[Link] = []
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        if not file.is_file():
            continue
        url = file.absolute().as_uri()
        is_page = file.suffix in (".html", ".htm")
        links += parse_html(file.read_text("utf-8", "replace"), url) if is_page else [Link(url)]
    return links


class _Page(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.base = url
        self.links: list[Link] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        href = attributes.get("href")
        if href and tag == "base":
            self.base = urljoin(self.base, href)
        elif href and tag == "a":
            self.links.append(
                _link(self.base, href, "", "data-yanked" in attributes, attributes.get("data-upload-time"))
            )


def _link(base: str, href: str, sha256: str, yanked: bool, uploaded: str | None) -> Link:
    url, fragment = urldefrag(urljoin(base, href))
    in_fragment = re.search(r"(?:^|&)sha256=([0-9a-fA-F]{64})", fragment)
    return Link(url, (sha256 or (in_fragment[1] if in_fragment else "")).lower(), yanked, uploaded or "")
