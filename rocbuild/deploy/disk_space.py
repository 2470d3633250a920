"""Whether the disks can hold an install, known before anything long begins."""

import shutil
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from rocbuild.deploy.inventory import Inventory
from rocbuild.deploy.lock import Lock
from rocbuild.deploy.torch_index import unpacked_size
from rocbuild.errors import UnavailableError
from rocbuild.index.uv import Uv
from rocbuild.store.units import format_size


def size_beside_torch(lock: Lock, old: Inventory | None) -> int:
    """Of a lock's packages: as installed before, or unpacked, or else as large as their download."""
    size = 0
    for name, version in lock.packages.items():
        if name == "torch":
            continue
        if wheel := lock.wheels.get(name):
            size += _unpacked(wheel)
        elif old and old.versions.get(name) == version:
            size += _size_of(old, name)
        else:
            size += lock.download_size(name)
    return size


def require_room(into: Path, torch: str, rest: int, old: Inventory | None, run: Uv) -> None:
    """`torch` is a requirement or empty, and `rest` the bytes known beside it. All is counted low."""
    needs = {into: rest}
    version = torch.partition("==")[2]
    if torch and old and old.versions.get("torch") == version:
        needs[into] += _size_of(old, "torch")
    elif torch:
        size = unpacked_size(torch, run)
        needs[into] += size
        cache = Path(run.run("cache", "dir").output.strip())
        if not any(cache.glob(f"wheels-v*/*/*/torch/{version}-*")):
            needs[cache] = size
    by_disk: Counter[int] = Counter()
    for place, size in needs.items():
        existing = next(each for each in (place, *place.absolute().parents) if each.exists())
        disk, free = existing.stat().st_dev, shutil.disk_usage(existing).free
        by_disk[disk] += size
        if by_disk[disk] > free:
            beside = " The earlier environment stays until the new one is proven." if old else ""
            raise UnavailableError(
                f"There is not enough room on the disk of {place}: the install needs at least "
                f"{format_size(by_disk[disk])}, and {format_size(free)} is free.{beside}",
                fix="Free some space, or name another disk with --into or, for the downloads, UV_CACHE_DIR.",
            )


def _unpacked(wheel: Path) -> int:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(wheel) as archive:
        return sum(each.file_size for each in archive.infolist())
    return 0


def _size_of(installed: Inventory, package: str) -> int:
    files = (installed.venv / path for path in installed.records[package])
    return sum(file.stat().st_size for file in files if file.is_file())
