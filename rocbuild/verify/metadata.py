"""Would an installer take these distributions together, and could the Pythons that it chooses import them?"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, permutations, product

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rocbuild.base.versions import series
from rocbuild.binary import Library
from rocbuild.findings import Finding, Severity
from rocbuild.verify.artifact import Artifact
from rocbuild.verify.wording import some

_VERSIONED = re.compile(r"(.+)\.((?:cpython|pypy|graalpy)[^/.]*)\.so")
_HERE = re.compile(r"cpython-(\d+[a-z]*)(?:-x86_64-linux-gnu)?")
_PLATFORM = re.compile(r"(many)?linux\w*_x86_64|any")
_PYTHONS = [f"3.{minor}.{micro}" for minor in range(6, 20) for micro in (0, 99)]
_ONE_BUILD = "Use the wheels of one build together."


def check_requirements(artifacts: Sequence[Artifact]) -> Iterator[Finding]:
    named = [each for each in artifacts if each.name]
    for artifact, other in permutations(named, 2):
        wanted = _wanted(artifact, other.name)
        if not _admits(wanted, other.version):
            message = (
                f"{artifact.origin} requires {other.name}{wanted}, but {other.origin} is {other.version}."
            )
            yield Finding("version-conflict", "error", message, _ONE_BUILD)
    yield from islice(_torch_conflicts(named), 1)
    wheels = [each for each in named if each.tags]
    if not any(all(not _refusal(each, python) for each in wheels) for python in _PYTHONS):
        claims = (f"{each.origin} ({_tags(each)}, Python {each.requires_python or 'any'})" for each in wheels)
        message = f"No CPython can install {' together with '.join(claims)}."
        yield Finding("python-abi", "error", message, "Correct the tag, or use the wheels of one build.")


def _torch_conflicts(artifacts: Sequence[Artifact]) -> Iterator[Finding]:
    for artifact, other in product(artifacts, repeat=2):
        wanted, torch = _wanted(artifact, "torch"), other.pinned_torch or other.torch
        # As with the installed torch, a pin alone may have outlived a build by hand.
        severity: Severity = "error" if artifact.tags else "warning"
        if torch and not _admits(_without_labels(wanted, torch), torch):
            message = f"{artifact.origin} requires torch{wanted}, but {other.origin} is for torch {torch}."
            yield Finding("version-conflict", severity, message, _ONE_BUILD)
        elif artifact.torch and other.torch and series(artifact.torch) < series(other.torch):
            message = (
                f"{artifact.origin} is for torch {artifact.torch}, but {other.origin} for {other.torch}."
            )
            yield Finding("version-conflict", severity, message, _ONE_BUILD)


def check_tags(artifact: Artifact, libraries: Sequence[Library], python: str) -> Iterator[Finding]:
    """`python` is the target's version, if there is a target."""
    if libraries and artifact.platforms and not any(map(_PLATFORM.fullmatch, artifact.platforms)):
        message = (
            f"{artifact.origin} is tagged {some(artifact.platforms)}, but holds code for Linux on x86-64."
        )
        yield Finding("python-abi", "error", message, "Correct the wheel's platform tag.")
    modules = defaultdict(list)
    for library in libraries:
        versioned = _VERSIONED.fullmatch(library.name)
        module = versioned[1] if versioned else library.name.removesuffix(".so").removesuffix(".abi3")
        modules[module].append((library, versioned and versioned[2]))
    for files in modules.values():
        if all(suffix for _, suffix in files):
            served = {f"cp{found[1]}" for _, suffix in files if (found := _HERE.fullmatch(suffix or ""))}
            yield from _check_served(artifact, files[0][0], served, several=len(files) > 1)
    if python and (wanted := _refusal(artifact, python)):
        message = f"{artifact.origin} is for {wanted}, but the target has Python {python}."
        yield Finding("python-abi", "error", message, "Use a build for that Python.")


def _check_served(
    artifact: Artifact, library: Library, served: set[str], *, several: bool
) -> Iterator[Finding]:
    """A module that only certain Pythons can import, against those that would install the wheel."""
    # A wheel with a file for each of several Pythons has no better tag than a general one.
    general = ("abi3", "none") if several else ()
    if others := [f"{t.interpreter}-{t.abi}" for t in artifact.tags if t.abi not in (*served, *general)]:
        message = (
            f"{library.name} can be imported by {some(served) or 'no CPython on Linux'} alone, "
            f"but {artifact.origin} is tagged {some(others)}."
        )
        severity: Severity = "error" if library.ops or library.bundles else "warning"
        yield Finding(
            "python-abi", severity, message, "Build it again, or correct the tag.", file=library.name
        )


def _refusal(artifact: Artifact, python: str) -> str:
    """What the package asks for instead, if that Python's installer would not take it."""
    if not _admits(artifact.requires_python, python):
        return f"Python {artifact.requires_python}"
    version = tuple(map(int, series(python).split(".")))
    abis = [f"cp{version[0]}{version[1]}{flag}" for flag in ("", "t", "m")]
    taken = {*cpython_tags(version, abis, ["any"]), *compatible_tags(version, abis[0], ["any"])}
    suits = not artifact.tags or any(
        Tag(each.interpreter, each.abi, "any") in taken for each in artifact.tags
    )
    return "" if suits else _tags(artifact)


def _tags(artifact: Artifact) -> str:
    return some(f"{each.interpreter}-{each.abi}" for each in artifact.tags)


def _wanted(artifact: Artifact, name: str) -> SpecifierSet:
    """All that the package asks of the named one, on this machine and with no extra."""
    wanted = SpecifierSet()
    for need in artifact.requirements:
        with suppress(UndefinedComparison, UndefinedEnvironmentName):
            applies = not need.marker or need.marker.evaluate({"extra": ""})
            if applies and canonicalize_name(need.name) == canonicalize_name(name):
                wanted &= need.specifier
    return wanted


def _without_labels(wanted: SpecifierSet, version: str) -> SpecifierSet:
    """A version with no local label leaves open which build is meant, so `+rocm6.3` can serve for it."""
    return wanted if "+" in version else SpecifierSet(re.sub(r"\+[^,]*", "", str(wanted)))


def _admits(wanted: SpecifierSet, version: str) -> bool:
    try:
        return wanted.contains(Version(version), prereleases=True)
    except InvalidVersion:  # A pattern such as 2.9.*, or damage that has a finding of its own.
        return True
