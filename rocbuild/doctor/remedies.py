"""The commands that fix what the checks find."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from rocbuild.base.arch import Arch
from rocbuild.base.versions import in_range, parse_version, series
from rocbuild.catalog import pairs
from rocbuild.catalog.arches import gpu
from rocbuild.catalog.pairs import Pair
from rocbuild.catalog.stack import stack_for, tritons_among
from rocbuild.doctor.override import OVERRIDE
from rocbuild.doctor.rules import rules
from rocbuild.doctor.survey import Survey
from rocbuild.host import files
from rocbuild.host.rocm import UNPACKING, RocmInstall

NEW_ENVIRONMENT = "rocbuild install PROFILE --arch ARCH --into DIR"
_PER_CARD = "amd-torch-device-"
"""AMD's newer torch wheels leave each card's code, and its rocBLAS kernels, to such a package."""


def python(survey: Survey) -> str:
    return shlex.quote(str(survey.python.executable))


def pip(survey: Survey, verb: str = "install") -> str:
    """uv's environments have no pip."""
    if survey.pasted or "pip" in survey.python.distributions:
        return f"{python(survey)} -m pip {verb}{' -y' if verb == 'uninstall' else ''}"
    return f"uv pip {verb} --python {python(survey)}"


def best_pair(survey: Survey, archs: Sequence[str]) -> Pair:
    """The published torch that serves most of the cards, and departs least from what is installed."""
    held = _held_release(survey)
    lines = {series(install.version, 1) for install in survey.installs}

    def merit(pair: Pair) -> tuple[int, bool, bool, bool, bool, bool]:
        served = sum(pair.serves(arch) for arch in archs)
        installs = in_range(survey.python.version, pair.python)
        same_line = series(pair.rocm, 1) in lines
        return served, pair.confirmed, pair.bundles_rocm, installs, Version(pair.torch) == held, same_line

    return max(reversed(pairs.all_pairs()), key=merit)


def held_pair(survey: Survey) -> Pair | None:
    """The published pair that is nearest to the installed torch."""
    held, torch = _held_release(survey), survey.python.rocm_torch
    if held is None or torch is None:
        return None
    return pairs.find_pair(str(held), torch.rocm or "") or next(reversed(pairs.pairs_for(str(held))), None)


def install_torch(survey: Survey, pair: Pair) -> str:
    packages = [f"torch=={pair.torch}+rocm{pair.rocm}"]
    if pair.torchvision:
        packages.append(f"torchvision=={pair.torchvision}+rocm{pair.rocm}")
    command = f"{pip(survey)} --index-url {shlex.quote(pair.index_url)} {shlex.join(packages)}"
    if survey.python.version and not in_range(survey.python.version, pair.python):
        return f"{command}\nThat torch needs Python {pair.python}, and this is {survey.python.version}."
    return command


def serve_card(survey: Survey, arch: str) -> str:
    """How to get a torch with code and matrix kernels for the card."""
    pair, torch, kin = best_pair(survey, [arch]), survey.python.torch, gpu(arch).runs_as
    if torch and any(name.startswith(_PER_CARD) for name in survey.python.distributions):
        return f"From the index that torch came from: {pip(survey)} {_PER_CARD}{arch}=={torch.full_version}"
    if pair.serves(arch):
        if torch and torch.full_version == f"{pair.torch}+rocm{pair.rocm}":
            return install_torch(survey, pair).replace(" --index-url", " --force-reinstall --index-url", 1)
        return install_torch(survey, pair)
    if kin:
        return f"export {OVERRIDE}={Arch(kin).override}, and build with --arch {kin}"
    return f"No published torch is known to serve it. Build torch and rocBLAS with PYTORCH_ROCM_ARCH={arch}."


def install_triton(survey: Survey, archs: Sequence[str]) -> str:
    """The Triton of the installed torch's stack, in place of any other: they share one folder."""
    pair, held = held_pair(survey) or best_pair(survey, archs), tritons_among(survey.python.distributions)
    whole = stack_for(pair.torch, pair.rocm, archs)
    if any(gap.kind == "triton-target" and gap.arch and gpu(gap.arch).triton for gap in whole.gaps):
        return NEW_ENVIRONMENT
    part = next(part for part in whole.parts if part.name == "Triton")
    index = ["--index-url", pair.index_url] if part.source == "torch-index" else []
    commands = [
        *([f"{pip(survey, 'uninstall')} {shlex.join(held)}"] if held else []),
        f"{pip(survey)} --no-deps {shlex.join([*index, part.requirement])}",
        *(f"export {setting.name}={shlex.quote(setting.value)}" for setting in whole.settings),
    ]
    return " && ".join(commands) + ("" if whole.has_inductor else "  # and serve with --enforce-eager")


def install_amdsmi(survey: Survey) -> str:
    """The index's package binds the system's library. Without that, it keeps torch from importing."""
    releases = {series(rocm): release for rocm, release in pairs.table().amdsmi.items()}
    system = next((install for install in survey.installs if install.origin != "pip"), None)
    if system is None or not files.find(system.root, *rules().places.amdsmi):
        return NEW_ENVIRONMENT
    if releases.get(series(system.version)):
        return f"{pip(survey)} amdsmi=={releases[series(system.version)]}"
    package = shlex.quote(f"{system.root}/share/amd_smi/.")
    # pip builds inside the folder that it is given, and ROCm's is read-only.
    return f'copy=$(mktemp -d) && cp -r {package} "$copy" && {pip(survey)} --force-reinstall "$copy"'


def complete_install(survey: Survey, install: RocmInstall) -> str:
    if UNPACKING in install.missing:
        return f"{python(survey)} -m rocm_sdk init"
    if install.origin == "pip":
        return f"{pip(survey)} --force-reinstall 'rocm[devel]=={install.version}'"
    if install.origin in ("conda", "distribution"):
        return f"Install the development packages for those with the {install.origin} package manager."
    # A part that is a path is where an old torch expects ROCm to be.
    link = any(part.startswith("/") for part in install.missing) and install.root != Path("/opt/rocm")
    parts = [part for part in install.missing if not part.startswith("/")]
    packages = " ".join(dict.fromkeys(rules().packages.get(part, f"{part}-dev") for part in parts))
    commands = [f"sudo ln -sT {shlex.quote(str(install.root))} /opt/rocm"] if link else []
    if packages or not link:
        commands.append(
            f"sudo apt install {packages or 'rocm-hip-sdk'}  # AMD's repository; -devel on RPM systems"
        )
    return "\n".join(commands)


def _held_release(survey: Survey) -> Version | None:
    held = parse_version(survey.python.torch.version) if survey.python.torch else None
    return held and Version(held.base_version)
