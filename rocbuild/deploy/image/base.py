"""What a base image offers, read from its files. Nothing in it is run."""

import re
import tarfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.version import Version

from rocbuild.deploy.image.crane import Crane
from rocbuild.deploy.image.layers import ROOT
from rocbuild.errors import InputError

_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_LIBRARIES = r"/(usr/)?lib(64|/x86_64-linux-gnu)?/"
_COMPILERS = ("/usr/bin/gcc", "/usr/bin/clang")


@dataclass(frozen=True)
class Base:
    pinned: str
    """Its name and digest."""
    path: str
    compiler: str | None
    """A C compiler that has libc's headers."""


def read_base(reference: str, needed_glibc: Version, crane: Crane, scratch: Path) -> Base:
    """Refuses an image in which the environment would not load."""
    pinned = crane.pin(reference)
    config = crane.config(pinned)
    if (platform := f"{config.get('os')}/{config.get('architecture')}") != "linux/amd64":
        raise _unsuited(f"{reference} is for {platform}, not linux/amd64.")
    crane.export(pinned, scratch / "base.tar")
    names, glibc = _survey(scratch / "base.tar")
    (scratch / "base.tar").unlink()

    if glibc is None or glibc < needed_glibc:
        has = f"glibc {glibc}" if glibc else "no glibc"
        raise _unsuited(f"{reference} has {has}, and the environment needs {needed_glibc} or newer.")
    if not any(re.fullmatch(rf"{_LIBRARIES}libstdc\+\+\.so\.6", name) for name in names):
        raise _unsuited(f"{reference} has no libstdc++, which torch needs.")
    if f"{ROOT}/pyvenv.cfg" in names:
        raise _unsuited(f"{reference} already has an environment in {ROOT}, and the two would mix.")
    compilers = [name for name in _COMPILERS if name in names and "/usr/include/stdlib.h" in names]
    env = dict(line.partition("=")[::2] for line in (config.get("config") or {}).get("Env") or ())
    return Base(pinned, env.get("PATH", _USUAL_PATH), next(iter(compilers), None))


def _survey(files: Path) -> tuple[set[str], Version | None]:
    """Every path, and glibc's version, which is in the banner that the library prints when it is run."""
    names, glibc = set(), None
    with tarfile.open(files) as tar:
        for entry in tar:
            names.add(name := str(PurePosixPath("/", entry.name)))
            if entry.isfile() and re.fullmatch(rf"{_LIBRARIES}libc(\.so\.6|-[\d.]+\.so)", name):
                library = tar.extractfile(entry)
                banner = library and re.search(rb"release version (\d+\.\d+)", library.read())
                glibc = Version(banner[1].decode()) if banner else glibc
    return names, glibc


def _unsuited(message: str) -> InputError:
    return InputError(message, fix="Name another --base, such as a current Ubuntu or Debian.")
