"""Choosing between the machine's own ROCm and the managed one."""

from collections.abc import Sequence
from dataclasses import replace

from rocbuild.base.versions import in_range, series
from rocbuild.catalog import pairs
from rocbuild.catalog.arches import gpu
from rocbuild.errors import InputError, UnavailableError
from rocbuild.host.rocm import ROOT_VARIABLES, RocmInstall
from rocbuild.plan.commands import command_line
from rocbuild.plan.facts import Facts, Managed, Notes
from rocbuild.plan.model import ToolchainChoice
from rocbuild.plan.runtime import TorchRuntime

_ANY_PYTHON = ">=3.9"


def choose_toolchain(
    facts: Facts, archs: Sequence[str], runtime: TorchRuntime, notes: Notes
) -> ToolchainChoice:
    """`auto` takes the system's ROCm when nothing stands in the way."""
    asked = facts.request.toolchain
    pythons = facts.profile.build.python or facts.layout.python or _ANY_PYTHON
    install = _best_install(facts, runtime)
    obstacles = [*_install_obstacles(facts, install, runtime), *_python_obstacles(facts, runtime, pythons)]
    if asked == "system" and obstacles:
        raise UnavailableError(
            f"The system toolchain cannot be used: {'; '.join(obstacles)}.",
            fix="`rocbuild doctor` says what to install. --toolchain managed needs none of it.",
        )
    if install and not obstacles and asked != "managed":
        root, reason = install.root, f"ROCm {install.version} at {install.root} is complete"
        if series(install.version) != series(runtime.rocm):
            notes.warn(
                "torch-abi",
                f"ROCm {install.version} will compile for a torch that runs on ROCm {runtime.rocm}. "
                "The wheels fail verification if they need what that runtime lacks.",
                command_line(replace(facts.request, toolchain="managed"), archs),
            )
    else:
        install, root, reason = (
            None,
            _managed(facts, archs, runtime, obstacles).root,
            "; ".join(obstacles[:1]),
        )
    notes.origins["toolchain"] = reason if asked == "auto" else "--toolchain"
    return ToolchainChoice(
        kind="system" if install else "managed",
        rocm=runtime.rocm,
        torch=runtime.torch,
        cxx11_abi=runtime.cxx11_abi,
        rocm_root=root,
        install=install,
        target=facts.host.python,
        python_versions=pythons,
        libraries=facts.profile.build.libraries,
    )


def _best_install(facts: Facts, runtime: TorchRuntime) -> RocmInstall | None:
    """Of the usable installs: one that a variable names, else the nearest to torch's own ROCm."""

    def merit(install: RocmInstall) -> tuple[bool, ...]:
        same_line = _same_line(install, runtime)
        named = install.origin in ROOT_VARIABLES
        return (
            same_line and install.complete,
            named,
            series(install.version) == series(runtime.rocm),
            same_line,
        )

    return max(facts.host.installs, key=merit, default=None)


def _same_line(install: RocmInstall, runtime: TorchRuntime) -> bool:
    return series(install.version, 1) == series(runtime.rocm, 1)


def _install_obstacles(facts: Facts, install: RocmInstall | None, runtime: TorchRuntime) -> list[str]:
    if install is None:
        named = facts.host.environ.get("ROCM_PATH")
        return [f"no ROCm is installed, not even at ROCM_PATH={named}" if named else "no ROCm is installed"]
    if missing := install.missing if runtime.torch else install.missing_alone(facts.profile.build.libraries):
        return [f"the ROCm at {install.root} lacks {', '.join(missing)}"]
    if not runtime.torch and series(install.version) != series(runtime.rocm):
        return [
            f"{install.root} is ROCm {install.version or '?'}, and the wheels are for ROCm {runtime.rocm}"
        ]
    if runtime.installed and not _same_line(install, runtime):
        return [f"{install.root} is ROCm {install.version or '?'}, and torch is for ROCm {runtime.rocm}"]
    return []


def _python_obstacles(facts: Facts, runtime: TorchRuntime, pythons: str) -> list[str]:
    python = facts.host.python
    obstacles = []
    if not runtime.torch:
        pass
    elif python.rocm_torch is None:
        held = f" (it has torch {python.torch.full_version})" if python.torch else ""
        obstacles.append(f"{python.executable} has no ROCm torch{held}")
    elif not runtime.installed:
        obstacles.append(
            f"{python.executable} has torch {python.rocm_torch.full_version}, not the one asked for"
        )
    elif not python.rocm_torch.has_headers:
        obstacles.append(f"the torch at {python.rocm_torch.root} lacks its headers or CMake files")
    if not in_range(python.version, pythons):
        obstacles.append(f"the engine needs Python {pythons}, not {python.version}")
    if not python.has_headers:
        obstacles.append(f"{python.executable} has no Python.h")
    return obstacles


def _managed(facts: Facts, archs: Sequence[str], runtime: TorchRuntime, obstacles: Sequence[str]) -> Managed:
    managed = facts.host.managed.get(runtime.rocm)
    if not facts.host.managed:
        raise UnavailableError(
            "The managed toolchain runs only on x86-64 Linux.", fix="Build on such a machine."
        )
    if managed is None:
        lines = " and ".join(dict.fromkeys(series(rocm, 1) for rocm in facts.host.managed))
        system = f"\nThe system toolchain cannot be used: {'; '.join(obstacles)}." if obstacles else ""
        raise UnavailableError(
            f"There is no managed toolchain for ROCm {runtime.rocm}, only for ROCm {lines}.{system}",
            fix="Pass another --torch or --rocm, or install that ROCm and its torch.",
        )
    for arch in archs:
        if gpu(arch).clang > managed.clang:
            needed = max(gpu(each).clang for each in archs)
            able = [rocm for rocm, other in facts.host.managed.items() if other.clang >= needed]
            pair = next((pair for pair in pairs.all_pairs() if pair.rocm in able), None)
            torch = pair.torch if pair and runtime.torch else None
            raise InputError(
                f"The managed compiler for ROCm {runtime.rocm}, clang {managed.clang}, does not know {arch}.",
                fix=command_line(replace(facts.request, torch=torch, rocm=pair.rocm), archs) if pair else "",
            )
    return managed
