"""`--install`, with real pip and uv."""

import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from rocbuild.base.errors import CheckError, UnavailableError
from rocbuild.catalog.profile import BuildSettings, Profile
from rocbuild.deploy.install import check_target, install
from rocbuild.host.python import PythonFacts, TorchFacts
from rocbuild.plan.model import ToolchainChoice
from tests.install.standins import CUDA_TORCH, VERSION, engine_wheels, publish

only_uv = pytest.mark.parametrize("environment", ["uv"], indirect=True)
ROCM = TorchFacts(Path("torch"), "2.9.1", "2.9.1+rocm6.3", "rocm", rocm="6.3")


def choice(target):
    return ToolchainChoice("managed", "6.3", "2.9.1", True, Path("rocm"), None, target, "")


def plan_for(environment):
    """The parts of a plan that installing reads."""
    return SimpleNamespace(
        toolchain=choice(environment.facts()),
        archs=("gfx906",),
        profile=Profile(build=BuildSettings(needs_packages=["torchvision"], needs_triton="attention")),
        install_commands=("pip install the rest",),
    )


@pytest.mark.parametrize("torch", [ROCM, replace(ROCM, rocm="6.3.4")])
def test_a_matching_target_is_accepted(torch):
    assert check_target(choice(PythonFacts(Path("python"), "3.12.0", torch=torch))) is None


@pytest.mark.parametrize(
    ("torch", "found"),
    [
        (None, "has no torch"),
        (
            replace(ROCM, kind="cuda", rocm=None, full_version="2.9.1+cu128"),
            "cu128, which is not a ROCm build",
        ),
        (replace(ROCM, version="2.9.0"), "has torch 2.9.0 for ROCm 6.3"),
        (replace(ROCM, rocm="6.4"), "has torch 2.9.1 for ROCm 6.4"),
        (replace(ROCM, rocm="7.0"), "has torch 2.9.1 for ROCm 7.0"),
        (replace(ROCM, cxx11_abi=False), "the other std::string ABI"),
    ],
)
def test_any_other_target_is_refused(torch, found):
    with pytest.raises(UnavailableError, match=f"for torch 2.9.1 with ROCm 6.3, and python .*{found}"):
        check_target(choice(PythonFacts(Path("python"), "3.12.0", torch=torch)))


def test_dependencies_come_while_torch_and_triton_stay(environment, index, tmp_path, monkeypatch):
    (tmp_path / "temporary é").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary é"))
    publish(index, "by_address", "2.0")
    direct = f"by-address @ {index.url}/files/by_address-2.0-py3-none-any.whl"
    environment.add_rocm_torch()
    before = environment.files()

    report = install(engine_wheels(tmp_path, "grammar", direct), plan_for(environment))

    assert environment.facts().distributions == {
        "torch": "2.9.1+rocm6.3",
        "pytorch-triton-rocm": "3.5.1",
        "engine": VERSION,
        "kernels": VERSION,
        "grammar": "1.0",
        "by-address": "2.0",
    }
    after = environment.files()
    assert before.items() <= after.items()
    assert after[f"engine-{VERSION}.dist-info/INSTALLER"].decode().strip() == environment.installer
    # These wheels hold no library, and verifying the install finds that out.
    assert not report.ok
    assert [finding.kind for finding in report.findings] == ["no-library", "package-missing"]
    assert "needs ROCm's torchvision, which" in report.findings[-1].message


def test_a_rebuild_replaces_the_same_version_beside_a_forked_triton(environment, index, tmp_path):
    for version in ("1.13", "1.14"):
        publish(index, "sympy", version)
    publish(index, "wants_sympy", "1.0", ["sympy"])
    environment.add_rocm_torch("sympy==1.13", triton="triton_gfx906")
    environment.add("engine", VERSION, files={"engine.py": "first build"})

    install(engine_wheels(tmp_path, "grammar", "wants-sympy", text="second build"), plan_for(environment))

    files = environment.files()
    assert (files["engine.py"], files["triton/__init__.py"]) == (b"second build", b"rocm")
    assert environment.facts().distributions["sympy"] == "1.13"


def test_a_dependency_that_wants_another_torch_changes_nothing(environment, tmp_path):
    environment.add_rocm_torch()
    before = environment.files()
    wheels = engine_wheels(tmp_path, "grammar", "wants-new-torch", torch="torch")
    with pytest.raises(UnavailableError, match=f"(?s){environment.installer} could not install.*torch>=2.10"):
        install(wheels, plan_for(environment))
    assert environment.files() == before


@only_uv
def test_a_wheel_for_another_torch_is_refused_before_any_request(environment, index, tmp_path):
    environment.add_rocm_torch()
    with pytest.raises(UnavailableError, match=r"requires torch==2.9.1\+rocm6.4, and .* has 2.9.1\+rocm6.3"):
        install(engine_wheels(tmp_path, "grammar", torch="torch==2.9.1+rocm6.4"), plan_for(environment))
    assert index.requests == []


@only_uv
def test_a_torch_that_changed_during_the_build_is_noticed(environment, tmp_path):
    environment.add_rocm_torch()
    plan = plan_for(environment)
    (environment.site / "torch/version.py").write_text(CUDA_TORCH.format("2.9.1"))
    with pytest.raises(UnavailableError, match="not a ROCm build"):
        install(engine_wheels(tmp_path), plan)


@only_uv
def test_a_setting_that_sends_the_wheels_elsewhere_is_noticed(environment, tmp_path):
    environment.add_rocm_torch()
    (tmp_path / "uv.toml").write_text("[pip]\ntarget = 'elsewhere'\nno-deps = true\n")
    with pytest.raises(CheckError, match="does not find engine"):
        install(engine_wheels(tmp_path), plan_for(environment))


@only_uv
def test_an_environment_of_uvs_is_served_by_pip_when_uv_is_gone(environment, tmp_path, monkeypatch):
    environment.add_rocm_torch()
    monkeypatch.setenv("PATH", str(tmp_path))
    install(engine_wheels(tmp_path), plan_for(environment))
    assert environment.files()[f"engine-{VERSION}.dist-info/INSTALLER"] == b"pip\n"
