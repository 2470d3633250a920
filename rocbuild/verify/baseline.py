"""The glibc and libstdc++ that libraries need, against what a wheel's manylinux tag promises."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from rocbuild.base.resources import data_file
from rocbuild.base.schema import read_toml
from rocbuild.binary import Linkage
from rocbuild.findings import Finding, Severity
from rocbuild.verify.artifact import Artifact

_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI)_(\d{1,4}(?:\.\d{1,4})+)")
_OLD_TAGS = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}


def newest(versions: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """The highest number in each family of symbol versions."""
    found = sorted((match[1], _numbers(match[2])) for match in map(_VERSION.fullmatch, versions) if match)
    return dict(found)


def spell(family: str, numbers: tuple[int, ...]) -> str:
    return f"{family}_{'.'.join(map(str, numbers))}"


def lowest_manylinux(libraries: Sequence[Linkage], at_least: int = 28) -> str:
    """The platform tag that the libraries can honestly carry."""
    minor = next((minor for minor in range(at_least, 100) if not _beyond(libraries, minor)), None)
    return f"manylinux_2_{minor}_x86_64" if minor else "linux_x86_64"


def check_tag(artifact: Artifact, libraries: Sequence[Linkage], severity: Severity) -> Iterator[Finding]:
    claims = sorted((minor, tag) for tag in artifact.platforms if (minor := glibc_minor(tag)))
    if claims and (needs := _beyond(libraries, claims[0][0])):
        message = f"{artifact.origin} needs {' and '.join(needs)}, more than its tag {claims[0][1]} promises."
        fix = (
            f"Tag it {lowest_manylinux(libraries, claims[0][0])}, or build it against older system libraries."
        )
        yield Finding("glibcxx", severity, message, fix)


def too_new(versions: Iterable[str], minor: int) -> list[str]:
    """Of each family of symbol versions the newest, if manylinux with glibc 2.`minor` lacks it."""
    allowed, needed = _allowed(minor), newest(versions)
    return [spell(family, numbers) for family, numbers in needed.items() if numbers > allowed.get(family, ())]


def _beyond(libraries: Sequence[Linkage], minor: int) -> list[str]:
    return too_new((version for library in libraries for _, version in library.needed_versions), minor)


def glibc_minor(tag: str) -> int | None:
    found = re.match(r"manylinux_2_(\d{1,3})_", tag)
    return int(found[1]) if found else _OLD_TAGS.get(tag.partition("_")[0])


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(".")))


@cache
def _allowed(minor: int) -> dict[str, tuple[int, ...]]:
    table = read_toml(data_file("manylinux.toml"))
    older = (versions for tag, versions in table.items() if int(tag.rpartition("_")[2]) <= minor)
    return newest([f"GLIBC_2.{minor}", *(version for versions in older for version in versions)])
