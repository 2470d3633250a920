"""Surveying this machine. Files are read and the target Python is asked for its paths; nothing is changed."""

import os
import shutil
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from rocbuild.doctor import libraries
from rocbuild.doctor.rules import rules
from rocbuild.doctor.survey import Absence, ClosedDevice, Disk, Survey
from rocbuild.host import files
from rocbuild.host.cards import Card
from rocbuild.plan.host import probe_host
from rocbuild.store import Store

_AMD = "0x1002"
_GPU_CLASSES = ("0x03", "0x12")  # display controllers and processing accelerators


def _may_open(device: Path) -> bool:
    # Opening /dev/kfd would register a process with the driver.
    return os.access(device, os.R_OK | os.W_OK)


def survey_machine(
    python: Path | None,
    cache: Path,
    environ: Mapping[str, str] = os.environ,
    root: Path = Path("/"),
    may_open: Callable[[Path], bool] = _may_open,
) -> Survey:
    host = probe_host(python, Store(cache), environ, root)
    target, installs = host.python, host.installs
    container = bool(files.find(root, *rules().places.containers) or environ.get("KUBERNETES_SERVICE_HOST"))
    amdsmi = libraries.find_amdsmi(target, installs, environ, root)
    return Survey(
        **vars(host),
        absence=_absence(root, container),
        platform=sysconfig.get_platform(),
        container=container,
        closed_devices=tuple(_closed_devices(host.cards, root, environ, may_open)),
        torch_targets=libraries.torch_targets(target.rocm_torch.root) if target.rocm_torch else None,
        torch_has_runtime=libraries.torch_has_runtime(target),
        rocblas_archs=libraries.find_rocblas(target, installs, environ),
        amdsmi=amdsmi,
        shadow=libraries.find_shadow(target, installs, amdsmi, environ, root),
        disk=_disk(cache),
    )


def _absence(root: Path, container: bool) -> Absence:
    if files.find(root, "dev/dxg"):
        return "wsl"
    on_the_bus = any(
        files.read(device / "vendor").strip() == _AMD
        and files.read(device / "class").startswith(_GPU_CLASSES)
        for device in files.find(root, "sys/bus/pci/devices/*")
    )
    if not on_the_bus:
        return "no-card"
    return "not-passed-in" if container else "no-driver"


def _closed_devices(
    cards: Sequence[Card], root: Path, environ: Mapping[str, str], may_open: Callable[[Path], bool]
) -> Iterator[ClosedDevice]:
    if not cards:
        return
    nodes = [f"dev/dri/renderD{card.render_minor}" for card in cards if card.render_minor]
    for name in ("dev/kfd", *nodes):
        if not files.find(root, name):
            yield ClosedDevice(f"/{name}", exists=False)
        elif not may_open(root / name):
            group, members = _group((root / name).stat().st_gid, root)
            yield ClosedDevice(f"/{name}", True, group, environ.get("USER") in members)


def _group(number: int, root: Path) -> tuple[str, list[str]]:
    for line in files.read(root / "etc/group").splitlines():
        match line.split(":"):
            case [name, _, gid, members] if gid == str(number):
                return name, members.split(",")
    return str(number), []


def _disk(cache: Path) -> Disk | None:
    """The cache may not exist yet, and will then lie on the disk of its nearest ancestor."""
    for folder in (cache, *cache.parents):
        try:
            return Disk(cache, shutil.disk_usage(folder).free)
        except OSError:
            continue
    return None
