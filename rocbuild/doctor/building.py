"""Whether rocbuild can build here. What the system's ROCm lacks is no bar while the managed one serves."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rocbuild.base.versions import series
from rocbuild.catalog import pairs
from rocbuild.catalog.arches import gpu
from rocbuild.catalog.pins import load_pins
from rocbuild.doctor import remedies
from rocbuild.doctor.rules import Problem, problem, rules
from rocbuild.doctor.survey import Survey
from rocbuild.host.machine import GB, JOB_BYTES
from rocbuild.host.rocm import ROOT_VARIABLES, RocmInstall


def system_toolchain(survey: Survey) -> RocmInstall | None:
    """An install that `--toolchain system` accepts with this Python."""
    torch = survey.python.rocm_torch
    if survey.pasted or not (torch and torch.has_headers and survey.python.has_headers):
        return None
    return next((each for each in survey.installs if each.complete and _same_line(survey, each)), None)


def check_building(survey: Survey, archs: Sequence[str]) -> Iterator[Problem]:
    if survey.platform not in ("", "linux", "linux-x86_64"):
        yield problem("other-platform", platform=survey.platform)
    yield from _installs(survey)
    if system_toolchain(survey) is None:
        yield from _managed(survey, archs)
    yield from _arch_variable(survey, archs)
    yield from _resources(survey)
    if survey.pasted:
        yield problem("report-hides-build")


def _same_line(survey: Survey, install: RocmInstall) -> bool:
    torch = survey.python.rocm_torch
    # A report's version is that of hipcc, which is HIP's number and not always ROCm's.
    own = torch and ((survey.pasted and torch.hip) or torch.rocm)
    return series(install.version, 1) == series(own or "", 1)


def _installs(survey: Survey) -> Iterator[Problem]:
    roots = {install.root.resolve() for install in survey.installs}
    for variable in ROOT_VARIABLES:
        value = survey.environ.get(variable)
        if value and Path(value).resolve() not in roots:
            yield problem("root-without-rocm", variable=variable, value=value)
    for install in survey.installs:
        if install.missing:
            command = remedies.complete_install(survey, install)
            yield problem(
                "rocm-incomplete", root=install.root, parts=", ".join(install.missing), command=command
            )
    torch = survey.python.rocm_torch
    versioned = [install for install in survey.installs if install.version]
    if torch and versioned and not any(_same_line(survey, install) for install in versioned):
        yield problem("rocm-mismatch", system=versioned[0].version, torch=torch.full_version, rocm=torch.rocm)


def _managed(survey: Survey, archs: Sequence[str]) -> Iterator[Problem]:
    torch, best = survey.python.rocm_torch, remedies.best_pair(survey, archs)
    rocm = (torch and torch.rocm) or best.rocm
    lines = load_pins().lines
    line = lines.get(series(rocm, 1))
    if line is None:
        rule = "no-toolchain-in-report" if survey.pasted and survey.installs else "no-toolchain"
        yield problem(
            rule, rocm=rocm, lines=" and ".join(lines), command=remedies.install_torch(survey, best)
        )
        return
    for arch in archs:
        if gpu(arch).clang > line.clang:
            able = [number for number, other in lines.items() if other.clang >= gpu(arch).clang]
            pair = next((pair for pair in pairs.all_pairs() if series(pair.rocm, 1) in able), None)
            command = remedies.install_torch(survey, pair) if pair else "Install a newer ROCm, and its torch."
            yield problem("compiler-too-old", arch=arch, rocm=rocm, clang=line.clang, command=command)


def _arch_variable(survey: Survey, archs: Sequence[str]) -> Iterator[Problem]:
    listed = re.findall(r"gfx[0-9a-f]+", survey.environ.get("PYTORCH_ROCM_ARCH", ""))
    for arch in archs if listed else ():
        if arch not in listed:
            yield problem("arch-variable", arch=arch, listed=", ".join(listed))


def _resources(survey: Survey) -> Iterator[Problem]:
    machine, disk = survey.machine, survey.disk
    if machine and machine.total_bytes is not None and machine.total_bytes < JOB_BYTES:
        yield problem("no-memory", size=_gb(machine.total_bytes), job=_gb(JOB_BYTES))
    elif machine and machine.free_bytes is not None and machine.free_bytes < JOB_BYTES:
        yield problem("little-memory", size=_gb(machine.free_bytes), job=_gb(JOB_BYTES))
    if disk and disk.free_bytes < rules().ample_disk_gb * GB:
        rule = "no-disk" if disk.free_bytes < rules().least_disk_gb * GB else "little-disk"
        yield problem(rule, path=disk.path, size=_gb(disk.free_bytes), ample=rules().ample_disk_gb)


def _gb(size: int) -> str:
    return f"{size / GB:.1f} GB"
