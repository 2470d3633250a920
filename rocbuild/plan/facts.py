"""Everything that the resolver may look at, and the notes that it takes as it decides."""

from dataclasses import dataclass, field
from typing import TypeVar

from rocbuild.catalog.profile import Profile
from rocbuild.findings import Finding
from rocbuild.plan.host import HostFacts
from rocbuild.plan.model import Request
from rocbuild.project.layout import Layout
from rocbuild.source import Source

T = TypeVar("T")


@dataclass(frozen=True)
class Facts:
    request: Request
    profile: Profile
    """With the source's release applied."""
    host: HostFacts
    source: Source
    layout: Layout
    stock: Profile | None = None
    """The bundled profile of the same engine and release, against which a user's is compared."""
    release_origin: str = ""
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


def is_exported(profile: Profile, host: HostFacts, name: str) -> bool:
    """Whether a variable comes from the environment, which yields only to the user's own profile."""
    value = host.environ.get(name, "")
    # `rocbuild env` exports a placeholder folder, which is not the user's own choice.
    return bool(value.strip()) and not value.endswith("/placeholder") and not is_users(profile, "env", name)


def variable(profile: Profile, host: HostFacts, name: str) -> tuple[str, str]:
    """A variable's value and origin."""
    if is_exported(profile, host, name):
        return host.environ[name], f"${name}"
    return profile.build.env.get(name, ""), file_of(profile, "env", name)
