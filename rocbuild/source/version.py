"""Which release a source tree is, found without running any of its code."""

import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from rocbuild.base.text import decode
from rocbuild.base.versions import parse_version
from rocbuild.errors import InputError
from rocbuild.source.git_command import ask

_VERSION_FILES = ("*/_version.py", "src/*/_version.py", "*/version.py", "*/__init__.py", "src/*/__init__.py")
_ASSIGNMENT = r"""(?m)^__version__\b[^'"\n]*=\s*['"]([^'"]+)['"]"""


def public_version(text: str) -> str | None:
    """The version in normal form and without its local part, which rocbuild sets; None if it is not one."""
    version = parse_version(text)
    return version.public if version else None


def detect_version(
    root: Path, location: str, fallback: str | None = None, described: Callable[[], str] = str
) -> str:
    """`described` gives what `describe` says of the source's commit. It is called only if need be."""
    if version := next(filter(None, map(public_version, _candidates(root, described))), fallback):
        return version
    raise InputError(
        f"Cannot tell the version of {location}: no PKG-INFO, pyproject.toml, git tag or _version.py has it.",
        fix="Pass it with --version.",
    )


def describe(repository: Path, commit: str = "HEAD") -> str:
    return ask(repository, "describe", "--tags", "--long", "--match=v[0-9]*", "--match=[0-9]*", commit)


def from_tag(tag: str, distance: int = 0) -> str | None:
    """Like setuptools-scm, which the engines use: 5 commits after v0.10.0 is 0.10.1.dev5."""
    version = public_version(tag)
    if version is None or distance == 0:
        return version
    if Version(version).is_devrelease:
        return f"{version.rpartition('.dev')[0]}.dev{distance}"
    return re.sub(r"\d+$", lambda last: f"{int(last[0]) + 1}.dev{distance}", version)


def _candidates(root: Path, described: Callable[[], str]) -> Iterator[str]:
    yield from re.findall(r"(?m)^Version: *(\S+)", _read(root / "PKG-INFO"))[:1]
    with suppress(tomllib.TOMLDecodeError, KeyError, TypeError):
        yield str(tomllib.loads(_read(root / "pyproject.toml"))["project"]["version"])
    if match := re.match(r"(.+)-(\d+)-g", described()):
        yield from_tag(match[1], int(match[2])) or ""
    for pattern in _VERSION_FILES:
        for path in sorted(root.glob(pattern)):
            yield from re.findall(_ASSIGNMENT, _read(path))
    yield from re.findall(r"""\bversion\s*=\s*['"]([^'"]+)['"]""", _read(root / "setup.py"))


def _read(path: Path) -> str:
    return "\n".join(decode(path.read_bytes()).splitlines()) if path.is_file() else ""
