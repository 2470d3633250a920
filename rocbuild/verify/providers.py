"""The libraries that a target environment would offer to the dynamic loader."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from rocbuild.binary import FormatError, Linkage, read_linkage
from rocbuild.binary.linkage import read_soname
from rocbuild.host.python import PythonFacts
from rocbuild.verify.artifact import is_library
from rocbuild.verify.symbols import library_owner

_SYSTEM_FOLDERS = ("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/usr/lib")
_C_LIBRARIES = (
    "libc.so.6",
    "libm.so.6",
    "libdl.so.2",
    "libpthread.so.0",
    "libgcc_s.so.1",
    "ld-linux-x86-64.so.2",
)


class Providers:
    def __init__(self, python: PythonFacts | None) -> None:
        self.python = python
        self._read: dict[Path, Linkage | None] = {}

    def find(self, soname: str, also_in: Iterable[Path] = ()) -> Linkage | None:
        """What torch has already loaded comes first, and goes by its SONAME whatever its file is called."""
        if soname in self.bundled:
            return self._linkage(self.bundled[soname])
        found = (self._linkage(folder / soname) for folder in (*also_in, *self._folders))
        return next((library for library in found if library and library.soname in (soname, "")), None)

    @cached_property
    def bundled(self) -> dict[str, Path]:
        """The libraries in torch's own folder, by SONAME."""
        if not (self.python and self.python.torch):
            return {}
        found = {}
        for path in sorted(self.python.torch.root.glob("lib/*")):
            if is_library(path.name):
                with contextlib.suppress(FormatError):
                    found[read_soname(path) or path.name] = path
        return found

    @cached_property
    def torch_exports(self) -> frozenset[str]:
        return self._exports(soname for soname in self.bundled if library_owner(soname) == "torch")

    @cached_property
    def c_exports(self) -> frozenset[str]:
        return self._exports(_C_LIBRARIES)

    def _exports(self, sonames: Iterable[str]) -> frozenset[str]:
        return frozenset().union(*(library.exports for library in map(self.find, sonames) if library))

    @cached_property
    def _folders(self) -> list[Path]:
        folders = []
        if self.python:
            # conda's interpreter names its own lib folder in an RPATH, which outranks everything.
            folders += [self.python.executable.resolve().parent.parent / "lib"]
            folders += [each for site in self.python.site_dirs for each in site.glob("_rocm_sdk_*/lib")]
        folders += [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry]
        rocm = Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "lib")
        return [*folders, *_configured_folders(), *map(Path, _SYSTEM_FOLDERS), rocm]

    def _linkage(self, path: Path) -> Linkage | None:
        if path not in self._read:
            self._read[path] = None
            with contextlib.suppress(FormatError, OSError):
                self._read[path] = read_linkage(path)
        return self._read[path]


def _configured_folders() -> Iterator[Path]:
    for file in sorted(Path("/etc/ld.so.conf.d").glob("*.conf")):
        with contextlib.suppress(OSError):
            lines = file.read_text(errors="replace").splitlines()
            yield from (Path(line.strip()) for line in lines if line.startswith("/"))
