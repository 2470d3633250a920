"""Unpacking tar and zip archives that may be damaged or hostile."""

import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from rocbuild.base.files import errors_name
from rocbuild.errors import InputError

MAX_BYTES = 8 << 30
MAX_MEMBERS = 500_000

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, NotImplementedError)


@dataclass(frozen=True)
class _Member:
    name: str
    kind: Literal["file", "folder", "symlink", "hardlink"]
    size: int = 0
    mode: int = 0
    target: str = ""
    content: IO[bytes] | None = None


class _RefusedError(Exception):
    """Why the archive cannot be unpacked."""


def unpack(archive: Path, destination: Path) -> None:
    """Unpack into a folder. Nothing is written outside it, and no link in it leads outside."""
    destination.mkdir(parents=True, exist_ok=True)
    try:
        with errors_name(destination), archive.open("rb") as file, closing(_members(file)) as members:
            _extract(members, destination.resolve())
    except _RefusedError as error:
        raise InputError(f"Cannot unpack {archive.name}: {error}.") from error
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise InputError(f"Cannot unpack {archive.name}: a name is both a file and a folder.") from error
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # gzip and bz2 report damage with no errno
            raise
        raise InputError(f"{archive.name} is damaged, cut short, or not a tar or zip archive.") from error


def _extract(members: Iterator[_Member], root: Path) -> None:
    links: list[tuple[Path, _Member]] = []
    size = 0
    for number, member in enumerate(members):
        size += member.size
        if size > MAX_BYTES or number >= MAX_MEMBERS:
            raise _RefusedError(
                f"it holds more than the limit of {MAX_BYTES >> 30} GB or {MAX_MEMBERS} files"
            )
        path = _place(root, member.name)
        if member.kind == "folder":
            path.mkdir(parents=True, exist_ok=True)
        elif member.content is not None:
            _write(path, member.content, member.mode)
        else:
            links.append((path, member))
    # Links come last, so that no file is written through one.
    for path, member in links:
        _link(root, path, member)
    for path, member in links:
        if leads_outside(path, root):
            path.unlink()
            raise _RefusedError(f"the link {member.name} escapes the archive")


def leads_outside(path: Path, root: Path) -> bool:
    return not Path(os.path.realpath(path)).is_relative_to(root)


def _place(root: Path, name: str) -> Path:
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or "\0" in name:
        raise _RefusedError(f"the path {name} escapes the archive")
    return root / relative


def _write(path: Path, content: IO[bytes], mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if mode & 0o100 else 0o666)
    with os.fdopen(descriptor, "wb") as file:
        shutil.copyfileobj(content, file)


def _link(root: Path, path: Path, member: _Member) -> None:
    target = _place(root, member.target) if member.kind == "hardlink" else path.parent / member.target
    if leads_outside(path.parent, root) or leads_outside(target, root):
        raise _RefusedError(f"the link {member.name} escapes the archive")
    if member.kind == "symlink":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(member.target)
    elif not target.is_file():
        raise _RefusedError(f"the link {member.name} has no target")
    elif target != path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.hardlink_to(target.resolve())


def _members(file: IO[bytes]) -> Generator[_Member, None, None]:
    magic = file.read(4)
    file.seek(0)
    if magic in (b"PK\x03\x04", b"PK\x05\x06"):
        yield from _zip_members(file)
    elif magic == _ZSTD_MAGIC:
        yield from _zstd_members(file)
    else:
        with tarfile.open(fileobj=file) as tar:
            yield from _tar_members(tar)


def _zstd_members(file: IO[bytes]) -> Iterator[_Member]:
    import zstandard

    try:
        with (
            zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True) as stream,
            tarfile.open(fileobj=stream, mode="r|") as tar,
        ):
            yield from _tar_members(tar)
    except zstandard.ZstdError as error:
        raise tarfile.ReadError from error


def _tar_members(tar: tarfile.TarFile) -> Iterator[_Member]:
    for info in tar:
        if info.isfile():
            yield _Member(info.name, "file", info.size, info.mode, content=tar.extractfile(info))
        elif info.isdir():
            yield _Member(info.name, "folder")
        elif info.issym() or info.islnk():
            yield _Member(info.name, "symlink" if info.issym() else "hardlink", target=info.linkname)
        else:
            raise _RefusedError(f"{info.name} is a device or a pipe")
    # tarfile stops quietly at a damaged header. A whole archive ends in zeros and gzip's checksum.
    rest = tar.fileobj.read(1 << 20)
    if not rest or any(rest[:512]):
        raise tarfile.ReadError


def _zip_members(file: IO[bytes]) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            mode = info.external_attr >> 16
            if info.flag_bits & 1:
                raise _RefusedError("it is encrypted")
            if info.is_dir():
                yield _Member(info.filename, "folder")
                continue
            with archive.open(info) as content:
                if stat.S_ISLNK(mode):
                    yield _Member(info.filename, "symlink", target=os.fsdecode(content.read(4096)))
                else:
                    yield _Member(info.filename, "file", info.file_size, mode, content=content)
