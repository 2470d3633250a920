"""The cores and memory that this process may really use, cgroup limits included."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rocbuild.host import files

GB = 1 << 30
JOB_BYTES = 2 * GB
"""What one compiler process is allowed for. The largest measured on Aphrodite took 1.5 GB."""

_MEMORY_FILES = (("memory.max", "memory.current"), ("memory.limit_in_bytes", "memory.usage_in_bytes"))


@dataclass(frozen=True)
class MachineFacts:
    cores: int
    free_bytes: int | None
    """None when it cannot be read."""
    total_bytes: int | None = None

    @property
    def jobs_in_memory(self) -> int | None:
        return None if self.free_bytes is None else max(1, self.free_bytes // JOB_BYTES)

    @property
    def jobs(self) -> int:
        return min(self.cores, self.jobs_in_memory or self.cores)


def probe_machine(root: Path = Path("/"), cores: int | None = None) -> MachineFacts:
    """`cores` is the number that the scheduler allows; this process's own when not given."""
    groups = list(_control_groups(root))
    allowed = cores or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1)
    meminfo = {name: size << 10 for name, size in files.read_numbers(root / "proc/meminfo").items()}
    limits = [limit for group in groups for limit in _memory_limits(group)]
    if "MemTotal" in meminfo:
        limits.append((meminfo["MemTotal"], meminfo.get("MemAvailable", meminfo.get("MemFree", 0))))
    return MachineFacts(
        cores=min([allowed, *filter(None, map(_core_limit, groups))]),
        free_bytes=min((free for _, free in limits), default=None),
        total_bytes=min((total for total, _ in limits), default=None),
    )


def _control_groups(root: Path) -> Iterator[Path]:
    """This process's groups and their ancestors, any of which can set the limit."""
    for line in files.read(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        group = PurePosixPath(path.lstrip("/"))
        for mount in dict.fromkeys([controllers, *controllers.split(",")]):
            yield from (root / "sys/fs/cgroup" / mount / each for each in (group, *group.parents))


def _core_limit(group: Path) -> int | None:
    version_1 = " ".join(files.read(group / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
    match (files.read(group / "cpu.max") or version_1).split():
        case [quota, period] if quota.isdecimal() and period.isdecimal() and int(period):
            return math.ceil(int(quota) / int(period))
    return None


def _memory_limits(group: Path) -> Iterator[tuple[int, int]]:
    """The limit, and how much of it is free. The page cache counts as free: the kernel gives it back."""
    for limit_file, usage_file in _MEMORY_FILES:
        limit, usage = files.read(group / limit_file).strip(), files.read(group / usage_file).strip()
        if limit.isdecimal():
            stat = files.read_numbers(group / "memory.stat")
            cached = sum(
                stat.get(f"total_{key}", stat.get(key, 0)) for key in ("active_file", "inactive_file")
            )
            used = max(0, int(usage) - cached) if usage.isdecimal() else 0
            yield int(limit), max(0, int(limit) - used)
