"""From what the user typed to packages: a wheel, a library, a folder, or an engine's name."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from packaging.utils import canonicalize_name

from rocbuild.base.text import did_you_mean
from rocbuild.binary import read_linkage
from rocbuild.catalog.profile import Profile
from rocbuild.catalog.profiles import bundled_names, load_profile, profile_for_distribution
from rocbuild.errors import InputError
from rocbuild.host.python import PythonFacts, probe_python
from rocbuild.verify.installs import open_distribution, open_folder
from rocbuild.verify.package import Package
from rocbuild.verify.wheels import open_wheel
from rocbuild.wheels.distribution import Distribution, metadata_folders

_DISTRIBUTION_NAME = re.compile(r"[A-Za-z0-9][\w.-]*(?<!\.whl)(?<!\.so)")


@dataclass(frozen=True)
class Targets:
    packages: tuple[Package, ...]
    python: PythonFacts | None
    """The environment in which they must load: the one that was named, or the one that holds them."""
    profile: Profile | None
    """Where the engine was named by a profile's file, that profile."""


@contextmanager
def open_targets(targets: Sequence[str | os.PathLike[str]], python: Path | None) -> Iterator[Targets]:
    if not targets or "" in targets:  # An unset shell variable must not stand for the current folder.
        raise InputError("There is nothing to verify.", fix="Name a wheel, library, folder or distribution.")
    profiles = [load_profile(Path(each)) for each in targets if Path(each).suffix == ".toml"]
    given = [each for each in dict.fromkeys(targets) if Path(each).suffix != ".toml"]
    names = [name for name in given if isinstance(name, str) and _is_name(name, python)]
    facts = probe_python(python) if python or names or profiles else None
    with ExitStack() as stack:
        site = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rocbuild-verify-")))
        paths = [Path(target) for target in given if target not in names]
        packages = [package for path in paths for package in _open_path(path, site, stack, facts)]
        if facts:
            folders = [folder for name in names for folder in _installed(name, facts)]
            folders += [folder for each in profiles for folder in _installed(each.name, facts, each)]
            packages += [open_distribution(folder, facts.version) for folder in dict.fromkeys(folders)]
        _refuse_repeats(packages)
        _refuse_several_engines(packages)
        yield Targets(tuple(packages), facts, next(iter(profiles), None))


def _is_name(target: str, python: Path | None) -> bool:
    """With --python, `vllm` means the distribution even in a checkout that has a folder of that name."""
    if not _DISTRIBUTION_NAME.fullmatch(target):
        return False
    if not os.path.lexists(target):
        return True
    return python is not None and bool(_engine_folders(target, probe_python(python)))


def _open_path(path: Path, site: Path, stack: ExitStack, facts: PythonFacts | None) -> list[Package]:
    if path.is_dir():
        if wheels := sorted(path.glob("*.whl")):
            return [open_wheel(wheel, site, stack) for wheel in wheels]
        return open_folder(path, facts.version if facts else "")
    if not path.is_file():
        raise InputError(f"There is no wheel, library or folder at {path}.")
    if path.suffix.lower() in (".whl", ".zip"):
        return [open_wheel(path, site, stack)]
    if path.name.endswith((".tar.gz", ".tgz")):
        raise InputError(
            f"{path} is a source archive, not a wheel or a library.",
            fix="Build it first: rocbuild PROFILE --source ARCHIVE",
        )
    read_linkage(path)  # A file that was named outright is refused if it is no library.
    return [Package(str(path), {str(path): path})]


def _installed(name: str, facts: PythonFacts, profile: Profile | None = None) -> list[Path]:
    if folders := _engine_folders(name, facts, profile):
        return folders
    hint = did_you_mean(name, facts.distributions)
    raise InputError(
        f"{name} is neither a path nor installed for {facts.executable}. {hint}".rstrip(),
        fix="Name the environment's interpreter with --python.",
    )


def _engine_folders(name: str, facts: PythonFacts, profile: Profile | None = None) -> list[Path]:
    """The metadata folders of the installed engine that has this distribution's or profile's name."""
    installed, wanted = metadata_folders(facts.site_dirs), canonicalize_name(name)
    if wanted in installed:
        profile = profile or profile_for_distribution(name)
    elif wanted in bundled_names():
        profile = profile or load_profile(wanted)
    family = (wanted, *map(canonicalize_name, profile.distributions if profile else ()))
    if folders := [installed[each] for each in family if each in installed]:
        return folders
    # A profile of the user's own is known only by the build records that name it.
    records = {folder: Distribution.in_folder(folder).record for folder in installed.values()}
    return [
        folder for folder, record in records.items() if record and canonicalize_name(record.profile) == wanted
    ]


def _refuse_repeats(packages: Sequence[Package]) -> None:
    """Two builds of one distribution would hide each other's gaps."""
    seen: dict[str, Package] = {}
    for package in packages:
        first = seen.setdefault(canonicalize_name(package.name), package)
        if package.name and first is not package:
            raise InputError(
                f"{first.origin} and {package.origin} are both {package.name}.",
                fix="Verify one build at a time, or compare two with --against.",
            )


def _refuse_several_engines(packages: Sequence[Package]) -> None:
    """Engines share namespaces such as `_C`, so one's ops would stand in for the other's."""
    bundled = {
        canonicalize_name(name): profile.name
        for profile in map(load_profile, bundled_names() if len(packages) > 1 else ())
        for name in profile.distributions
    }
    # A fork's wheels may be known by its parent's distribution names, by its own profile, or by both.
    known_as = {
        package.origin: {
            bundled.get(canonicalize_name(package.name)),
            package.record and package.record.profile,
        }
        - {None}
        for package in packages
    }
    for one, other in combinations(filter(known_as.get, known_as), 2):
        if known_as[one].isdisjoint(known_as[other]):
            raise InputError(
                f"{one} and {other} belong to different engines.",
                fix="Verify one engine at a time: name only its wheels, or its distribution.",
            )
