"""Whose each file of an environment is, and whether it is still as it was installed."""

import base64
import csv
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_version

from rocbuild.deploy.bundled_tools import BUNDLED_COMPILER, BUNDLED_PYTHON
from rocbuild.deploy.folder import LOCK
from rocbuild.findings import Finding
from rocbuild.verify.wording import some
from rocbuild.wheels.distribution import Distribution, installed_in, read_listing
from rocbuild.wheels.manifest import MANIFEST

_OWN_RECORD = "lib/rocbuild.RECORD"
"""Lists, as a package's RECORD does, the files that `install` made and that belong to no package."""
_BUNDLED = (f"{BUNDLED_PYTHON}/", f"{BUNDLED_COMPILER}/")
_BOOKKEEPING = (_OWN_RECORD, f"lib/{MANIFEST}", LOCK, ".lock")
_USUAL = re.compile(
    r"bin/(activate(\.(bat|csh|fish|nu|ps1|xsh)|_this\.py)?|(deactivate|pydoc)\.bat|python[\d.]*)"
    r"|pyvenv\.cfg|CACHEDIR\.TAG|\.gitignore|lib64"
    r"|lib/[^/]+/site-packages/(_virtualenv\.(py|pth)|rocbuild-environment\.pth)"
)
"""What `install` made in an environment that has no such list."""
_MOMENT_SECONDS = 0.1

Record = dict[str, str]
"""Paths in the environment, each with its hash as `algorithm=digest` if one was recorded."""


@dataclass(frozen=True)
class Damage:
    package: str
    path: str
    found: str
    """The file's present hash. Empty if it is missing."""


@dataclass(frozen=True)
class Inventory:
    """It reads the folder once, so make a new one after a change."""

    venv: Path

    @cached_property
    def site(self) -> Path:
        return next(self.venv.glob("lib/python3*/site-packages"), self.venv / "lib")

    @property
    def series(self) -> str:
        """Its Python's version, such as `3.12`."""
        return self.site.parent.name.removeprefix("python")

    @cached_property
    def packages(self) -> dict[str, Distribution]:
        return installed_in([self.site])

    @cached_property
    def versions(self) -> dict[str, str]:
        return {name: package.version for name, package in self.packages.items()}

    @cached_property
    def records(self) -> dict[str, Record]:
        site = self.site.relative_to(self.venv).as_posix()
        return {
            name: read_listing(each.text("RECORD"), each.origin, site) for name, each in self.packages.items()
        }

    @cached_property
    def own(self) -> Record:
        """The files that `install` made itself."""
        if (file := self.venv / _OWN_RECORD).is_file():
            return read_listing(file.read_text(encoding="utf-8", errors="surrogateescape"), str(file))
        usual = (path for path in self._walk() if path.startswith(_BUNDLED) or _USUAL.fullmatch(path))
        return {path: "" for path in usual if not self._is_edited_script(path)}

    def files_of(self, names: Iterable[str]) -> set[str]:
        """The files of those packages, with what `install` has put among them."""
        packaged = {path for name in names for path in self.records.get(name, ())}
        return packaged | {path for path in self.own if (self.venv / path).is_relative_to(self.site)}

    def strays(self) -> list[str]:
        """The files that no record lists."""
        listed = {*self.own, *_BOOKKEEPING}.union(*self.records.values())
        return [path for path in self._walk() if path not in listed]

    def damage(self, records: Mapping[str, Record]) -> list[Damage]:
        """Two of these packages may hold one file, and then either's content will do."""
        allowed = defaultdict(set)
        for record in (self.own, *records.values()):
            for path, digest in record.items():
                allowed[path].add(digest)

        def examine(package: str, path: str, recorded: str) -> Damage | None:
            if not recorded:
                return None if os.path.lexists(self.venv / path) else Damage(package, path, "")
            found = hash_of(self.venv / path, recorded.partition("=")[0])
            return None if found and found in allowed[path] else Damage(package, path, found)

        def examine_all(package: str) -> list[Damage]:
            return [found for row in records[package].items() if (found := examine(package, *row))]

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return [each for found in pool.map(examine_all, records) for each in found]

    def mismatches(self, locked: Mapping[str, str]) -> Iterator[Finding]:
        """Where the packages are not those of the lock. One that the lock does not name is no fault."""
        for name, version in locked.items():
            if name not in self.packages:
                yield _broken(f"{name} is in the lock, and is not installed.")
            elif version and canonicalize_version(version) != canonicalize_version(self.versions[name]):
                yield _broken(f"{name} is {self.versions[name] or 'damaged'}, and the lock has {version}.")
            elif not self.records[name]:
                yield _broken(f"{name} has no RECORD.")

    def audit(self, locked: Mapping[str, str]) -> list[Finding]:
        """Hold the environment against its lock's packages, and each of those against its RECORD."""
        records = {name: self.records[name] for name in locked if name in self.records}
        start_up = self.files_of(locked) & self.own.keys()
        records["the environment's start-up"] = {path: self.own[path] for path in start_up}
        return [*self.mismatches(locked), *describe(self.damage(records))]

    def write_own_record(self, also: Record) -> None:
        """Claim every file that no package lists. The bundled trees are large, and need only be known."""
        listed = {*_BOOKKEEPING}.union(*self.records.values())
        own = {path: "" for path in self._walk() if path not in listed}
        for path in own:
            if not (path.startswith(_BUNDLED) or (self.venv / path).is_symlink()):
                own[path] = hash_of(self.venv / path)
        record = self.venv / _OWN_RECORD
        with record.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            csv.writer(file).writerows((path, digest, "") for path, digest in sorted((own | also).items()))

    def _is_edited_script(self, path: str) -> bool:
        """People add their variables to `activate`. Those of all shells were written in one moment."""
        if not path.startswith("bin/activate"):
            return False
        written = min(script.lstat().st_mtime for script in self.venv.glob("bin/activate*"))
        return (self.venv / path).lstat().st_mtime > written + _MOMENT_SECONDS

    def _walk(self) -> Iterator[str]:
        for folder, folders, files in os.walk(self.venv):
            folders[:] = sorted(name for name in folders if name != "__pycache__")
            for path in (Path(folder, name) for name in sorted((*files, *folders))):
                if path.is_symlink() or path.is_file():  # and not a socket or a pipe
                    yield path.relative_to(self.venv).as_posix()


def describe(damage: Iterable[Damage]) -> Iterator[Finding]:
    paths = defaultdict(list)
    for each in damage:
        fault = "has files that differ from its RECORD" if each.found else "lacks files that its RECORD lists"
        paths[each.package, fault].append(each.path.rpartition("/site-packages/")[2])
    for (package, fault), names in paths.items():
        yield _broken(f"{package} {fault}: {some(names)}.")


def hash_of(file: Path, algorithm: str = "sha256") -> str:
    """As a RECORD has it. Empty for what is not a file."""
    if not file.is_file():
        return ""
    known = algorithm if algorithm in hashlib.algorithms_guaranteed else "sha256"
    with file.open("rb") as opened:
        digest = hashlib.file_digest(opened, known).digest()
    return f"{known}={base64.urlsafe_b64encode(digest).decode().rstrip('=')}"


def _broken(message: str) -> Finding:
    return Finding("wheel-damaged", "error", message, "Run rocbuild install again.")
