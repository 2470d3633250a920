"""Would an installer take these distributions together, and could the Pythons that it chooses import them?"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import permutations

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import canonicalize_name

from rocbuild.base.findings import Finding, Severity
from rocbuild.base.versions import series
from rocbuild.binary import Library
from rocbuild.verify.package import Package
from rocbuild.verify.wording import some

_VERSIONED = re.compile(r"(.+)\.((?:cpython|pypy|graalpy)[^/.]*)\.so")
_HERE = re.compile(r"cpython-(\d+[a-z]*)(?:-x86_64-linux-gnu)?")
_PLATFORM = re.compile(r"(many)?linux\w*_x86_64|any")
_ONE_BUILD = "Use the wheels of one build together."


def check_requirements(packages: Sequence[Package]) -> Iterator[Finding]:
    for package, other in permutations([each for each in packages if each.name], 2):
        needs = _needs(package)
        own = needs.get(canonicalize_name(other.name))
        if own and not own.specifier.contains(other.version, prereleases=True):
            message = (
                f"{package.origin} requires {own.name}{own.specifier}, but {other.origin} is {other.version}."
            )
            yield Finding("version-conflict", "error", message, _ONE_BUILD)
        # As with the installed torch, a pin alone may have outlived a build by hand.
        if package.torch and other.torch and series(package.torch) < series(other.torch):
            message = f"{package.origin} is for torch {package.torch}, but {other.origin} for {other.torch}."
            yield Finding("version-conflict", "error" if package.tags else "warning", message, _ONE_BUILD)


def check_tags(package: Package, libraries: Sequence[Library], python: str) -> Iterator[Finding]:
    """`python` is the target's version, if there is a target."""
    if libraries and package.platforms and not any(map(_PLATFORM.fullmatch, package.platforms)):
        message = f"{package.origin} is tagged {some(package.platforms)}, but holds code for Linux on x86-64."
        yield Finding("python-abi", "error", message, "Correct the wheel's platform tag.")
    modules = defaultdict(list)
    for library in libraries:
        versioned = _VERSIONED.fullmatch(library.name)
        modules[versioned[1] if versioned else library.name.removesuffix(".so").removesuffix(".abi3")].append(
            (library, versioned and versioned[2])
        )
    for files in modules.values():
        if all(suffix for _, suffix in files):
            served = {f"cp{found[1]}" for _, suffix in files if (found := _HERE.fullmatch(suffix or ""))}
            yield from _check_served(package, files[0][0], served, several=len(files) > 1)
    if python:
        yield from _check_python(package, python)


def _check_served(
    package: Package, library: Library, served: set[str], *, several: bool
) -> Iterator[Finding]:
    """A module that only certain Pythons can import, against those that would install the wheel."""
    # A wheel with a file for each of several Pythons has no better tag than a general one.
    general = ("abi3", "none") if several else ()
    if others := [f"{t.interpreter}-{t.abi}" for t in package.tags if t.abi not in (*served, *general)]:
        message = (
            f"{library.name} can be imported by {some(served) or 'no CPython on Linux'} alone, "
            f"but {package.origin} is tagged {some(others)}."
        )
        severity: Severity = "error" if library.ops or library.bundles else "warning"
        yield Finding(
            "python-abi", severity, message, "Build it again, or correct the tag.", file=library.name
        )


def _check_python(package: Package, python: str) -> Iterator[Finding]:
    version = tuple(map(int, series(python).split(".")))
    abi = f"cp{version[0]}{version[1]}"
    taken = {*cpython_tags(version, [abi, f"{abi}t"], ["any"]), *compatible_tags(version, abi, ["any"])}
    wanted = ""
    if package.tags and taken.isdisjoint(Tag(each.interpreter, each.abi, "any") for each in package.tags):
        wanted = some(f"{each.interpreter}-{each.abi}" for each in package.tags)
    with suppress(InvalidSpecifier):
        supported = SpecifierSet(package.metadata.core.get("requires_python", ""))
        wanted = wanted if supported.contains(python, prereleases=True) else f"Python {supported}"
    if wanted:
        message = f"{package.origin} is for {wanted}, but the target has Python {python}."
        yield Finding("python-abi", "error", message, "Use a build for that Python.")


def _needs(package: Package) -> dict[str, Requirement]:
    needs: dict[str, Requirement] = {}
    for need in package.metadata.requirements:
        with suppress(UndefinedComparison, UndefinedEnvironmentName):
            if not need.marker or need.marker.evaluate({"extra": ""}):
                needs[canonicalize_name(need.name)] = need
    return needs
