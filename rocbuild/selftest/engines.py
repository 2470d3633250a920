"""Which installed engine to test, and what it must register."""

from dataclasses import dataclass

from packaging.utils import canonicalize_name

from rocbuild.base.errors import InputError
from rocbuild.base.text import did_you_mean
from rocbuild.binary.distribution import Distribution, metadata_folders
from rocbuild.catalog.profiles import bundled_names, for_release, load_profile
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
    folders = metadata_folders(python.site_dirs)
    installed = {name: Distribution.in_folder(folder) for name, folder in folders.items()}
    engines: dict[str, list[str]] = {}
    required: dict[str, set[str]] = {}
    for profile in map(load_profile, bundled_names()):
        for member in sorted(installed.keys() & map(canonicalize_name, profile.distributions)):
            engines.setdefault(profile.name, []).append(member)
            groups = for_release(profile, installed[member].version).ops.required.values()
            required[member] = {op for group in groups for op in group}
    for member, record in ((name, found) for name, each in installed.items() if (found := each.record)):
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


def _choose(
    name: str | None,
    engines: dict[str, list[str]],
    installed: dict[str, Distribution],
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


def _packages(name: str, distribution: Distribution) -> set[str]:
    holding_libraries = {file.partition("/")[0] for file in distribution.listed if file.endswith(".so")}
    # An editable install lists none of its files.
    declared = (distribution.text("top_level.txt") or name.replace("-", "_")).split()
    return set(filter(str.isidentifier, holding_libraries or declared))
