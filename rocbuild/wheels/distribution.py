"""What a wheel or an installed distribution says of itself in its metadata folder."""

import configparser
import csv
import errno
import json
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.parser import HeaderParser
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rocbuild.base.schema import validate
from rocbuild.base.text import decode
from rocbuild.catalog.record import RECORD_NAME, BuildRecord, parse_record
from rocbuild.errors import InputError
from rocbuild.wheels.embedded_profile import PROFILE_NAME, EmbeddedProfile

MAX_TEXT_BYTES = 16 << 20
_WHEELS_FAULT = (errno.EACCES, errno.EINVAL, errno.EISDIR, errno.ENAMETOOLONG, errno.ENOENT)

Files = Mapping[str, Callable[[], bytes]]
"""Files by their relative names, each read on demand."""


@dataclass(frozen=True)
class Distribution:
    origin: str
    """As messages name it."""
    files: Files
    """Those below its `.dist-info` or `.egg-info` folder."""
    path: Path = Path()
    """That folder, or the wheel."""

    @staticmethod
    def in_folder(folder: Path) -> "Distribution":
        paths = (path for path in folder.rglob("*") if path.is_file())
        files = {str(path.relative_to(folder)): partial(read_file, path) for path in paths}
        return Distribution(str(folder), files, folder)

    @staticmethod
    def in_wheel(wheel: Path) -> "Distribution":
        def read(name: str) -> bytes:
            with wheel_errors(wheel), zipfile.ZipFile(wheel) as archive:
                return read_member(wheel, archive, archive.getinfo(name))

        with wheel_errors(wheel), zipfile.ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if name.partition("/")[0].endswith(".dist-info")]
        return Distribution(
            wheel.name, {name.partition("/")[2]: partial(read, name) for name in names}, wheel
        )

    def text(self, name: str) -> str:
        """Empty for a file that is absent."""
        return decode(self.files[name]()) if name in self.files else ""

    @cached_property
    def core(self) -> RawMetadata:
        return parse_email(self.text("METADATA") or self.text("PKG-INFO"))[0]

    @property
    def name(self) -> str:
        return self.core.get("name", "").strip()

    @cached_property
    def key(self) -> str:
        """Its canonical name. An installed one's is its folder's, which saves parsing all the metadata."""
        is_installed = self.path.name.endswith("-info")
        return canonicalize_name(self.path.stem.partition("-")[0] if is_installed else self.name)

    @property
    def version(self) -> str:
        return self.core.get("version", "").strip()

    @property
    def requirements(self) -> Iterator[Requirement]:
        for text in self.core.get("requires_dist", ()):
            with suppress(InvalidRequirement):
                yield Requirement(text)

    @property
    def tags(self) -> list[str]:
        return [str(tag).strip() for tag in HeaderParser().parsestr(self.text("WHEEL")).get_all("Tag", [])]

    @property
    def listed(self) -> set[str]:
        """The files that its RECORD lists inside the site folder."""
        try:
            rows = list(csv.reader(self.text("RECORD").splitlines()))
        except csv.Error as error:
            raise InputError(f"{self.origin}: RECORD is damaged: {error}.") from error
        return {row[0] for row in rows if row and not row[0].startswith(("/", "../"))}

    @property
    def libraries(self) -> list[str]:
        return sorted(file for file in self.listed if file.endswith(".so"))

    @property
    def entry_points(self) -> dict[str, dict[str, str]]:
        parser = configparser.ConfigParser(delimiters="=", interpolation=None)
        parser.optionxform = str  # type: ignore[assignment, method-assign]
        parser.read_string(self.text("entry_points.txt"))
        return {group: dict(parser[group]) for group in parser.sections()}

    @cached_property
    def record(self) -> BuildRecord | None:
        """None for what rocbuild did not build."""
        name = next((name for name in self.files if PurePosixPath(name).name == RECORD_NAME), None)
        return parse_record(self.text(name), f"{self.origin}: {RECORD_NAME}") if name else None

    @cached_property
    def profile(self) -> EmbeddedProfile | None:
        """None unless it was built from a profile of the user's own."""
        if PROFILE_NAME not in self.files:
            return None
        origin = f"{self.origin}: {PROFILE_NAME}"
        try:
            return validate(EmbeddedProfile, json.loads(self.text(PROFILE_NAME)), origin)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{origin} is damaged: {error}.") from error


def metadata_folders(site_dirs: Iterable[Path]) -> dict[str, Path]:
    """Each installed distribution's, by its canonical name. The first on the path counts."""
    found = [path for site in site_dirs for kind in ("dist", "egg") for path in site.glob(f"*.{kind}-info")]
    return {canonicalize_name(path.stem.partition("-")[0]): path for path in reversed(found)}


def read_file(path: Path) -> bytes:
    try:
        _check_size(str(path), path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_member(wheel: Path, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    _check_size(f"{wheel}: {info.filename}", info.file_size)
    with wheel_errors(wheel), archive.open(info) as file:
        return file.read(info.file_size + 1)


@contextmanager
def wheel_errors(wheel: Path) -> Iterator[None]:
    """Blame the wheel for what goes wrong in reading it."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"{wheel} is damaged, or is not a wheel: {error}.") from error
    except OSError as error:
        if error.errno not in _WHEELS_FAULT:
            raise
        raise InputError(f"Cannot read {wheel}: {error.strerror}.") from error


def _check_size(name: str, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{name} is larger than the limit of {MAX_TEXT_BYTES >> 20} MB for a text file.")
