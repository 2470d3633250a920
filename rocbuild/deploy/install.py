"""`--install`: put the wheels and their dependencies into the target, and leave its torch as it is."""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from rocbuild.base import process
from rocbuild.base.errors import CheckError, UnavailableError
from rocbuild.base.findings import Finding
from rocbuild.base.progress import SILENT, Progress
from rocbuild.base.versions import in_range, series
from rocbuild.binary.distribution import Distribution
from rocbuild.host.python import PythonFacts, probe_python
from rocbuild.plan.model import Plan, ToolchainChoice
from rocbuild.verify import Report, verify

# These belong with torch, and the general index has CUDA builds of them. Every Triton unpacks into the same
# folder, so a dependency on `triton` (xgrammar has one) would overwrite the one that ROCm torch brought.
LEFT_ALONE = ("torchvision", "torchaudio", "triton", "triton-rocm", "pytorch-triton", "pytorch-triton-rocm")

_PIP_WITH_REPORTS = ">=23.0"
_LINES_SHOWN = 15


def check_target(choice: ToolchainChoice) -> None:
    """Refuse an environment whose torch could not load what this toolchain builds."""
    torch = choice.target.torch
    if torch is None:
        found = "no torch"
    elif torch.rocm is None:
        found = f"torch {torch.full_version}, which is not a ROCm build"
    elif torch.version != choice.torch or series(torch.rocm) != series(choice.rocm):
        found = f"torch {torch.version} for ROCm {torch.rocm}"
    elif torch.cxx11_abi != choice.cxx11_abi:
        found = "a build of it with the other std::string ABI"
    else:
        return
    raise UnavailableError(
        f"Cannot install: the wheels are for torch {choice.torch} with ROCm {choice.rocm}, "
        f"and {choice.target.executable} has {found}.",
        fix="Leave out --torch and --rocm to build for the installed torch, or name another --python."
        if choice.target.rocm_torch
        else "Install ROCm torch first (rocbuild plan shows the command), or name another --python.",
    )


def install(wheels: Sequence[Path], plan: Plan, progress: Progress = SILENT) -> Report:
    """Install, then return the verification of what is installed. Nothing changes unless all resolves."""
    # The plan's facts are as old as the build.
    before = probe_python(plan.toolchain.target.executable)
    check_target(replace(plan.toolchain, target=before))
    wheels = [wheel.absolute() for wheel in wheels]
    for wheel in wheels:
        _check_torch_requirement(wheel, before)

    uv = _uv_for(before)
    title = f"Install with {'uv' if uv else 'pip'}"
    with progress.stage(title), TemporaryDirectory(prefix="rocbuild-install-") as scratch:
        if uv:
            _install_with_uv(uv, wheels, before, Path(scratch))
        else:
            _install_with_pip(wheels, before, Path(scratch))

    with progress.stage("Verify the install"):
        after = probe_python(before.executable)
        _check_outcome(wheels, before, after)
        names = [_name(wheel) for wheel in wheels]
        report = verify(names, archs=plan.archs, python=after.executable, profile=plan.profile)
    return replace(report, findings=(*report.findings, *_still_needed(plan, after)))


def _name(wheel: Path) -> str:
    return parse_wheel_filename(wheel.name)[0]


def _installed_torch(target: PythonFacts) -> str:
    if "torch" not in target.distributions:
        raise UnavailableError(
            f"Cannot install: the torch of {target.executable} has no package metadata, "
            "so an installer would not see it and would fetch another."
        )
    return target.distributions["torch"]


def _check_torch_requirement(wheel: Path, target: PythonFacts) -> None:
    installed = _installed_torch(target)
    for wanted in Distribution.in_wheel(wheel).requirements:
        if wanted.name == "torch" and not wanted.marker and not wanted.specifier.contains(installed, True):
            raise UnavailableError(
                f"Cannot install: {wheel.name} requires {wanted}, and {target.executable} has {installed}.",
                fix="Build with this --python, so that the wheels match its torch.",
            )


def _uv_for(target: PythonFacts) -> str | None:
    """uv for the environments that it made, since their owners keep their index settings with uv."""
    settings = target.prefix and target.prefix / "pyvenv.cfg"
    made_by_uv = settings and settings.is_file() and b"\nuv = " in settings.read_bytes()
    return shutil.which("uv") if made_by_uv else None


def _constraints(target: PythonFacts, scratch: Path) -> str:
    file = scratch / "constraints.txt"
    file.write_text(f"torch=={_installed_torch(target)}\n")
    return file.as_uri()  # uv would split a path at its spaces.


def _install_with_uv(uv: str, wheels: Sequence[Path], target: PythonFacts, scratch: Path) -> None:
    overrides = scratch / "overrides.txt"
    overrides.write_text("".join(f"{name}; sys_platform == 'never'\n" for name in LEFT_ALONE))
    limits = ["--constraint", _constraints(target, scratch), "--override", overrides.as_uri()]
    # A rebuild keeps its version, and must still replace what is there.
    again = [f"--reinstall-package={_name(wheel)}" for wheel in wheels]
    _run("uv", [uv, "pip", "install", "--python", target.executable, *limits, *again, *wheels])


def _install_with_pip(wheels: Sequence[Path], target: PythonFacts, scratch: Path) -> None:
    """pip cannot leave a dependency out, so resolve first, and then install a filtered list."""
    pip: process.Command = [sys.executable, "-m", "pip", "--python", target.executable]
    if in_range(target.distributions.get("pip", ""), _PIP_WITH_REPORTS):
        pip = [target.executable, "-m", "pip"]
    command = [*pip, "install", "--no-input", "--disable-pip-version-check"]

    report = scratch / "report.json"
    dry_run = ["--dry-run", "--report", str(report), "--constraint", _constraints(target, scratch)]
    path = os.pathsep.join(filter(None, (str(_mask_torch(target, scratch)), os.environ.get("PYTHONPATH"))))
    _run("pip", [*command, *dry_run, *wheels], {**os.environ, "PYTHONPATH": path})

    skipped = {"torch", *LEFT_ALONE, *map(_name, wheels)}
    dependencies = [
        _pin(item)
        for item in json.loads(report.read_bytes())["install"]
        if canonicalize_name(item["metadata"]["name"]) not in skipped
    ]
    _run("pip", [*command, "--no-deps", "--force-reinstall", *dependencies, *wheels])


def _mask_torch(target: PythonFacts, scratch: Path) -> Path:
    """A folder that shows pip the installed torch without its requirement of one exact Triton.

    Owners of older cards swap that Triton for a fork, and pip would not resolve until it had it back.
    """
    torch = next(iter(metadata.distributions(name="torch", path=[str(d) for d in target.site_dirs])))
    kept = (
        line for line in torch.requires or () if canonicalize_name(Requirement(line).name) not in LEFT_ALONE
    )
    lines = ["Metadata-Version: 2.1", "Name: torch", f"Version: {torch.version}"]
    folder = scratch / "mask" / f"torch-{torch.version}.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text("\n".join([*lines, *(f"Requires-Dist: {line}" for line in kept), ""]))
    return folder.parent


def _pin(item: Mapping[str, Any]) -> str:
    """The requirement for exactly what an entry of pip's installation report chose."""
    name, origin = item["metadata"]["name"], item["download_info"]
    if not item["is_direct"]:
        return f"{name}=={item['metadata']['version']}"
    vcs, folder = origin.get("vcs_info"), origin.get("subdirectory")
    url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
    return f"{name} @ {url}#subdirectory={folder}" if folder else f"{name} @ {url}"


def _run(installer: str, command: process.Command, env: Mapping[str, str] = os.environ) -> None:
    result = process.run(command, env=env)
    if not result.ok:
        said = "\n".join([line for line in result.output.splitlines() if line.strip()][-_LINES_SHOWN:])
        raise UnavailableError(
            f"{installer} could not install the wheels:\n{said}",
            fix="The wheels are built and kept. Put that right, then run the same command again.",
        )


def _check_outcome(wheels: Sequence[Path], before: PythonFacts, after: PythonFacts) -> None:
    """An installer's own settings (a target folder, an override) can undo what it was asked."""
    for name in ("torch", *LEFT_ALONE):
        old, new = (facts.distributions.get(name, "none") for facts in (before, after))
        if old != new:
            raise CheckError(
                f"The installer changed {name} from {old} to {new}.",
                fix="Look for an override in its settings, and reinstall ROCm torch.",
            )
    for name, version, *_ in (parse_wheel_filename(wheel.name) for wheel in wheels):
        if after.distributions.get(name) != str(version):
            raise CheckError(
                f"The installer succeeded, but {after.executable} does not find {name} {version}.",
                fix="Look for a setting that sends packages elsewhere, such as PIP_TARGET.",
            )


def _still_needed(plan: Plan, target: PythonFacts) -> Iterator[Finding]:
    build = plan.profile.build
    missing: list[str] = [
        name for name in build.needs_packages if canonicalize_name(name) not in target.distributions
    ]
    if build.needs_triton and not any((folder / "triton").is_dir() for folder in target.site_dirs):
        missing.append("Triton")
    if missing:
        message = f"The engine also needs ROCm's {', '.join(missing)}, which --install does not fetch."
        yield Finding("package-missing", "warning", message, "\n".join(plan.install_commands))
