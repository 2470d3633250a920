"""A target as the checks see it, wherever its files are."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packaging.tags import Tag, parse_tag

from rocbuild.catalog.record import BuildRecord
from rocbuild.findings import Finding
from rocbuild.wheels.distribution import Distribution, Files

MAX_FILES = 200_000
_TAG = re.compile(r"\w+(\.\w+){0,15}(-\w+(\.\w+){0,15}){2}")
_METADATA_FILES = (
    "METADATA",
    "PKG-INFO",
    "WHEEL",
    "RECORD",
    "INSTALLER",
    "entry_points.txt",
    "top_level.txt",
)


@dataclass(frozen=True)
class Package:
    origin: str
    """The target, as messages name it."""
    libraries: Mapping[str, Path]
    files: Files = field(default_factory=dict)
    name: str = ""
    version: str = ""
    metadata: Distribution = field(default_factory=lambda: Distribution("", {}))
    tags: frozenset[Tag] = frozenset()
    """Its wheel's."""
    torch: str = ""
    """The torch version that it was built for, if it says."""
    record: BuildRecord | None = None
    findings: tuple[Finding, ...] = ()
    """What was noticed while its files were gathered."""

    @property
    def platforms(self) -> set[str]:
        return {tag.platform for tag in self.tags}


def is_library(name: str) -> bool:
    return re.search(r"\.so(\.\d+)*$", name) is not None


def is_text(name: str) -> bool:
    return name.endswith((".py", ".json")) or name.rpartition("/")[2] in _METADATA_FILES


def pinned_torch(metadata: Distribution) -> str:
    torch = (need for need in metadata.requirements if need.name == "torch" and not need.marker)
    return next((pin.version for need in torch for pin in need.specifier if pin.operator == "=="), "")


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
    return Package(
        origin=origin,
        libraries=libraries,
        files=files,
        name=own.name,
        version=own.version,
        metadata=own,
        tags=frozenset(tag for text in own.tags if _TAG.fullmatch(text) for tag in parse_tag(text)),
        torch=own.record.toolchain.torch if own.record else pinned_torch(own),
        record=own.record,
        findings=findings,
    )
