"""A finished wheel, as an index lists it."""

from dataclasses import dataclass
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from rocbuild.catalog.record import BuildRecord
from rocbuild.errors import InputError
from rocbuild.store import sha256_of
from rocbuild.wheels.distribution import Distribution


@dataclass(frozen=True)
class BuiltWheel:
    path: Path
    project: str
    """The normalised distribution name."""
    size: int
    sha256: str
    requires_python: str
    record: BuildRecord | None


def read_wheel(path: Path) -> BuiltWheel:
    try:
        project = parse_wheel_filename(path.name)[0]
    except InvalidWheelFilename as error:
        raise InputError(f"{path} is not a wheel: {error}.") from error
    own = Distribution.in_wheel(path)
    pythons = own.core.get("requires_python", "")
    return BuiltWheel(path, project, path.stat().st_size, sha256_of(path), pythons, own.record)
