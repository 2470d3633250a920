"""What a wheel or an installed distribution says of itself in its metadata folder."""

import configparser
import csv
import json
import posixpath
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.parser import HeaderParser
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, parse_tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from rocbuild.base.files import sha256_of
from rocbuild.base.schema import validate
from rocbuild.base.text import decode
from rocbuild.catalog.record import RECORD_NAME, BuildRecord, parse_record
from rocbuild.errors import InputError
from rocbuild.wheels.archive import open_archive, wheel_errors
from rocbuild.wheels.embedded_profile import PROFILE_NAME, EmbeddedProfile

MAX_TEXT_BYTES = 16 << 20
_TAG = re.compile(r"\w+(\.\w+){0,15}(-\w+(\.\w+){0,15}){2}")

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

        with open_archive(wheel) as archive:
            names = [name for name in archive.namelist() if name.partition("/")[0].endswith(".dist-info")]
        return Distribution(
            wheel.name, {name.partition("/")[2]: partial(read, name) for name in names}, wheel
        )

    @cached_property
    def sha256(self) -> str:
        """Of the wheel."""
        return sha256_of(self.path)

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
    def requires_python(self) -> SpecifierSet:
        try:
            return SpecifierSet(self.core.get("requires_python", ""))
        except InvalidSpecifier:  # Installers pass over it.
            return SpecifierSet()

    @cached_property
    def tags(self) -> frozenset[Tag]:
        """Installers go by a wheel's file name, which is often changed after the build."""
        with suppress(InvalidWheelFilename):
            return parse_wheel_filename(self.path.name)[3]
        stated = (str(tag).strip() for tag in HeaderParser().parsestr(self.text("WHEEL")).get_all("Tag", []))
        return frozenset(tag for text in stated if _TAG.fullmatch(text) for tag in parse_tag(text))

    @property
    def pythons(self) -> SpecifierSet:
        """The Python versions that can install it."""
        limits = self.requires_python
        for tag in (tag for tag in self.tags if tag.interpreter.startswith("cp3")):
            series = f"3.{tag.interpreter.removeprefix('cp3')}"
            limits &= f">={series}" if tag.abi == "abi3" else f"=={series}.*"
        return limits

    @property
    def listed(self) -> set[str]:
        """The files that its RECORD lists inside the site folder."""
        return set(read_listing(self.text("RECORD"), self.origin))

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


def wheels_in(folder: Path) -> list[Path]:
    # macOS puts a `._NAME` beside each file that it copies.
    return sorted(path for path in folder.glob("*.whl") if not path.name.startswith("."))


def refuse_repeats(distributions: Iterable[Distribution], fix: str) -> None:
    """Two builds of one distribution would overwrite each other, or hide each other's gaps."""
    seen: dict[str, Distribution] = {}
    for each in distributions:
        if each.name and (first := seen.setdefault(each.key, each)) is not each:
            raise InputError(f"{first.origin} and {each.origin} are both {each.name}.", fix=fix)


def read_listing(record: str, origin: str, site: str = "") -> dict[str, str]:
    """A RECORD's files with their hashes. Its paths start from `site`; those that lead out are dropped."""
    try:
        rows = [row for row in csv.reader(record.splitlines()) if len(row) > 1 and not row[0].endswith("/")]
    except csv.Error as error:
        raise InputError(f"{origin}: RECORD is damaged: {error}.") from error
    hashes = {posixpath.normpath(posixpath.join(site, row[0])): row[1].rstrip("=") for row in rows}
    # Bytecode comes and goes.
    kept = (path for path in hashes if not path.startswith(("/", "../")) and "__pycache__/" not in path)
    return {path: hashes[path] for path in kept}


def installed_in(site_dirs: Iterable[Path]) -> dict[str, Distribution]:
    return {name: Distribution.in_folder(folder) for name, folder in metadata_folders(site_dirs).items()}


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


def _check_size(name: str, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{name} is larger than the limit of {MAX_TEXT_BYTES >> 20} MB for a text file.")
