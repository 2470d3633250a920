import os
import platform
import sys
from pathlib import Path

import pytest

from rocbuild.errors import InputError
from rocbuild.host.python import probe_python, read_torch
from tests.host.machines import add_torch, add_venv, write


def test_the_real_cpu_torch_is_recognised():
    facts = probe_python(Path(sys.executable))
    assert facts.version == platform.python_version()
    assert (facts.torch.version, facts.torch.cxx11_abi, facts.torch.has_headers) == ("2.13.0", True, True)
    assert facts.rocm_torch is None
    assert facts.distributions["pytest"] == pytest.__version__


def test_an_environment_is_read_without_importing_or_writing(tmp_path):
    site = add_venv(tmp_path / "my env")
    add_torch(site, more={"lib/rocblas/library/TensileLibrary_lazy_gfx906.dat": ""})
    write(
        site, {"pytorch_triton_rocm-3.5.1.dist-info/METADATA": "", "noisy.pth": "import sys; print('hello')"}
    )
    before = sorted(tmp_path.rglob("*"))
    facts = probe_python(tmp_path / "my env", {})
    assert facts.executable == tmp_path / "my env/bin/python"
    assert (facts.rocm_torch.rocm, facts.rocm_torch.rocblas_archs) == ("6.3", ("gfx906",))
    assert facts.distributions == {"pytorch-triton-rocm": "3.5.1"}
    assert sorted(tmp_path.rglob("*")) == before


def test_the_default_is_the_active_environment_but_not_condas_base(tmp_path):
    add_venv(tmp_path)
    assert probe_python(None, {"VIRTUAL_ENV": str(tmp_path)}).prefix == tmp_path
    base = {"CONDA_PREFIX": str(tmp_path), "CONDA_DEFAULT_ENV": "base"}
    assert probe_python(None, base).executable == Path(sys.executable)
    assert probe_python(Path("python"), {"PATH": str(tmp_path / "bin")}).prefix == tmp_path


@pytest.mark.parametrize(
    ("version", "hip", "abi", "expected"),
    [
        ("2.5.1+rocm6.2", "6.2.41133-dd7f95766", 0, ("2.5.1", "6.2", False)),
        ("2.6.0+rocm6.2.4", "6.2.41134-65d174c3e", 1, ("2.6.0", "6.2.4", True)),
        ("2.6.0+rocm6.1", "6.1.40091-a8dbc0c19", None, ("2.6.0", "6.1", False)),
        ("2.5.1+rocm6.4.1.git1ded221d", "6.4.43483-a187df25c", 1, ("2.5.1", "6.4.1", True)),
        ("2.7.0a0+git6c0e746", "6.3.42134-a9a80e791", None, ("2.7.0a0", "6.3", True)),
        ("2.15.0+rocm10.0", "7.15.26333", None, ("2.15.0", "10.0", True)),
    ],
)
def test_rocm_torch_builds(tmp_path, version, hip, abi, expected):
    torch = read_torch(add_torch(tmp_path, version, hip, abi=abi))
    assert (torch.kind, torch.version, torch.rocm, torch.cxx11_abi) == ("rocm", *expected)


def test_a_cuda_torch(tmp_path):
    torch = read_torch(add_torch(tmp_path, "2.9.1+cu128", hip=None, cuda="12.8"))
    assert (torch.kind, torch.rocm, torch.cuda) == ("cuda", None, "12.8")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "no Python at"),
        ("notes", "not a program"),
        ("broken", "not a working Python: no libpython"),
    ],
)
def test_what_is_not_a_python_is_refused(tmp_path, name, message):
    write(tmp_path, {"notes": "", "broken": "#!/bin/sh\necho no libpython >&2; exit 127"})
    (tmp_path / "broken").chmod(0o755)
    with pytest.raises(InputError, match=message):
        probe_python(tmp_path / name, {"PATH": os.defpath})
