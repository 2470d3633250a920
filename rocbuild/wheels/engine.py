"""Which engine an environment or a set of wheels holds: its release, its archs and its profile."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

from packaging.utils import canonicalize_name

from rocbuild.base.arch import Arch, processors
from rocbuild.base.resources import profile_names
from rocbuild.base.text import did_you_mean
from rocbuild.catalog.profile import Profile
from rocbuild.catalog.profiles import bundled_profiles, for_release, load_profile, profile_for_distribution
from rocbuild.catalog.record import BuildRecord
from rocbuild.errors import InputError
from rocbuild.findings import Finding
from rocbuild.wheels.distribution import Distribution, installed_in
from rocbuild.wheels.embedded_profile import unpack
from rocbuild.wheels.manifest import Manifest, read_manifest

_NAME_IT = "Name the engine's environment with --python."


class NoEngineError(InputError):
    """The environment holds no engine, or not the one that was named."""


class Environment(Protocol):
    @property
    def executable(self) -> Path: ...
    @property
    def prefix(self) -> Path | None: ...
    @property
    def site_dirs(self) -> Sequence[Path]: ...


@dataclass(frozen=True)
class InstalledEngine:
    distributions: tuple[Distribution, ...]
    """The main one first."""
    unmerged: Profile | None
    """Its profile before the `[[releases]]` entries apply. None for a package that no profile describes."""
    version: str
    """The release, without a local part."""
    archs: tuple[str, ...]
    """Those that it was built or installed for. Empty if it does not say."""
    reference: str = ""
    """What `load_profile` finds its profile by. Empty if only the wheels have it, or there is none."""
    emulated: bool = False
    """Whether it was installed with `--emulate`."""
    findings: tuple[Finding, ...] = ()
    """What its profile lacks here. They matter to a command that starts the server."""

    @cached_property
    def profile(self) -> Profile:
        """With the settings for this release and these archs. An empty one if there is none."""
        if self.unmerged is None:
            return Profile(name=self.record.profile if self.record else "".join(self.names[:1]))
        return for_release(self.unmerged, self.version, self.archs) if self.version else self.unmerged

    @cached_property
    def record(self) -> BuildRecord | None:
        """With only these archs, and the ops of all its wheels. None for what rocbuild did not build."""
        records = [each.record for each in self.distributions if each.record]
        ops = tuple(sorted({op for record in records for op in record.ops}))
        return records[0].model_copy(update={"archs": self.archs, "ops": ops}) if records else None

    @property
    def names(self) -> list[str]:
        return [each.key for each in self.distributions]

    def for_archs(self, archs: Sequence[str]) -> Self:
        """For some cards. A build's own spelling of an arch, such as `gfx90a:xnack-`, is kept."""
        kept = [own for own in self.archs if Arch(own).processor in processors(archs)]
        others = [arch for arch in archs if Arch(arch).processor not in processors(kept)]
        return replace(self, archs=(*kept, *others))


def engine_of(distributions: Iterable[Distribution], profile: Profile | None = None) -> InstalledEngine:
    """Of one engine's wheels. Without a profile: the one that they carry, or else a bundled one."""
    members = list(distributions)
    record = next(filter(None, (each.record for each in members)), None)
    findings, reference = [], ""
    if not profile and (embedded := next(filter(None, (each.profile for each in members)), None)):
        profile, withheld = unpack(embedded, f"The profile in {members[0].origin}", stock_profile(members))
        if withheld:
            message = f"Wheels cannot carry what is private or opens a server: {', '.join(sorted(withheld))}."
            fix = "Pass such settings yourself, or name the profile's file with --engine."
            findings.append(Finding("setting-needed", "warning", message, fix))
    elif profile := profile or _bundled_profile(members):
        reference = _reference(profile)
    # A profile lists its main distribution first; a kernels wheel may carry a version of its own.
    order = _names_in(profile)
    members.sort(key=lambda each: order.index(each.key) if each.key in order else len(order))
    stated = next((each.version.partition("+")[0] for each in members if each.version), "")
    version, archs = (record.version, record.archs) if record else (stated, ())
    return InstalledEngine(tuple(members), profile, version, archs, reference, findings=tuple(findings))


def find_engine(python: Environment, name: str | None = None) -> InstalledEngine:
    """`name` is a distribution's, a profile's, or a profile's file. Without one, the foremost engine."""
    installed = list(installed_in(python.site_dirs).values())
    manifest = read_manifest(python.prefix) if python.prefix else None
    engines = []
    for group in grouped_by_engine(installed):
        try:
            engines.append(engine_of(group))
        except InputError:  # What a named engine's own wheels hold is read again below.
            if name is None:
                raise
    own = _as_installed(manifest, engines, installed) if manifest else None
    if name is None:
        engine = own or _foremost(engines, python)
    elif not (engine := _named(name, [own, *engines] if own else engines, installed)):
        known = [*(each.profile.name for each in engines), *(each.key for each in installed)]
        message = f"{name} is not installed for {python.executable}. {did_you_mean(name, known)}"
        raise NoEngineError(message.rstrip(), fix=_NAME_IT)
    if engine is None:
        raise NoEngineError(f"{python.executable} has no engine installed.", fix=_NAME_IT)
    if manifest is None:
        return engine
    # Wheels for other cards may have been installed by hand since.
    if not engine.archs or {*processors(manifest.archs)} <= {*processors(engine.archs)}:
        engine = engine.for_archs(manifest.archs)
    return replace(engine, emulated=manifest.emulated)


def engines_among(distributions: Iterable[Distribution]) -> list[InstalledEngine]:
    return [engine_of(group) for group in grouped_by_engine(distributions)]


def grouped_by_engine(distributions: Iterable[Distribution]) -> list[list[Distribution]]:
    """Distributions that neither a bundled profile nor a build record names are left out."""
    groups: list[list[Distribution]] = []
    for each in sorted(distributions, key=lambda each: each.key):
        if labels := _labels(each):
            joined = [member for group in groups if labels & _labels(*group) for member in group]
            groups = [*(group for group in groups if not labels & _labels(*group)), [*joined, each]]
    return groups


def _as_installed(
    manifest: Manifest, engines: Sequence[InstalledEngine], installed: Sequence[Distribution]
) -> InstalledEngine | None:
    """The engine that `install` was given, with the profile that it was given."""
    alike = [each for each in engines if each.version == manifest.version]
    engine = min(alike, key=lambda each: (each.profile.yields, not each.profile.serve.command), default=None)
    if manifest.profile in profile_names() or Path(manifest.profile).is_file():
        profile = load_profile(manifest.profile)
        members = _described_by(profile, installed) or (engine and engine.distributions)
        return engine_of(members, profile) if members else None
    if engine and manifest.profile:
        message = f"{manifest.profile}, the profile that the engine was installed with, is gone."
        fix = "Put it back, or name its new place with --engine."
        is_embedded = any(each.profile for each in engine.distributions)
        lost = Finding("setting-needed", "warning" if is_embedded else "error", message, fix)
        return replace(engine, findings=(lost, *engine.findings))
    return engine


def _foremost(engines: Sequence[InstalledEngine], python: Environment) -> InstalledEngine | None:
    least = min((each.profile.yields for each in engines), default=0)
    engines = [each for each in engines if each.profile.yields == least]
    if len(engines) > 1:
        names = ", ".join(sorted(each.profile.name for each in engines))
        raise InputError(
            f"{python.executable} has more than one engine: {names}.",
            fix="Name one: with --engine, or as the argument of selftest.",
        )
    return next(iter(engines), None)


def _named(
    name: str, engines: Sequence[InstalledEngine], installed: Sequence[Distribution]
) -> InstalledEngine | None:
    if not (name.lower().endswith(".toml") or "/" in name):
        wanted = canonicalize_name(name)
        for engine in (*engines, *(engine_of([each]) for each in installed if each.key == wanted)):
            if wanted in (*engine.names, *_labels(*engine.distributions), _label(engine.profile)):
                return engine
        if not os.path.isfile(name):  # noqa: PTH113 (Path.is_file raises for an overlong name)
            return None
    members = _described_by(profile := load_profile(name), installed)
    return engine_of(members, profile) if members else None


def _described_by(profile: Profile, installed: Sequence[Distribution]) -> tuple[Distribution, ...]:
    names = _names_in(profile)
    return tuple(each for each in installed if each.key in names or _label(profile) in _labels(each))


def _labels(*distributions: Distribution) -> set[str]:
    """The engines that they belong to. A fork's may be known by its parent's names, its own, or both."""
    labels = {_label(found) for each in distributions if (found := profile_for_distribution(each.key))}
    for each in distributions:
        with suppress(InputError):  # A damaged record matters only once its engine is chosen.
            if each.record:
                labels.add(canonicalize_name(each.record.profile))
    return labels


def _label(profile: Profile) -> str:
    return canonicalize_name(profile.name)


def _names_in(profile: Profile | None) -> list[str]:
    return [canonicalize_name(name) for name in profile.distributions] if profile else []


def stock_profile(members: Sequence[Distribution]) -> Profile | None:
    """The bundled profile that names one of them."""
    return next(filter(None, (profile_for_distribution(each.key) for each in members)), None)


def _bundled_profile(members: Sequence[Distribution]) -> Profile | None:
    by_record = (each for each in bundled_profiles() if _label(each) in _labels(*members))
    return stock_profile(members) or next(by_record, None)


def _reference(profile: Profile) -> str:
    own = [layer.path for layer in profile.layers if not layer.bundled and layer.path.is_file()]
    if own:
        return str(own[-1].resolve())
    return profile.name if profile.name in profile_names() else ""
