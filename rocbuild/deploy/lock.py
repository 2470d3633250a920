"""`pylock.toml`: what an environment holds, and what the next install must know of how it came about."""

import os
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import tomli_w
from packaging.pylock import Pylock, PylockValidationError

from rocbuild.base import schema
from rocbuild.base.files import sha256_of
from rocbuild.errors import InputError
from rocbuild.findings import Finding
from rocbuild.store.urls import Secrets, without_credentials


class Added(schema.Model):
    """A build that `--with` gave."""

    name: str
    profile: str
    """A bundled profile's name, or a file's path. Empty when it has none."""
    distributions: tuple[str, ...]


class LockOrigin(schema.Model):
    """The table `[tool.rocbuild]`."""

    inputs: str
    """A digest of the wheels and of all that was asked for beside them."""
    python: str
    as_of: date
    torch_index: str
    findings: tuple[Finding, ...] = ()
    mirror: str | None = None
    """The last `--torch-index`, without its secrets. Here and in `added`, None is "not recorded"."""
    added: tuple[Added, ...] | None = None
    by_hand: tuple[str, ...] = ()
    """The packages that were taken over from the earlier environment, and not resolved."""
    unserved: tuple[tuple[str, str, str], ...] = ()
    """Each torch and ROCm that, once installed, turned out to lack the code for a card."""
    hidden_links: bool = False
    """Whether some links lack their token or signature, so that the index must be asked for them again."""


@dataclass(frozen=True)
class Lock:
    data: dict[str, Any]
    """With absolute paths."""
    origin: LockOrigin

    @property
    def packages(self) -> dict[str, str]:
        return {each["name"]: each.get("version", "") for each in self.data["packages"]}

    @property
    def wheels(self) -> dict[str, Path]:
        """Of the packages that come from no index."""
        local = (each for each in self.data["packages"] if "path" in each.get("archive", ()))
        return {each["name"]: Path(each["archive"]["path"]) for each in local}

    def download_size(self, name: str) -> int:
        """0 where the index does not say."""
        files = (file for each in self.data["packages"] if each["name"] == name for file in _files_of(each))
        return int(min((file.get("size", 0) for file in files), default=0))

    def noting(self, **facts: object) -> "Lock":
        return Lock(self.data, self.origin.model_copy(update=facts))

    def with_by_hand(self, wheels: Mapping[str, Path]) -> "Lock":
        """With these in place of the packages that it has taken over before."""
        packages = [each for each in self.data["packages"] if each["name"] not in self.origin.by_hand]
        for name, wheel in wheels.items():
            archive = {"path": str(wheel), "hashes": {"sha256": sha256_of(wheel)}}
            packages.append({"name": name, "version": wheel.name.split("-")[1], "archive": archive})
        data = {**self.data, "packages": sorted(packages, key=lambda each: each["name"])}
        return Lock(data, self.origin).noting(by_hand=tuple(wheels))

    def with_links_of(self, other: "Lock") -> "Lock":
        """The hashes stay its own."""
        data, links = deepcopy(self.data), {_name_of(file): file for file in _files(other.data)}
        for file in _files(data):
            if "url" in file:
                file["url"] = links.get(_name_of(file), file).get("url", file["url"])
        return Lock(data, self.origin)

    def public(self, folder: Path, secrets: Secrets) -> bytes:
        """As it is kept: with no secret, and naming the folder's own files wherever the folder is."""
        data, origin = deepcopy(self.data), self.origin.model_dump(exclude_none=True)
        for file in _files(data):
            if "path" in file and Path(file["path"]).is_relative_to(folder):
                file["path"] = Path(file["path"]).relative_to(folder).as_posix()
            if "url" in file:
                whole, file["url"] = without_credentials(file["url"]), secrets.hidden(file["url"])
                origin["hidden_links"] |= whole != file["url"]
        return tomli_w.dumps({**data, "tool": {"rocbuild": origin}}).encode()

    def write_for_uv(self, path: Path) -> None:
        path.write_text(tomli_w.dumps(self.data), encoding="utf-8")


def read_lock(path: Path, folder: Path | None = None) -> Lock | None:
    """`folder` is the one that its paths start from, if it lies elsewhere."""
    if not path.exists():
        return None
    try:
        data = schema.read_toml(path)
        Pylock.from_dict(data)
        origin = schema.validate(LockOrigin, data.pop("tool", {}).get("rocbuild"), "[tool.rocbuild]")
        return Lock(with_absolute_paths(data, folder or path.parent), origin)
    except (InputError, PylockValidationError) as error:
        raise InputError(f"The lock {path} is damaged: {error}", fix="Delete it to resolve anew.") from error


def today() -> date:
    return datetime.now(UTC).date()


def _files_of(package: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        *package.get("wheels", ()),
        *(package[key] for key in ("sdist", "archive", "vcs") if key in package),
    ]


def _files(data: dict[str, Any]) -> list[dict[str, Any]]:
    return [file for package in data["packages"] for file in _files_of(package)]


def _name_of(file: dict[str, Any]) -> str:
    return str(file.get("url", "").partition("?")[0].rpartition("/")[2])


def with_absolute_paths(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    for file in _files(data):
        if "path" in file:
            file["path"] = os.path.normpath(folder.absolute() / file["path"])
    return data
