"""The install commands, run with the real pip against two indexes made of folders."""

import os
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import pip

from rocbuild.base.resources import data_file
from tests.host.machines import add_venv, write
from tests.plan.situations import LAYOUT, PYTHON, host, install, plan


def publish(index, name, version, files=(), requires=()):
    stem = f"{name.replace('-', '_')}-{version}"
    wheel = f"{stem}-py3-none-any.whl"
    write(index / name, {"index.html": f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>'})
    needs = "".join(f"Requires-Dist: {need}\n" for need in requires)
    content = {
        **dict(files),
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{stem}.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(index / name / wheel, "w") as archive:
        for path, text in content.items():
            archive.writestr(path, text)


def test_the_commands_for_an_mi50():
    index = "--index-url https://download.pytorch.org/whl/rocm6.3"
    assert [command.removeprefix("python -m pip install ") for command in plan().install_commands] == [
        f"{index} torch==2.9.0+rocm6.3 torchvision==0.24.0+rocm6.3 pytorch-triton-rocm==3.5.0",
        "--no-deps triton==3.5.0",
        f"--no-deps --force-reinstall {index} pytorch-triton-rocm==3.5.0",
        "amdsmi==6.3.3",
    ]


def test_amdsmi_follows_the_machines_rocm_and_not_torchs():
    made = plan(host(installs=[install("6.3.3", "/cache/rocm-6.3"), install("6.4.1")]))
    assert (made.toolchain.rocm, made.install_commands[-1].split()[-1]) == ("6.3", "amdsmi==6.4.3")


def test_a_newer_rocm_has_another_triton_and_ships_amdsmi_itself():
    on = host(installs=[install("7.2.4", "/my rocm")])
    torch, amdsmi = plan(on, torch="2.14.0", layout=replace(LAYOUT, requires=())).install_commands
    assert torch.endswith("torch==2.14.0+rocm7.2 torchvision==0.29.0+rocm7.2 triton-rocm==3.8.0")
    assert "'/my rocm/share/amd_smi/.'" in amdsmi


def test_installing_the_engine_afterwards_leaves_the_rocm_triton_in_place(tmp_path, monkeypatch):
    rocm, usual = tmp_path / "rocm6.3", tmp_path / "usual"
    publish(rocm, "torch", "2.9.0+rocm6.3", requires=["pytorch-triton-rocm==3.5.0"])
    publish(rocm, "torchvision", "0.24.0+rocm6.3", requires=["torch==2.9.0"])
    publish(rocm, "pytorch-triton-rocm", "3.5.0", {"triton/__init__.py": "rocm"})
    publish(usual, "triton", "3.5.0", {"triton/__init__.py": "cuda"})
    publish(usual, "amdsmi", "6.3.3")
    publish(usual, "xgrammar", "0.1.25", requires=["torch", "triton"])
    table = (
        data_file("torch-pairs.toml")
        .read_text()
        .replace("https://download.pytorch.org/whl", tmp_path.as_uri())
    )
    monkeypatch.setenv("ROCBUILD_DATA_DIR", str(write(tmp_path, {"torch-pairs.toml": table})))
    site, python = add_venv(tmp_path / "my env"), tmp_path / "my env/bin/python"
    (site / "pip").symlink_to(Path(pip.__file__).parent)

    commands = plan(host(python=replace(PYTHON, executable=python)), python=python).install_commands
    script = " && ".join([*commands, f"'{python}' -m pip install xgrammar"])
    env = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": usual.as_uri(),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_CACHE_DIR": "1",
        "PYTHONPYCACHEPREFIX": str(tmp_path / "bytecode"),
    }
    result = subprocess.run(["/bin/sh", "-c", script], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert (site / "xgrammar-0.1.25.dist-info").is_dir()
    assert (site / "triton/__init__.py").read_text() == "rocm"
