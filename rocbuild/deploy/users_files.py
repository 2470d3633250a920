"""The files that a user has added to an environment or edited in it, which outlive the next install."""

import filecmp
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from rocbuild.base.files import remove
from rocbuild.deploy.folder import InstallFolder
from rocbuild.deploy.inventory import Inventory
from rocbuild.deploy.lock import Lock
from rocbuild.deploy.users_packages import irreplaceable, repack
from rocbuild.findings import Finding
from rocbuild.verify.wording import some
from rocbuild.wheels.manifest import MANIFEST


def carry(old: Inventory, lock: Lock | None, new: Inventory) -> list[str]:
    """Copy each file that belongs to no package, where its place is free. `lock` is the old one."""
    # The files of a package that has lost its RECORD would pass for the user's.
    is_site_known = not lock or all(old.records.get(name) for name in lock.packages)
    carried = []
    for path in old.strays():
        if ".dist-info/" in path:
            continue  # An interrupted pip left it, and it would speak for a package of the new environment.
        place = _place_in(new, old, path)
        has_room = all(each.is_dir() or not os.path.lexists(each) for each in place.parents)
        if has_room and not os.path.lexists(place) and (is_site_known or not place.is_relative_to(new.site)):
            _copy(old.venv / path, place)
            carried.append(path)
    return carried


def retire_earlier(folder: InstallFolder) -> Iterator[Finding]:
    """Delete each environment that nothing runs from, once the user's part of it is safe."""
    for venv, is_unused in folder.earlier_environments():
        if is_unused:
            saved = folder.root / "saved" / venv.name
            names = _set_aside(Inventory(venv), Inventory(folder.venv), saved)
            (venv / "lib" / MANIFEST).unlink()  # From here on it is only a leftover.
            remove(venv)
            if names:
                message = f"The new environment does not have your {some(names)}. See {saved}."
                yield Finding("file-set-aside", "warning", message)
        else:
            message = f"A running program keeps the earlier environment, {venv}."
            yield Finding("environment-in-use", "info", message, "Restart it; an install then deletes that.")


def _set_aside(old: Inventory, present: Inventory, saved: Path) -> list[str]:
    edited = [each.path for each in old.damage({**old.records, "": old.own}) if each.found]
    names = []
    for path in (*old.strays(), *edited):
        if not _is_same(old.venv / path, _place_in(present, old, path)):
            _copy(old.venv / path, saved / path)
            names.append(path.rpartition("/site-packages/")[2])
    for name in irreplaceable(old, present):
        saved.mkdir(parents=True, exist_ok=True)
        names.append(repack(name, old, saved).name)
    return names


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
