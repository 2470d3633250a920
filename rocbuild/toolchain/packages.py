"""Downloading and unpacking pinned conda and Debian packages, without root or their own clients."""

import io
import re
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import zstandard

from rocbuild.base.progress import Progress
from rocbuild.catalog.pins import AREA, Package, entry_name, load_pins
from rocbuild.store import Store
from rocbuild.toolchain.mirrors import package_urls

_AR_MAGIC = b"!<arch>\n"
_AR_HEADER_BYTES = 60


def install(packages: Sequence[Package], prefix: Path, store: Store, progress: Progress) -> None:
    """Unpack the packages into `prefix`. No install script runs, so the folder can be moved."""
    archives = [store.download(package_urls(p), p.sha256, p.name, progress) for p in packages]
    for package, archive in zip(packages, archives, strict=True):
        with _payload(package.name, archive) as stream, tarfile.open(fileobj=stream, mode="r|*") as tar:
            tar.extraction_filter = getattr(tarfile, "tar_filter", None)  # Python 3.11.4 and newer
            tar.extractall(prefix)


def ensure_tool(name: str, store: Store, progress: Progress) -> Path:
    pins = load_pins().tools[name]
    prefix = store.ensure(
        AREA, entry_name(name, pins), lambda new: install(pins, new, store, progress), progress
    )
    return prefix / "bin" / name


def contents(package: Package, wanted: str, store: Store, progress: Progress) -> dict[str, bytes]:
    """The regular files whose paths match a pattern, read in one pass with nothing unpacked to disk."""
    archive = store.download(package_urls(package), package.sha256, package.name, progress)
    with _payload(package.name, archive) as stream, tarfile.open(fileobj=stream, mode="r|*") as tar:
        matching = (member for member in tar if member.isfile() and re.search(wanted, member.name))
        return {member.name: file.read() for member in matching if (file := tar.extractfile(member))}


@contextmanager
def _payload(name: str, archive: Path) -> Iterator[IO[bytes]]:
    """The tar stream that holds a package's files."""
    with archive.open("rb") as file:
        if name.endswith(".deb"):
            data = next(body for member, body in _ar_members(file) if member.startswith(b"data.tar"))
            yield io.BytesIO(data)
        elif name.endswith(".conda"):
            with zipfile.ZipFile(file) as container:
                member = next(member for member in container.namelist() if member.startswith("pkg-"))
                yield zstandard.ZstdDecompressor().stream_reader(container.open(member))
        else:
            yield file


def _ar_members(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    file.seek(len(_AR_MAGIC))
    while header := file.read(_AR_HEADER_BYTES):
        size = int(header[48:58])
        yield header[:16], file.read(size)
        file.read(size % 2)
