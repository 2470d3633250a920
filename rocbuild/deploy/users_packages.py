"""The packages that a user has installed by hand, which outlive the next install as wheels."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, canonicalize_version

from rocbuild.base.versions import parse_version
from rocbuild.deploy.inventory import Inventory
from rocbuild.deploy.lock import Lock
from rocbuild.deploy.previous_install import PreviousInstall
from rocbuild.deploy.resolution import is_cuda_only
from rocbuild.errors import InputError
from rocbuild.findings import Finding
from rocbuild.wheels.distribution import Distribution
from rocbuild.wheels.writing import stem_of, write_wheel

_INSTALLERS_NOTES = ("INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json", "uv_build.json")
_CODE = re.compile(r"(?!(tests?|docs?|examples?)/).*\.(py|so)")
"""Careless wheels share those folders, with no harm."""
_STARTS_PYTHON = re.compile(rb"\A(#!/bin/sh\n'''exec' .*\n' '''|#!.*/python[\d.]*)\n")


def packages_to_keep(
    earlier: PreviousInstall, lock: Lock, excluded: Collection[str], into: Path
) -> dict[str, Path]:
    """A wheel for each package that was added by hand, and for what those need and the new lock lacks."""
    old, last = earlier.inventory, earlier.installed_lock
    if not old:  # a lock that was copied here
        wheels = {name: lock.wheels[name] for name in lock.origin.by_hand if name not in earlier.dropped}
        return {name: wheel for name, wheel in wheels.items() if wheel.is_file()}
    resolved = {*lock.packages} - {*lock.origin.by_hand}
    taken = resolved | {*excluded} | earlier.dropped
    wheels, waiting = {}, sorted(earlier.by_hand)
    while waiting:
        name = waiting.pop()
        if name in wheels or name in taken or not old.records.get(name):
            continue
        if not (is_cuda_only(name) or _overwrites(name, old, resolved)):
            wheels[name] = _sound_wheel(name, old, last, into)
            _require_torch(name, old, lock)
            _require_python(name, wheels[name], lock.origin.python)
            waiting += (canonicalize_name(need.name) for need in _needs(old.packages[name], old.series))
    return dict(sorted(wheels.items()))


def irreplaceable(old: Inventory, present: Inventory) -> Iterator[str]:
    """The packages that came by hand from a file or a repository, and that the present environment lacks."""
    for name, package in old.packages.items():
        origin = package.text("direct_url.json")
        if origin and package.tags and not re.search("/wheels/[0-9a-f]{12}/", origin):
            own = {digest for path, digest in old.records[name].items() if _CODE.fullmatch(path)}
            if name not in present.records or not own <= {*present.records[name].values()}:
                yield name


def doubts(lock: Lock, dropped: Collection[str]) -> Iterator[Finding]:
    for name in lock.origin.by_hand:
        for need in _needs(Distribution.in_wheel(lock.wheels[name]), lock.origin.python):
            version = lock.packages.get(canonicalize_name(need.name))
            if version and not need.specifier.contains(version, prereleases=True):
                message = f"{name}, which you added by hand, needs {need}, and the lock has {version}."
                yield Finding("version-unsuited", "warning", message, f"--without {name} drops it.")
    for name in sorted({*dropped} & {*lock.packages}):
        message = f"{name} stays in spite of --without, since the engine or a package beside it needs it."
        yield Finding("package-kept", "warning", message, "A profile's [install.exclude] leaves it out.")


def _sound_wheel(name: str, old: Inventory, last: Lock | None, into: Path) -> Path:
    """A wheel from before brings back the files that the package has lost since."""
    lost = [path for path in old.records[name] if not (old.venv / path).exists()]
    if not lost:
        return repack(name, old, into)
    if last and canonicalize_version(last.packages.get(name, "")) == canonicalize_version(old.versions[name]):
        kept = last.wheels.get(name)
        if kept and kept.is_file():
            return kept
    raise InputError(
        f"{name}, which you added by hand, has lost {lost[0].rpartition('/site-packages/')[2]}.",
        fix=f"Install it again, or pass --without {name}.",
    )


def _require_torch(name: str, old: Inventory, lock: Lock) -> None:
    """An extension suits only the torch that it was compiled against."""
    before, now = old.versions.get("torch"), lock.packages.get("torch")
    libraries = (old.venv / path for path in old.records[name] if path.endswith(".so"))
    links_torch = (each.is_file() and b"libtorch" in each.read_bytes() for each in libraries)
    if before and now != before and any(links_torch):
        raise InputError(
            f"{name}, which you added by hand, is compiled for torch {before}, and the new lock has {now}.",
            fix=f"Pass --without {name}, and build it again afterwards.",
        )


def _require_python(name: str, wheel: Path, series: str) -> None:
    if not Distribution.in_wheel(wheel).pythons.contains(f"{series}.99"):
        raise InputError(
            f"{name}, which you added by hand, does not run on the new environment's Python {series}.",
            fix=f"Pass --without {name} and add it again afterwards, or choose a Python with --python.",
        )


def repack(name: str, old: Inventory, into: Path) -> Path:
    """An installed package as a wheel again. Wherever it came from may be gone, or need a password."""
    package = old.packages[name]
    if not (package.tags and parse_version(package.version)):
        fix = f"Install it again, or pass --without {name}."
        raise InputError(f"{name}, which was added by hand, has lost its metadata.", fix=fix)
    info, stem = package.path, stem_of(name, package.version)
    generated = {
        script for group in ("console", "gui") for script in package.entry_points.get(f"{group}_scripts", ())
    }
    members: dict[str, Path | bytes] = {}
    for path in (old.venv / each for each in old.records[name]):
        if not path.is_file() or (path.parent == info and path.name in _INSTALLERS_NOTES):
            continue
        if path.is_relative_to(info):
            members[f"{stem}.dist-info/{path.relative_to(info)}"] = path
        elif path.is_relative_to(old.site):
            members[path.relative_to(old.site).as_posix()] = path
        elif path.parent != old.venv / "bin":
            members[f"{stem}.data/data/{path.relative_to(old.venv).as_posix()}"] = path
        elif path.name not in generated:
            members[f"{stem}.data/scripts/{path.name}"] = _STARTS_PYTHON.sub(b"#!python\n", path.read_bytes())
    return write_wheel(into, stem, package.tags, members)


def _overwrites(name: str, old: Inventory, others: Collection[str]) -> bool:
    """Whether it has its own version of another package's code, as each fork of Triton has."""
    site = f"{old.site.relative_to(old.venv)}/"
    code = {
        path: digest for path, digest in old.records[name].items() if _CODE.fullmatch(path.removeprefix(site))
    }
    records = (old.records.get(other, {}) for other in others)
    return any(record[path] != code[path] for record in records for path in record.keys() & code.keys())


def _needs(package: Distribution, series: str) -> list[Requirement]:
    python = {"python_version": series, "python_full_version": f"{series}.99", "extra": ""}
    return [need for need in package.requirements if not need.marker or need.marker.evaluate(python)]
