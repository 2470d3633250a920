"""Which installed engine to test, and what it must register."""

from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from rocbuild.base.text import did_you_mean
from rocbuild.catalog.profile import OpsSettings, Profile
from rocbuild.catalog.profiles import bundled_names, for_release, foremost, load_profile
from rocbuild.catalog.record import BuildRecord
from rocbuild.errors import InputError
from rocbuild.findings import Finding
from rocbuild.host.python import PythonFacts
from rocbuild.verify.records import wrongly_absent
from rocbuild.wheels.distribution import Distribution, metadata_folders


@dataclass(frozen=True)
class Engine:
    versions: dict[str, str]
    """Each of its distributions, with the installed version."""
    packages: tuple[str, ...]
    """The top-level packages in which to look for its extensions."""
    libraries: tuple[Path, ...]
    record: BuildRecord | None
    ops: OpsSettings
    """What its profile says, where that is known."""
    recorded_ops: frozenset[str]

    @property
    def required(self) -> frozenset[str]:
        """Those that every model needs. With no profile to tell them apart, all that were built."""
        required = frozenset(op for group in self.ops.required.values() for op in group) or self.recorded_ops
        return frozenset(op for op in required if not self.lacks(op))

    @property
    def promised(self) -> frozenset[str]:
        """The ops that must be registered. A build of some extensions promises only theirs."""
        return self.recorded_ops | (
            frozenset() if self.record and self.record.lacks_extensions else self.required
        )

    @property
    def suite(self) -> str:
        return "ggml" if any(path.name == "libggml.so" for path in self.libraries) else "torch_ops"

    def lacks(self, op: str) -> bool:
        """Whether the build has left it out, though it is registered."""
        if self.record is None or op not in self.record.absent_ops:
            return False
        return op not in wrongly_absent(self.record, self.ops)

    def calls(self, op: str, arch: str) -> bool:
        return self.ops.is_called(op, arch)


def find_engine(python: PythonFacts, name: str | None, profile: Profile | None = None) -> Engine | None:
    """`name` is a profile's or a distribution's. Without one, the only engine that is installed, if any."""
    folders = metadata_folders(python.site_dirs)
    installed = {name: Distribution.in_folder(folder) for name, folder in folders.items()}
    profiles = {
        canonicalize_name(member): each
        for each in map(load_profile, bundled_names())
        for member in each.distributions
    }
    engines: dict[str, list[str]] = {}
    for member, distribution in sorted(installed.items()):
        if known := profiles.get(canonicalize_name(member)):
            engines.setdefault(known.name, []).append(member)
        elif distribution.record:
            engines.setdefault(distribution.record.profile, []).append(member)

    members = {member: installed[member] for member in _choose(name, engines, installed, python)}
    if not members:
        return None
    first = next(iter(members))
    profile = profile or profiles.get(canonicalize_name(first))
    records = [each.record for each in members.values() if each.record]
    return Engine(
        versions={member: each.version for member, each in members.items()},
        packages=tuple(
            sorted({package for member, each in members.items() for package in _packages(member, each)})
        ),
        libraries=tuple(
            folders[member].parent / file for member, each in members.items() for file in each.libraries
        ),
        record=next(iter(records), None),
        ops=for_release(profile, members[first].version).ops if profile else OpsSettings(),
        recorded_ops=frozenset(op for record in records for op in (*record.ops, *record.fallback_ops)),
    )


def no_engine(python: PythonFacts) -> Finding:
    message = f"No known engine is installed for {python.executable}."
    return Finding("no-engine", "error", message, "Install one, or give its distribution's name.")


def _choose(
    name: str | None,
    engines: dict[str, list[str]],
    installed: dict[str, Distribution],
    python: PythonFacts,
) -> list[str]:
    if name is None:
        meant = foremost([load_profile(n) if n in bundled_names() else Profile(name=n) for n in engines])
        engines = {engine: members for engine, members in engines.items() if engine in meant}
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
    # A library outside any folder is a module itself.
    holding_libraries = {file.partition("/" if "/" in file else ".")[0] for file in distribution.libraries}
    # An editable install lists none of its files.
    declared = (distribution.text("top_level.txt") or name.replace("-", "_")).split()
    return set(filter(str.isidentifier, holding_libraries or declared))
