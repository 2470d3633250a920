"""The note that `install` leaves in an environment."""

from pathlib import Path

from rocbuild.base.schema import Model, load

MANIFEST = "rocbuild.toml"


class Manifest(Model):
    """What an environment was installed from."""

    profile: str
    """A bundled profile's name, or a file's path. Empty when the wheels carry their own, or have none."""
    version: str
    archs: tuple[str, ...]
    emulated: bool = False


def read_manifest(prefix: Path) -> Manifest | None:
    """None unless rocbuild made the environment."""
    file = prefix / "lib" / MANIFEST
    return load(Manifest, file) if file.is_file() else None
