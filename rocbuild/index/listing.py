"""A project's files, as a simple-API page (PEP 503, PEP 691) or a find-links folder lists them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocbuild.base.versions import parse_version

_WHEEL = re.compile(r"([^-/]+)-([^-/]+)(?:-[^-/]+){3,4}\.whl")
_SDIST = re.compile(r"([^/]+)-([^-/]+)\.(?:tar\.gz|tgz|tar\.bz2|tar\.xz|zip)")


@dataclass(frozen=True)
class IndexFile:
    url: str
    sha256: str = ""
    """Empty when the index publishes none."""
    yanked: bool = False
    uploaded: str = ""
    """The time in ISO 8601; empty when the index gives none."""

    @cached_property
    def filename(self) -> str:
        return unquote(self.url.partition("?")[0].rpartition("/")[2])

    @cached_property
    def version(self) -> Version:
        return Version(self._name_and_version()[1])

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def tags(self) -> frozenset[Tag]:
        return parse_tag("-".join(self.filename[:-4].split("-")[-3:])) if self.is_wheel else frozenset()

    def belongs_to(self, project: str) -> bool:
        """Whether it is a wheel or a source archive of the project."""
        name, version = self._name_and_version()
        return canonicalize_name(name) == project and parse_version(version) is not None

    def _name_and_version(self) -> tuple[str, str]:
        match = _WHEEL.fullmatch(self.filename) or _SDIST.fullmatch(self.filename)
        return (match[1], match[2]) if match else ("", "")


def read_local(path: Path) -> Iterator[IndexFile]:
    """An HTML page, a folder of files and pages, or one file."""
    for file in filter(Path.is_file, sorted(path.iterdir()) if path.is_dir() else [path]):
        if file.suffix in (".html", ".htm"):
            from rocbuild.index.pages import parse_html

            yield from parse_html(file.read_bytes(), file.absolute().as_uri())
        else:
            yield IndexFile(file.absolute().as_uri())
