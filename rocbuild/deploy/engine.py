"""An engine as its distributions describe it, in wheels or installed: no source tree and no plan."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name

from rocbuild.catalog.arches import processor
from rocbuild.catalog.profile import BuildSettings, InstallSettings, Profile
from rocbuild.catalog.profiles import bundled_names, for_release, load_profile, profile_for_distribution
from rocbuild.catalog.record import BuildRecord
from rocbuild.errors import InputError
from rocbuild.verify.wheels import check_archive
from rocbuild.wheels.distribution import Distribution


@dataclass(frozen=True)
class Engine:
    """The wheels of one build."""

    wheels: dict[Path, Distribution]
    record: BuildRecord
    profile: Profile
    """At the record's release."""
    added: tuple["Engine", ...] = ()
    """The builds of other packages that share its environment and its torch."""

    @property
    def builds(self) -> tuple["Engine", ...]:
        return (self, *self.added)

    @property
    def all_wheels(self) -> dict[Path, Distribution]:
        return {path: wheel for build in self.builds for path, wheel in build.wheels.items()}

    @property
    def install(self) -> InstallSettings:
        """The corrections of all its builds' profiles. Its own win."""
        settings = [build.profile.install for build in reversed(self.builds)]
        merged = {
            key: {name: why for each in settings for name, why in getattr(each, key).items()}
            for key in ("exclude", "override", "constrain", "optional")
        }
        return self.profile.install.model_copy(update=merged)

    @property
    def needs(self) -> BuildSettings:
        """What its builds need of the stack between them."""
        each = [build.profile.build for build in self.builds]
        packages = tuple(dict.fromkeys(name for build in each for name in build.needs_packages))
        triton = next((build.needs_triton for build in each if build.needs_triton), "")
        return BuildSettings(needs_triton=triton, needs_packages=packages)

    @property
    def reference(self) -> str:
        """What `load_profile` finds its profile by. Empty when it has none."""
        own = [layer.path for layer in self.profile.layers if not layer.bundled and layer.path.is_file()]
        if own:
            return str(own[-1].resolve())
        return self.profile.name if self.profile.name in bundled_names() else ""

    @property
    def library_folder(self) -> str:
        """The shallowest folder of its wheels that holds libraries."""
        files = (name for wheel in self.wheels.values() for name in wheel.libraries)
        return min(map(posixpath.dirname, files), key=len, default="") or "."

    @property
    def names(self) -> list[str]:
        return [canonicalize_name(each.name) for each in self.wheels.values()]

    @property
    def requirements(self) -> list[Requirement]:
        return [need for each in self.all_wheels.values() for need in each.requirements]

    @property
    def python(self) -> SpecifierSet:
        """The Python versions that can install every wheel."""
        return SpecifierSet(",".join(str(pythons_of(each)) for each in self.all_wheels.values()))

    def narrowed(self, archs: Sequence[str]) -> "Engine":
        """For some of the build's cards. The others may need a Triton or kernels that these do not."""
        kept = tuple(arch for arch in self.record.archs if processor(arch) in map(processor, archs))
        if absent := [arch for arch in archs if processor(arch) not in map(processor, kept)]:
            raise InputError(
                f"The wheels are for {', '.join(self.record.archs)}, and not for {', '.join(absent)}.",
                fix=f"Build for it: rocbuild install {self.profile.name} --arch {absent[0]} --into DIR",
            )
        return replace(self, record=self.record.model_copy(update={"archs": kept}))


def find_wheels(target: Path) -> list[Path]:
    """`target` is a folder of wheels, or one wheel, which stands for those of its build beside it."""
    folder = target if target.is_dir() else target.parent
    # macOS puts a `._NAME` beside each file that it copies.
    wheels = sorted(path for path in folder.glob("*.whl") if not path.name.startswith("."))
    if not target.is_dir():
        wheels = [wheel for wheel in wheels if _build_of(wheel) == _build_of(target)]
    if not wheels or not target.exists():
        raise InputError(f"There is no wheel at {target}.", fix="Name the folder that a build wrote.")
    if len(builds := {_build_of(wheel): wheel for wheel in wheels}) > 1:
        raise InputError(
            f"{folder} holds the wheels of {len(builds)} builds.",
            fix="\n".join(["Name one of these in place of the folder:", *map(str, builds.values())]),
        )
    return wheels


def read_engine(wheels: Sequence[Path], profile: Profile | None = None) -> Engine:
    """Without a profile, the bundled one that the wheels name is used."""
    for wheel in wheels:
        check_archive(wheel)
    read = {wheel.absolute(): Distribution.in_wheel(wheel) for wheel in wheels}
    if foreign := [wheel for wheel, each in read.items() if not each.record]:
        raise InputError(f"{foreign[0]} holds no build record.", fix="Name wheels that rocbuild built.")
    names = [canonicalize_name(each.name) for each in read.values()]
    if len(set(names)) < len(names):
        raise InputError(
            f"Two wheels are the same package: {', '.join(wheel.name for wheel in read)}.",
            fix="Keep those for one Python in the folder.",
        )
    record = next(each.record for each in read.values() if each.record)
    known = profile or next(filter(None, map(profile_for_distribution, names)), None)
    if known is None and record.profile in bundled_names():
        known = load_profile(record.profile)
    engine = Engine(
        read, record, for_release(known or Profile(name=record.profile), record.version, record.archs)
    )
    _check_siblings(engine)
    return engine


def _build_of(wheel: Path) -> str:
    """The version, whose local part names the archs, torch and ROCm."""
    return "".join(wheel.name.split("-")[1:2])


def _check_siblings(engine: Engine) -> None:
    """No index has the other half of a build, and some have a stranger's package of that name."""
    version = next(iter(engine.wheels.values())).version
    for need in engine.requirements:
        if str(need.specifier) == f"=={version}" and canonicalize_name(need.name) not in engine.names:
            raise InputError(f"The wheel of {need} is missing.", fix="Copy all the wheels of the build.")


def pythons_of(wheel: Distribution) -> SpecifierSet:
    limits = [wheel.core.get("requires_python", "")]
    for tag in (tag for text in wheel.tags for tag in parse_tag(text) if tag.interpreter.startswith("cp3")):
        series = f"3.{tag.interpreter.removeprefix('cp3')}"
        limits.append(f">={series}" if tag.abi == "abi3" else f"=={series}.*")
    return SpecifierSet(",".join(limits))
