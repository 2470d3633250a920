"""What a source declares about itself: its name, and the packages and Python that it needs."""

import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from rocbuild.project.setup_script import SetupScript

Reader = Callable[[str], str]
"""The text of a file in the source; empty when there is none."""


def pyproject(read: Reader, folder: str) -> dict[str, Any]:
    """A malformed file counts as absent here: the engine's build backend gives the better error."""
    with suppress(tomllib.TOMLDecodeError, RecursionError):
        return tomllib.loads(read(posixpath.join(folder, "pyproject.toml")))
    return {}


def declared(read: Reader, folder: str, key: str, setup_key: str) -> str:
    """A value of `[project]`, or else the same value from PKG-INFO, setup.py or setup.cfg."""
    project = pyproject(read, folder).get("project")
    if isinstance(project, dict) and isinstance(project.get(key), str):
        return str(project[key])

    def stated(name: str, pattern: str) -> str:
        return "".join(re.findall(pattern, read(posixpath.join(folder, name)))[:1]).strip()

    return (
        stated("PKG-INFO", rf"(?im)^{key}: *(\S.*)")
        or SetupScript(read(posixpath.join(folder, "setup.py"))).declared(setup_key)
        or stated("setup.cfg", rf"(?m)^{setup_key} *= *(\S.*)")
    )


def in_pyproject(read: Reader, folder: str) -> list[Requirement]:
    """The build requirements, then the run-time ones."""
    data, lines = pyproject(read, folder), []
    for table, key in (("build-system", "requires"), ("project", "dependencies")):
        if isinstance(data.get(table), dict) and isinstance(data[table].get(key), list):
            lines += data[table][key]
    return list(_parse(map(str, lines)))


def rocm_files(paths: Iterable[str]) -> list[str]:
    """The requirements files for building and running on ROCm, the build's first."""
    pattern = re.compile(r"requirements[-_/][\w/-]*rocm[\w-]*\.txt")
    found = [path for path in paths if pattern.fullmatch(path) and not re.search("test|dev|nightly", path)]
    return sorted(found, key=lambda path: ("build" not in path, path))


def in_file(read: Reader, path: str, seen: set[str] | None = None) -> list[Requirement]:
    """A requirements file, with those that it includes."""
    seen = set() if seen is None else seen
    if path in seen:
        return []
    seen.add(path)
    text = re.sub(r"(?m)(^|\s)#.*", "", read(path))
    found = list(_parse(line.partition(" --")[0].rstrip("\\ ") for line in text.splitlines()))
    for included in re.findall(r"(?m)^(?:-r|--requirement)[ =]*(\S+)", text):
        found += in_file(read, posixpath.normpath(posixpath.join(posixpath.dirname(path), included)), seen)
    return found


def _parse(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        if line[:1].isalnum():
            with suppress(InvalidRequirement):
                yield Requirement(line)
