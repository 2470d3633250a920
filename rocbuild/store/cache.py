"""The cache folder. An entry is `<root>/v1/<area>/<name>`, and is whole, or else is made again."""

import fcntl
import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs

from rocbuild.base.files import atomic_write, errors_name, flock, remove, sha256_of
from rocbuild.base.progress import SILENT, Progress
from rocbuild.errors import InputError, UnavailableError
from rocbuild.store import integrity

CACHE_FORMAT = 1

# The Cache Directory Tagging convention: backup tools skip the folder, and so does the walk of a source tree.
_CACHE_TAG = b"Signature: 8a477f597d28d172789f06886806bc55\n"


@dataclass(frozen=True)
class Store:
    root: Path
    offline: bool = False

    @classmethod
    def default(cls, offline: bool = False) -> "Store":
        root = Path(os.environ.get("ROCBUILD_CACHE_DIR") or platformdirs.user_cache_dir("rocbuild"))
        asked = os.environ.get("ROCBUILD_OFFLINE", "").lower() not in ("", "0", "false", "no", "off")
        return cls(root.expanduser().resolve(), offline or asked)

    @property
    def home(self) -> Path:
        """The folder of this layout version."""
        return self.root / f"v{CACHE_FORMAT}"

    @property
    def usage_lock(self) -> Path:
        """Shared by everyone who works in the cache; a prune needs it alone."""
        return self.home / ".in-use"

    def path(self, area: str, name: str) -> Path:
        return self.home / area / _plain(name)

    def stamp(self, area: str, name: str) -> Path:
        """The entry's lock, whose modification time is its last use. An area may be a link to another
        cache's, and is then under that one's locks."""
        return (self.home / area).resolve().parent / ".locks" / area / _plain(name)

    def mark_used(self, area: str, name: str) -> None:
        with suppress(OSError):  # a full or read-only cache can still be read
            self.stamp(area, name).parent.mkdir(parents=True, exist_ok=True)
            self.stamp(area, name).touch()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep `cache prune` away. Any number of processes can hold this at once."""
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"The cache {self.root} is not a folder.", fix="Change ROCBUILD_CACHE_DIR.")
        with flock(self.usage_lock, fcntl.LOCK_SH):
            if not (tag := self.home / "CACHEDIR.TAG").exists():
                atomic_write(tag, _CACHE_TAG)
            yield

    @contextmanager
    def lock(self, area: str, name: str, progress: Progress = SILENT) -> Iterator[None]:
        """Have an entry to oneself, waiting for any other process or thread that has it."""
        with self._exclusive(self.stamp(area, name), name, progress):
            self.mark_used(area, name)
            yield

    def has(self, area: str, name: str) -> bool:
        """Whether the entry exists, and still holds what it was made with."""
        return integrity.is_intact(self.path(area, name).resolve())

    def ensure(self, area: str, name: str, fill: Callable[[Path], None], progress: Progress = SILENT) -> Path:
        """The entry's folder. If need be, `fill` writes it under another name, once among all comers."""
        entry = self.path(area, name)
        if not (entry.is_dir() and self.has(area, name)):
            with self._exclusive(self.stamp(area, f"{name}.fill"), name, progress):
                if not (entry.is_dir() and self.has(area, name)):
                    if entry.exists():
                        progress.note(f"{entry} is damaged, and is made again")
                    _create(entry, fill)
        self.mark_used(area, name)
        return entry

    @contextmanager
    def lend(self, area: str, name: str) -> Iterator[Path]:
        """A folder for another program's cache, less the files that have changed since it was last lent."""
        entry = self.path(area, name)
        self.mark_used(area, name)
        integrity.remove_damaged_files(entry)
        try:
            yield entry
        finally:
            if entry.is_dir():
                integrity.seal(entry)

    def forget(self, area: str, name: str) -> None:
        """Delete an entry that nobody is using."""
        discard(self.path(area, name))
        for stamp in (name, f"{name}.fill"):
            self.stamp(area, stamp).unlink(missing_ok=True)

    def read(self, area: str, name: str) -> bytes:
        """An entry that is one small file. Empty if it is absent or damaged."""
        with suppress(OSError):
            if self.has(area, name):
                return self.path(area, name).read_bytes()
        return b""

    def write(self, area: str, name: str, data: bytes) -> None:
        """Replace an entry that is one small file."""
        entry = self.path(area, name)
        with self.in_use():
            if entry.is_dir():
                remove(entry)
            atomic_write(entry, data)
            integrity.seal(entry)

    def downloaded(self, sha256: str, name: str) -> Path | None:
        """The file, if an earlier download left it and it is still intact."""
        file = self.path("downloads", _download_entry(sha256, name)) / name
        if not file.is_file() or sha256_of(file) != sha256.lower():
            return None
        self.mark_used("downloads", file.parent.name)
        return file

    def download(self, urls: Sequence[str], sha256: str, name: str, progress: Progress = SILENT) -> Path:
        """The file with this hash, from the cache or else from the first URL that has it."""
        if file := self.downloaded(sha256, name):
            return file
        entry = _download_entry(sha256, name)
        with self.lock("downloads", entry, progress):
            if file := self.downloaded(sha256, name):
                return file
            discard(self.path("downloads", entry))
            return self.fetch(entry, urls, sha256.lower(), name, progress)

    def fetch(self, entry: str, urls: Sequence[str], sha256: str, name: str, progress: Progress) -> Path:
        """Download into the named entry unless it exists. An empty hash is not checked."""

        def fill(folder: Path) -> None:
            from rocbuild.store.download import download

            usable = [url for url in urls if not self.offline or urlsplit(url).scheme == "file"]
            if self.offline and not usable:
                raise offline_error(name)
            download(usable, sha256, folder / _plain(name), progress)

        return self.ensure("downloads", entry, fill, progress) / name

    @contextmanager
    def _exclusive(self, lock: Path, name: str, progress: Progress) -> Iterator[None]:
        def on_wait() -> None:
            progress.note(f"Waiting for another rocbuild that is working on {name}")

        with self.in_use(), flock(lock, fcntl.LOCK_EX, on_wait):
            yield


def offline_error(what: str) -> UnavailableError:
    return UnavailableError(
        f"{what} is not in the cache, and rocbuild is offline.",
        fix="Run once with a network, without --offline and ROCBUILD_OFFLINE.",
    )


def _create(entry: Path, fill: Callable[[Path], None]) -> None:
    """Holds even where locks do not, as on some network file systems: no two ever write to one folder."""
    for abandoned in entry.parent.glob(f".{glob.escape(entry.name)}.{'?' * 8}.partial"):
        discard(abandoned)
    partial = entry.with_name(f".{entry.name}.{os.urandom(4).hex()}.partial")
    partial.mkdir(parents=True)
    held = os.open(partial, os.O_RDONLY)  # keeps its inode number from being used again
    try:
        with errors_name(entry):
            fill(partial)
        listing = integrity.describe(partial)
        if not (partial.exists() and os.path.samestat(os.fstat(held), partial.stat())):
            raise UnavailableError(f"{partial} was deleted while it was being filled.", fix="Run it again.")
        discard(entry)
        integrity.save(entry, listing)
        partial.rename(entry)
    finally:
        os.close(held)
        remove(partial)


def discard(entry: Path) -> None:
    """Renamed first, so that an interruption leaves no half of an entry."""
    if os.path.lexists(entry):
        remove(entry.rename(entry.with_name(f".{os.urandom(8).hex()}.partial")))
    remove(integrity.seal_of(entry))


def _download_entry(sha256: str, name: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
        raise InputError(f"The SHA-256 given for {name} is not 64 hexadecimal digits: {sha256!r}.")
    return f"{_plain(name)[:150]}-{sha256[:16].lower()}"


def _plain(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise InputError(f"{name!r} cannot be the name of a file in the cache.")
    return name
