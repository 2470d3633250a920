"""What a user has put into an environment by hand, and how it outlives the next install."""

import filecmp
import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rocbuild.base.errors import InputError
from rocbuild.base.files import remove
from rocbuild.base.findings import Finding
from rocbuild.binary.distribution import Distribution
from rocbuild.deploy.earlier import Earlier
from rocbuild.deploy.engine import pythons_of
from rocbuild.deploy.folder import MANIFEST, Folder
from rocbuild.deploy.inventory import Inventory
from rocbuild.deploy.lock import Lock, is_cuda_only
from rocbuild.deploy.wheel_files import pack
from rocbuild.verify.wording import some

_INSTALLERS_NOTES = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json", "uv_build.json")
_STARTS_PYTHON = re.compile(rb"\A(#!/bin/sh\n'''exec' .*\n' '''|#!.*/python[\d.]*)\n")


def packages_to_keep(earlier: Earlier, lock: Lock, excluded: Collection[str], into: Path) -> dict[str, Path]:
    """A wheel for each package that was added by hand, and for what those need and the new lock lacks."""
    old, last = earlier.inventory, earlier.installed_lock
    if not old:  # a lock that was copied here
        wheels = {name: lock.wheels[name] for name in lock.origin.by_hand if name not in earlier.dropped}
        return {name: wheel for name, wheel in wheels.items() if wheel.is_file()}
    taken = ({*lock.packages} - {*lock.origin.by_hand}) | {*excluded} | earlier.dropped
    wheels, waiting = {}, sorted(earlier.by_hand)
    while waiting:
        name = waiting.pop()
        if old.records.get(name) and name not in wheels and name not in taken and not is_cuda_only(name):
            # A wheel from before also brings back the files that the package has lost since.
            kept = last.wheels.get(name) if last and last.packages.get(name) == old.versions[name] else None
            is_broken = any(not (old.venv / path).exists() for path in old.records[name])
            wheels[name] = kept if kept and is_broken and kept.is_file() else _repack(name, old, into)
            _require_python(name, wheels[name], lock.origin.python)
            waiting += (canonicalize_name(need.name) for need in _needs(old.packages[name], old.series))
    return dict(sorted(wheels.items()))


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


def _require_python(name: str, wheel: Path, series: str) -> None:
    if not pythons_of(Distribution.in_wheel(wheel)).contains(f"{series}.99"):
        raise InputError(
            f"{name}, which you added by hand, does not run on the new environment's Python {series}.",
            fix=f"Pass --without {name} and add it again afterwards, or choose a Python with --python.",
        )


def _repack(name: str, old: Inventory, into: Path) -> Path:
    """An installed package as a wheel again. Wherever it came from may be gone, or need a password."""
    package = old.packages[name]
    info = Path(package.origin)
    generated = {
        script for group in ("console", "gui") for script in package.entry_points.get(f"{group}_scripts", ())
    }
    members: dict[str, Path | bytes] = {}
    for path in (old.venv / each for each in old.records[name]):
        if not path.is_file() or (path.parent == info and path.name in _INSTALLERS_NOTES):
            continue
        if path.is_relative_to(old.site):
            members[path.relative_to(old.site).as_posix()] = path
        elif path.parent != old.venv / "bin":
            members[f"{info.stem}.data/data/{path.relative_to(old.venv).as_posix()}"] = path
        elif path.name not in generated:
            members[f"{info.stem}.data/scripts/{path.name}"] = _STARTS_PYTHON.sub(
                b"#!python\n", path.read_bytes()
            )
    if not (package.tags and package.version):
        fix = f"Install it again, or pass --without {name}."
        raise InputError(f"{name}, which was added by hand, has lost its metadata.", fix=fix)
    parts = zip(*(tag.split("-") for tag in package.tags), strict=False)
    tag = "-".join(".".join(sorted(set(part))) for part in parts)
    return pack(into / f"{name.replace('-', '_')}-{package.version}-{tag}.whl", info.name, members)


def carry(old: Inventory, new: Inventory) -> list[str]:
    """Copy each file that belongs to no package, where its place is free."""
    carried = []
    for path in old.strays():
        place = _place_in(new, old, path)
        has_room = all(each.is_dir() or not os.path.lexists(each) for each in place.parents)
        if has_room and not os.path.lexists(place):
            _copy(old.venv / path, place)
            carried.append(path)
    return carried


def retire_earlier(folder: Folder) -> Iterator[Finding]:
    """Delete each that nothing runs from, once what only it holds of the user's has been set aside."""
    present = Inventory(folder.venv)
    for venv, is_unused in folder.earlier_environments():
        if not is_unused:
            message = (
                f"A running program keeps the earlier environment, {venv}. Restart it to use the new one."
            )
            yield Finding("environment-in-use", "info", message, "The next install after that deletes it.")
            continue
        old, saved = Inventory(venv), folder.root / "saved" / venv.name
        edited = [each.path for each in old.damage({**old.records, "": old.own}) if each.found]
        only_here = [
            p for p in (*old.strays(), *edited) if not _is_same(venv / p, _place_in(present, old, p))
        ]
        for path in only_here:
            _copy(venv / path, saved / path)
        (venv / "lib" / MANIFEST).unlink()
        remove(venv)
        if only_here:
            names = some(path.rpartition("/site-packages/")[2] for path in only_here)
            message = f"The new environment has its own version of {names}. Yours is in {saved}."
            yield Finding("file-set-aside", "warning", message)


def _needs(package: Distribution, series: str) -> list[Requirement]:
    python = {"python_version": series, "python_full_version": f"{series}.99", "extra": ""}
    return [need for need in package.requirements if not need.marker or need.marker.evaluate(python)]


def _place_in(new: Inventory, old: Inventory, path: str) -> Path:
    """The site folder is named after Python's version."""
    file = old.venv / path
    return new.site / file.relative_to(old.site) if file.is_relative_to(old.site) else new.venv / path


def _is_same(one: Path, other: Path) -> bool:
    if one.is_symlink():
        return other.is_symlink() and one.readlink() == other.readlink()
    return other.is_file() and filecmp.cmp(one, other, shallow=False)


def _copy(file: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    place.unlink(missing_ok=True)
    shutil.copy2(file, place, follow_symlinks=False)
