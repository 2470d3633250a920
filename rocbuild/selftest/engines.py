"""Which installed engine to test, and what it must register."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata

from packaging.utils import canonicalize_name

from rocbuild.base.errors import InputError
from rocbuild.base.text import did_you_mean
from rocbuild.catalog.profiles import bundled_names, for_release, load_profile
from rocbuild.catalog.record import RECORD_NAME, BuildRecord, parse_record
from rocbuild.host.python import PythonFacts


@dataclass(frozen=True)
class Engine:
    versions: dict[str, str]
    """Each of its distributions, with the installed version."""
    packages: tuple[str, ...]
    """The top-level packages in which to look for its extensions."""
    required: frozenset[str]
    """The ops that its profile or its build record promises."""


def find_engine(python: PythonFacts, name: str | None) -> Engine | None:
    """`name` is a profile's or a distribution's. Without one, the only engine that is installed, if any."""
    installed = _installed(python)
    engines: dict[str, list[str]] = {}
    required: dict[str, set[str]] = {}
    for profile in map(load_profile, bundled_names()):
        for member in sorted(installed.keys() & map(canonicalize_name, profile.distributions)):
            engines.setdefault(profile.name, []).append(member)
            groups = for_release(profile, installed[member].version).ops.required.values()
            required[member] = {op for group in groups for op in group}
    for member, record in _records(installed):
        if member not in required:
            engines.setdefault(record.profile, []).append(member)
        required.setdefault(member, set()).update(record.ops, record.fallback_ops)

    members = _choose(name, engines, installed, python)
    if not members:
        return None
    return Engine(
        versions={member: installed[member].version for member in members},
        packages=tuple(sorted({package for m in members for package in _packages(m, installed[m])})),
        required=frozenset(op for member in members for op in required.get(member, ())),
    )


def _installed(python: PythonFacts) -> dict[str, metadata.Distribution]:
    path = [str(folder) for folder in python.site_dirs]
    found = ((name, metadata.distributions(name=name, path=path)) for name in python.distributions)
    return {name: first for name, matches in found if (first := next(iter(matches), None))}


def _files(distribution: metadata.Distribution) -> list[str]:
    # Distribution.files would look at each file on disk, and torch alone has ten thousand.
    return [row.rsplit(",", 2)[0] for row in (distribution.read_text("RECORD") or "").splitlines()]


def _records(installed: dict[str, metadata.Distribution]) -> Iterator[tuple[str, BuildRecord]]:
    for name, distribution in installed.items():
        for file in _files(distribution):
            inside = file.partition(".dist-info/")[2]
            if inside.endswith(RECORD_NAME) and (text := distribution.read_text(inside)):
                yield name, parse_record(text, file)


def _choose(
    name: str | None,
    engines: dict[str, list[str]],
    installed: dict[str, metadata.Distribution],
    python: PythonFacts,
) -> list[str]:
    if name is None:
        if len(engines) > 1:
            raise InputError(
                f"{python.executable} has more than one engine: {', '.join(sorted(engines))}.",
                fix=f"Name one, as in: rocbuild selftest {min(engines)}",
            )
        return next(iter(engines.values()), [])
    wanted = canonicalize_name(name)
    for engine, members in engines.items():
        if wanted == canonicalize_name(engine) or wanted in members:
            return members
    if wanted not in installed:
        hint = did_you_mean(name, [*engines, *installed])
        raise InputError(
            f"{name} is not installed for {python.executable}. {hint}".rstrip(),
            fix="Name the engine's environment with --python.",
        )
    return [wanted]


def _packages(name: str, distribution: metadata.Distribution) -> set[str]:
    holding_libraries = {file.partition("/")[0] for file in _files(distribution) if file.endswith(".so")}
    # An editable install lists none of its files.
    declared = (distribution.read_text("top_level.txt") or name.replace("-", "_")).split()
    return set(filter(str.isidentifier, holding_libraries or declared))
