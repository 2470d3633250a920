"""Everything that the resolver may look at, and the notes that it takes as it decides."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from rocbuild.catalog.profile import Profile
from rocbuild.findings import Finding
from rocbuild.host.cards import Card
from rocbuild.host.machine import Machine
from rocbuild.host.python import PythonFacts
from rocbuild.host.rocm import RocmInstall
from rocbuild.plan.model import Request
from rocbuild.project.layout import Layout
from rocbuild.source import Source

if TYPE_CHECKING:
    from rocbuild.plan.release import ReleaseChoice

T = TypeVar("T")


@dataclass(frozen=True)
class Managed:
    """The managed toolchain for one ROCm version, installed or not."""

    root: Path
    clang: int


@dataclass(frozen=True)
class Host:
    environ: Mapping[str, str]
    cards: tuple[Card, ...]
    machine: Machine
    python: PythonFacts
    installs: tuple[RocmInstall, ...]
    managed: Mapping[str, Managed]
    """For each ROCm version that has one."""

    @property
    def own_rocm(self) -> RocmInstall | None:
        """The ROCm that programs on this machine load. After `env`, ROCM_PATH names a managed one instead."""
        managed = {each.root for each in self.managed.values()}
        return next((each for each in self.installs if each.version and each.root not in managed), None)

    def without_torch(self) -> Host:
        return replace(self, python=replace(self.python, torch=None))


@dataclass(frozen=True)
class Facts:
    request: Request
    profile: Profile
    """With the source's release applied."""
    host: Host
    source: Source
    layout: Layout
    stock: Profile | None = None
    """The bundled profile of the same engine and release, against which a user's is compared."""
    release: ReleaseChoice | None = None
    """Why this release, where rocbuild chose it."""
    findings: tuple[Finding, ...] = ()
    """What gathering them brought to light."""


@dataclass
class Notes:
    origins: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    def chose(self, setting: str, value: T, origin: str) -> T:
        self.origins[setting] = origin
        return value

    def warn(self, kind: str, message: str, fix: str = "", *, arch: str | None = None) -> None:
        self.findings.append(Finding(kind, "warning", message, fix, arch=arch))

    def tell(self, kind: str, message: str, fix: str = "") -> None:
        self.findings.append(Finding(kind, "info", message, fix))


def is_users(profile: Profile, *key: str) -> bool:
    """Whether a `[build]` key comes from the user's own file. Only then does it outrank the environment."""
    layer = profile.layer_of("build", *key)
    return layer is not None and not layer.bundled


def file_of(profile: Profile, *key: str) -> str:
    """Where a `[build]` key comes from, in words."""
    layer = profile.layer_of("build", *key)
    return layer.path.name if layer and not layer.bundled else f"the {profile.name} profile"


def variable(profile: Profile, host: Host, name: str) -> tuple[str, str]:
    """A variable's value and origin: the user's profile, else the environment, else the bundled profile."""
    exported = host.environ.get(name, "")
    # `rocbuild env` exports a placeholder folder, which is not the user's own choice.
    if exported.strip() and not exported.endswith("/placeholder") and not is_users(profile, "env", name):
        return exported, f"${name}"
    return profile.build.env.get(name, ""), file_of(profile, "env", name)
