"""A target as the checks see it, wherever its files are."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from email.parser import HeaderParser
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement

from rocbuild.base.errors import InputError
from rocbuild.base.findings import Finding
from rocbuild.base.text import decode
from rocbuild.catalog.record import RECORD_NAME, BuildRecord, parse_record

MAX_FILES = 200_000
MAX_TEXT_BYTES = 16 << 20

Files = Mapping[str, Callable[[], bytes]]
"""Python and metadata files by their relative names, each read on demand."""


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
    own = {PurePosixPath(name).name: read for name, read in files.items() if name.startswith(f"{metadata}/")}

    def headers(*names: str) -> dict[str, list[str]]:
        text = next((decode(own[name]()) for name in names if name in own), "")
        message = HeaderParser().parsestr(text)
        return {key.lower(): [str(value).strip() for value in message.get_all(key, [])] for key in {*message}}

    core = headers("METADATA", "PKG-INFO")
    record = (
        parse_record(decode(own[RECORD_NAME]()), f"{origin}: {RECORD_NAME}") if RECORD_NAME in own else None
    )
    return Package(
        origin=origin,
        libraries=libraries,
        files=files,
        name=core.get("name", [""])[0],
        version=core.get("version", [""])[0],
        platforms=tuple(
            name for tag in headers("WHEEL").get("tag", []) for name in tag.split("-")[-1].split(".")
        ),
        torch=record.toolchain.torch if record else _pinned_torch(core.get("requires-dist", [])),
        record=record,
        findings=findings,
    )


def check_text_size(name: str, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{name} is larger than the limit of {MAX_TEXT_BYTES >> 20} MB for a text file.")


def _pinned_torch(requirements: list[str]) -> str:
    for text in requirements:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if requirement.name == "torch" and not requirement.marker:
            return next((pin.version for pin in requirement.specifier if pin.operator == "=="), "")
    return ""
