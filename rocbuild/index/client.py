"""Finding and fetching a project's files. Nothing that speaks HTTP is imported while the cache suffices."""

import hashlib
import json
import math
import re
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple
from pathlib import Path

from packaging.utils import canonicalize_name

from rocbuild.base.progress import SILENT, Progress
from rocbuild.errors import InputError, UnavailableError
from rocbuild.index.listing import IndexFile, read_local
from rocbuild.index.ranges import RangeFile, Wheel
from rocbuild.store import Store, sha256_of
from rocbuild.store.cache import offline_error
from rocbuild.store.settings import DEFAULT_INDEX, NetworkSettings, load_settings
from rocbuild.store.urls import local_path, shown, without_credentials

LISTING_LIFE = 6 * 3600


class Index:
    def __init__(
        self, store: Store, progress: Progress = SILENT, settings: NetworkSettings | None = None
    ) -> None:
        self._store = store
        self._progress = progress
        self._settings = settings or load_settings()

    def files(self, project: str, max_age: float = LISTING_LIFE) -> list[IndexFile]:
        """The project's files on every index, oldest release first. `max_age` is a listing's, in seconds."""
        return self._matching(project, lambda _: True, max_age)

    def find(self, project: str, wanted: Callable[[IndexFile], bool]) -> list[IndexFile]:
        """Particular files. Releases do not change, so only a listing that lacks them is read again."""
        return self._matching(project, wanted, None) or self._matching(project, wanted, 0)

    def download(self, file: IndexFile, progress: Progress | None = None) -> Path:
        progress = progress or self._progress
        if path := local_path(file.url):
            return _checked(path, file.sha256)
        if file.sha256:
            return self._store.download([file.url], file.sha256, file.filename, progress)
        progress.note(f"The index gives no SHA-256 for {file.filename}, so it is unchecked")
        return self._store.fetch(_key(file.filename, file.url), [file.url], "", file.filename, progress)

    @contextmanager
    def open_wheel(self, file: IndexFile) -> Iterator[Wheel]:
        """Read a wheel through range requests, or download all of it where the server has none."""
        with ExitStack() as stack:
            try:
                yield stack.enter_context(Wheel(self._remote(file, stack) or self.download(file)))
            except (zipfile.BadZipFile, zlib.error) as error:
                raise UnavailableError(f"{shown(file.url)} is damaged: {error}.") from error

    def _remote(self, file: IndexFile, stack: ExitStack) -> RangeFile | None:
        if self._store.offline or local_path(file.url):
            return None
        if file.sha256 and self._store.downloaded(file.sha256, file.filename):
            return None
        from rocbuild.store.http import Client

        return RangeFile.connect(stack.enter_context(Client(self._settings)), file.url)

    def _matching(
        self, project: str, wanted: Callable[[IndexFile], bool], max_age: float | None
    ) -> list[IndexFile]:
        """With no `max_age`, only what is at hand without a network."""
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", project):
            raise InputError(f"{project!r} is not a package name.")
        project = canonicalize_name(project)
        pages = [f"{index.rstrip('/')}/{project}/" for index in self._settings.indexes]
        files: list[IndexFile] = []
        failures: list[UnavailableError] = []
        for page in (*self._settings.find_links, *pages):
            try:
                links = self._links(page, project, max_age)
                files += (file for file in links if file.belongs_to(project) and wanted(file))
            except UnavailableError as error:
                failures.append(error)
        # Like pip, do without an index that is down as long as another has the files.
        if failures and not files:
            lines = [f"Could not list the releases of {project}.", *(error.message for error in failures)]
            raise UnavailableError("\n".join(lines), fix=failures[0].fix)
        for failure in failures:
            self._progress.note(f"Skipping an index: {failure.message}")
        return sorted(files, key=lambda file: file.version)

    def _links(self, page: str, project: str, max_age: float | None) -> list[IndexFile]:
        if not page.startswith(DEFAULT_INDEX) and (path := local_path(page)):
            return list(read_local(path if page in self._settings.find_links else path / "index.html"))
        name = _key(project, page) + ".json"
        kept, age = self._kept(name)
        if max_age is None or age < max_age or (self._store.offline and age < math.inf):
            return kept
        if self._store.offline:
            raise offline_error(f"The listing {shown(page)}")
        from rocbuild.index.pages import read_page

        try:
            links = read_page(page, self._settings)
        except UnavailableError as error:
            if not kept or not max_age:
                raise
            self._progress.note(f"Using an older listing of {project}: {error.message}")
            return kept
        with suppress(OSError):  # only the next run's speed depends on it
            self._store.write("listings", name, json.dumps([*map(astuple, links)]).encode())
        return links

    def _kept(self, name: str) -> tuple[list[IndexFile], float]:
        """A cached listing and its age."""
        path = self._store.path("listings", name)
        try:
            links = [IndexFile(*fields) for fields in json.loads(self._store.read("listings", name))]
            age = abs(time.time() - path.stat().st_mtime)
        except (OSError, ValueError, TypeError):
            return [], math.inf
        self._store.mark_used("listings", name)
        return links, age


def _key(name: str, url: str) -> str:
    return f"{name}-{hashlib.sha256(without_credentials(url).encode()).hexdigest()[:16]}"


def _checked(path: Path, sha256: str) -> Path:
    if not path.is_file():
        raise UnavailableError(f"The index lists {path}, which does not exist.")
    if sha256 and (found := sha256_of(path)) != sha256.lower():
        raise UnavailableError(f"{path}: hash mismatch: it has SHA-256 {found}, not {sha256}.")
    return path
