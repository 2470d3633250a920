"""The packages that read what strangers send. They get today's security fixes, however old the engine is."""

from rocbuild.base import schema
from rocbuild.base.versions import Specifier, in_range
from rocbuild.deploy.wheel_set import WheelSet


class Ceiling(schema.Model):
    engine: str
    """A distribution's name."""
    versions: Specifier = ">=0"
    requirement: str
    reason: str
    """How a real request failed without it."""


class NetworkFacing(schema.Model):
    packages: tuple[str, ...]
    ceilings: tuple[Ceiling, ...] = ()

    def ceilings_for(self, engine: WheelSet) -> list[str]:
        return [
            each.requirement
            for each in self.ceilings
            if each.engine in engine.names and in_range(engine.version, each.versions)
        ]


def network_facing() -> NetworkFacing:
    return schema.data_table(NetworkFacing, "network-facing.toml")
