"""A machine laid out in a folder. It starts healthy, and each test breaks one thing."""

import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pytest

from rocbuild.cli import doctor
from rocbuild.doctor import survey_machine
from tests.host.machines import add_cards, add_rocm, add_torch, add_venv, write
from tests.toolchains import clang, managed

TORCH_ARCHS = ("gfx906", "gfx908", "gfx1030", "gfx1100")
MI50, MI100, RX_6700, RX_7900_XTX, RAPHAEL = 90006, 90008, 100301, 110000, 100306
WRAPPER = """
amdsmi_init = _libraries['libamd_smi.so'].amdsmi_init
try:
    amdsmi_later = _libraries['libamd_smi.so'].amdsmi_later
except AttributeError:
    pass
"""


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    """Really compiled: torch's GPU library, an old and a new libstdc++, and amdsmi's, which needs the new."""
    folder = tmp_path_factory.mktemp("libraries")
    write(
        folder,
        {
            "torch.hip": 'extern "C" __attribute__((global)) void fill(float* out) { *out = 1; }',
            "std.cpp": 'extern "C" { void early() {} void late() {} }',
            "old.map": "GLIBCXX_3.4.9 { early; }; GLIBCXX_3.4.29 { late; };",
            "new.map": "GLIBCXX_3.4.9 { early; }; GLIBCXX_3.4.30 { late; };",
            "smi.cpp": 'extern "C" { void late(); void amdsmi_init() { late(); } }',
        },
    )
    hip = [*managed().hip_flags, "-include", "hip/hip_runtime.h", "-no-hip-rt"]
    commands = {
        "torch.so": [*hip, *(f"--offload-arch={arch}" for arch in TORCH_ARCHS), "torch.hip"],
        "old.so": ["-Wl,-soname,libstdc++.so.6,--version-script=old.map", "std.cpp"],
        "new.so": ["-Wl,-soname,libstdc++.so.6,--version-script=new.map", "std.cpp"],
        "smi.so": ["smi.cpp", "new.so"],
    }
    for name, arguments in commands.items():
        result = clang(*managed().flags, "-shared", "-fPIC", "-nostdlib", *arguments, "-o", name, cwd=folder)
        assert result.ok, result.output
    return folder


@pytest.fixture(scope="session")
def empty_venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    return folder, add_venv(folder).relative_to(folder)


@dataclass
class LaidOut:
    root: Path
    site: Path
    libraries: Path
    environ: dict = field(default_factory=lambda: {"USER": "ada"})
    forbidden: set = field(default_factory=set)

    def cards(self, *versions):
        add_cards(self.root, *versions)
        write(self.root / "dev", {"kfd": "", **{f"dri/renderD{128 + n}": "" for n in range(len(versions))}})

    def torch(self, version="2.9.1+rocm6.3", hip="6.3.42134", rocblas=TORCH_ARCHS, **more):
        self.remove(self.site / "torch")
        kernels = {f"lib/rocblas/library/TensileLibrary_lazy_{arch}.dat": "" for arch in rocblas}
        self.copy(
            "torch.so", add_torch(self.site, version, hip, more=kernels, **more) / "lib/libtorch_hip.so"
        )

    def package(self, name, version):
        self.remove(*self.site.glob(f"{name}-*"))
        (self.site / f"{name}-{version}.dist-info").mkdir()

    def copy(self, library, to):
        (self.root / to).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(self.libraries / library, self.root / to)

    def remove(self, *paths):
        for path in (self.root / path for path in paths):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


@pytest.fixture
def machine(tmp_path, libraries, empty_venv):
    """ROCm 6.3 with its torch, Triton and amdsmi, and no card yet."""
    shutil.copytree(empty_venv[0], tmp_path / "venv", symlinks=True)
    machine = LaidOut(tmp_path, tmp_path / "venv" / empty_venv[1], libraries)
    add_rocm(tmp_path / "opt/rocm")
    write(tmp_path, {"proc/meminfo": "MemTotal: 67108864 kB\nMemAvailable: 33554432 kB\n"})
    write(machine.site, {"amdsmi/amdsmi_wrapper.py": WRAPPER})
    machine.copy("smi.so", "opt/rocm/lib/libamd_smi.so")
    machine.copy("new.so", "usr/lib/x86_64-linux-gnu/libstdc++.so.6")
    machine.torch()
    for name, version in {"pip": "25.0", "pytorch_triton_rocm": "3.5.1", "amdsmi": "6.3.3"}.items():
        machine.package(name, version)
    return machine


@dataclass
class Verdict:
    code: int
    json: dict

    @property
    def answers(self):
        return self.json["can_build"], self.json["can_run"]

    @property
    def found(self):
        return [f"{each['severity']} {each['kind']}" for each in self.json["findings"]]

    @property
    def fix(self):
        return self.json["findings"][0]["fix"]


@pytest.fixture
def verdict(cli):
    def run(*arguments):
        outcome = cli("doctor", "--json", *arguments)
        return Verdict(outcome.code, outcome.json)

    return run


@pytest.fixture
def examine(machine, verdict, monkeypatch):
    """Run the command on the laid-out machine. Tests may run as root, whom no file mode stops."""

    def may_open(device):
        return device.name not in machine.forbidden

    survey = partial(survey_machine, environ=machine.environ, root=machine.root, may_open=may_open)
    monkeypatch.setattr(doctor, "survey_machine", survey)
    free_disk(monkeypatch, 100)
    return partial(verdict, "--python", machine.root / "venv")


def free_disk(monkeypatch, gigabytes):
    usage = shutil.disk_usage("/")._replace(free=gigabytes << 30)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
