"""A target as the checks see it, wherever its files are."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rocbuild.base.findings import Finding
from rocbuild.binary.distribution import Distribution, Files
from rocbuild.catalog.record import BuildRecord

MAX_FILES = 200_000


@dataclass(frozen=True)
class Package:
    origin: str
    """The target, as messages name it."""
    libraries: Mapping[str, Path]
    files: Files = field(default_factory=dict)
    name: str = ""
    version: str = ""
    platforms: tuple[str, ...] = ()
    """Its wheel's platform tags."""
    torch: str = ""
    """The torch version that it was built for, if it says."""
    record: BuildRecord | None = None
    findings: tuple[Finding, ...] = ()
    """What was noticed while its files were gathered."""


def is_library(name: str) -> bool:
    return re.search(r"\.so(\.\d+)*$", name) is not None


def is_text(name: str) -> bool:
    return name.endswith((".py", ".json", "/METADATA", "/PKG-INFO", "/WHEEL"))


def describe(
    origin: str,
    libraries: Mapping[str, Path],
    files: Files,
    metadata: str,
    findings: tuple[Finding, ...] = (),
) -> Package:
    """A package whose `.dist-info` folder, if it has one, is `metadata`."""
    inside = {name.partition("/")[2]: read for name, read in files.items() if name.startswith(f"{metadata}/")}
    own = Distribution(origin, inside)
    torch = (need for need in own.requirements if need.name == "torch" and not need.marker)
    pins = (pin.version for need in torch for pin in need.specifier if pin.operator == "==")
    return Package(
        origin=origin,
        libraries=libraries,
        files=files,
        name=own.name,
        version=own.version,
        platforms=tuple(name for tag in own.tags for name in tag.split("-")[-1].split(".")),
        torch=own.record.toolchain.torch if own.record else next(pins, ""),
        record=own.record,
        findings=findings,
    )
