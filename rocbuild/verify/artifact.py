"""A wheel, a folder, a library or an installed distribution, as the checks see it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rocbuild.findings import Finding
from rocbuild.wheels.distribution import Distribution, Files


@dataclass(frozen=True)
class Artifact(Distribution):
    """One that has no metadata folder has no name."""

    binaries: Mapping[str, Path] = field(default_factory=dict)
    """Its libraries, by their relative names."""
    texts: Files = field(default_factory=dict)
    """Its Python, JSON and metadata."""
    findings: tuple[Finding, ...] = ()
    """What was noticed while its files were gathered."""

    @property
    def platforms(self) -> set[str]:
        return {tag.platform for tag in self.tags}

    @property
    def pinned_torch(self) -> str:
        torch = (need for need in self.requirements if need.name == "torch" and not need.marker)
        return next((pin.version for need in torch for pin in need.specifier if pin.operator == "=="), "")

    @property
    def torch(self) -> str:
        """The torch version that it was built for, if it says."""
        return self.record.toolchain.torch if self.record else self.pinned_torch


def is_library(name: str) -> bool:
    return re.search(r"\.so(\.\d+)*$", name) is not None


def is_text(name: str) -> bool:
    return name.endswith((".py", ".json")) or name.rpartition("/")[0].endswith((".dist-info", ".egg-info"))


def below(folder: str, texts: Files) -> Files:
    return {name.partition("/")[2]: read for name, read in texts.items() if name.startswith(f"{folder}/")}
