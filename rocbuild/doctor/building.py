"""Whether rocbuild can build here. What the system's ROCm lacks is no bar while the managed one serves."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rocbuild.doctor.fixes import FixCommands
from rocbuild.doctor.rules import Problem, problem, rules
from rocbuild.doctor.survey import Survey
from rocbuild.host.machine import GB, JOB_BYTES
from rocbuild.host.rocm import ROOT_VARIABLES, RocmInstall
from rocbuild.plan.toolchain import managed_faults
from rocbuild.store.units import format_gb


def check_building(survey: Survey, fixes: FixCommands, system: RocmInstall | None) -> Iterator[Problem]:
    archs = fixes.query.archs
    is_supported = survey.platform in ("", "linux", "linux-x86_64")
    if not is_supported:
        yield problem("other-platform", archs, platform=survey.platform)
    yield from _installs(survey, fixes)
    if is_supported and not system:
        yield from _managed(survey, fixes)
    yield from _arch_variable(survey, archs)
    yield from _resources(survey, archs)
    if survey.pasted:
        yield problem("report-hides-build")


def _installs(survey: Survey, fixes: FixCommands) -> Iterator[Problem]:
    roots = {install.root.resolve() for install in survey.installs}
    for variable in ROOT_VARIABLES:
        value = survey.environ.get(variable)
        if value and Path(value).resolve() not in roots:
            yield problem("root-without-rocm", variable=variable, value=value)
    for install in survey.installs:
        if install.missing:
            command = fixes.complete_install(install)
            yield problem(
                "rocm-incomplete", root=install.root, parts=", ".join(install.missing), command=command
            )
    torch = survey.python.rocm_torch
    versioned = [install for install in survey.installs if install.version]
    # A report's version is that of hipcc, which is HIP's number and not always ROCm's.
    own = torch and ((survey.pasted and torch.hip) or torch.rocm)
    if torch and versioned and not any(install.is_in_line(own or "") for install in versioned):
        versions = {"system": versioned[0].version, "torch": torch.full_version, "rocm": torch.rocm}
        yield problem("rocm-mismatch", fixes.query.archs, **versions)


def _managed(survey: Survey, fixes: FixCommands) -> Iterator[Problem]:
    for fault in managed_faults(fixes.query, fixes.runtime.rocm):
        if fault.kind == "rocm-not-found" and survey.pasted and survey.installs:
            yield problem("no-toolchain-in-report", reason=fault.message)
        else:
            yield Problem("build", replace(fault, fix=fixes.install_torch()))


def _arch_variable(survey: Survey, archs: Sequence[str]) -> Iterator[Problem]:
    listed = re.findall(r"gfx[0-9a-f]+", survey.environ.get("PYTORCH_ROCM_ARCH", ""))
    for arch in archs:
        if listed and arch not in listed:
            yield problem("arch-variable", arch=arch, listed=", ".join(listed))


def _resources(survey: Survey, archs: Sequence[str]) -> Iterator[Problem]:
    machine, disk = survey.machine, survey.disk
    if machine.total_bytes is not None and machine.total_bytes < JOB_BYTES:
        yield problem("no-memory", archs, size=format_gb(machine.total_bytes), job=format_gb(JOB_BYTES))
    elif machine.free_bytes is not None and machine.free_bytes < JOB_BYTES:
        yield problem("little-memory", size=format_gb(machine.free_bytes), job=format_gb(JOB_BYTES))
    if disk and disk.free_bytes < rules().ample_disk_gb * GB:
        rule = "no-disk" if disk.free_bytes < rules().least_disk_gb * GB else "little-disk"
        yield problem(rule, path=disk.path, size=format_gb(disk.free_bytes), ample=rules().ample_disk_gb)
