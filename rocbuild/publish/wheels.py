"""What a finished wheel says of itself."""

import zipfile
import zlib
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path, PurePosixPath

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from rocbuild.base.errors import InputError
from rocbuild.base.schema import MAX_FILE_BYTES
from rocbuild.catalog.record import RECORD_NAME, BuildRecord, parse_record
from rocbuild.store import sha256_of


@dataclass(frozen=True)
class BuiltWheel:
    path: Path
    project: str
    """The normalised distribution name."""
    size: int
    sha256: str
    requires_python: str
    record: BuildRecord | None
    """None for a wheel that rocbuild did not build."""


def read_wheel(path: Path) -> BuiltWheel:
    try:
        project = parse_wheel_filename(path.name)[0]
        with zipfile.ZipFile(path) as archive:
            metadata, record = _metadata_file(archive, "METADATA"), _metadata_file(archive, RECORD_NAME)
    except (InvalidWheelFilename, zipfile.BadZipFile, zlib.error, RuntimeError, OSError) as error:
        raise InputError(f"{path} is not a readable wheel: {error}.") from error
    return BuiltWheel(
        path,
        project,
        path.stat().st_size,
        sha256_of(path),
        HeaderParser().parsestr(metadata or "").get("Requires-Python", ""),
        None if record is None else parse_record(record, f"{RECORD_NAME} in {path.name}"),
    )


def _metadata_file(archive: zipfile.ZipFile, name: str) -> str | None:
    for member in archive.infolist():
        path = PurePosixPath(member.filename)
        if path.name == name and path.parts[0].endswith(".dist-info"):
            if member.file_size > MAX_FILE_BYTES:
                raise zipfile.BadZipFile(f"{name} is larger than the limit of {MAX_FILE_BYTES >> 20} MB")
            return archive.read(member).decode(errors="replace")
    return None
