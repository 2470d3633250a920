"""`--install`, with the real uv."""

import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from rocbuild.catalog.profile import BuildSettings, Profile
from rocbuild.deploy.existing_environment import check_target, install
from rocbuild.errors import CheckError, UnavailableError
from rocbuild.host.python import PythonFacts, TorchFacts
from rocbuild.plan.model import ToolchainChoice
from tests.deploy.standins import CUDA_TORCH, VERSION, Environment, engine_wheels, publish

pytestmark = pytest.mark.slow  # most run pip

only_uv = pytest.mark.parametrize("environment", ["uv"], indirect=True)
only_venv = pytest.mark.parametrize("environment", ["pip"], indirect=True)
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
    # These wheels hold no library, and verifying the install finds that out.
    assert not report.ok
    assert [finding.kind for finding in report.findings] == ["no-library", "package-missing"]
    assert "needs ROCm's torchvision, which" in report.findings[-1].message


@only_venv
def test_pips_constraints_hold(environment, index, tmp_path, monkeypatch):
    for version in ("1.13", "1.14"):
        publish(index, "sympy", version)
    (tmp_path / "pins.txt").write_text("sympy==1.13\n")
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "pins.txt"))
    environment.add_rocm_torch()
    install(engine_wheels(tmp_path, "sympy"), plan_for(environment))
    assert environment.facts().distributions["sympy"] == "1.13"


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


@only_venv
def test_a_dependency_that_wants_another_torch_changes_nothing(environment, tmp_path):
    environment.add_rocm_torch()
    before = environment.files()
    wheels = engine_wheels(tmp_path, "grammar", "wants-new-torch", torch="torch")
    with pytest.raises(UnavailableError, match=r"(?s)uv could not install.*torch>=2.10"):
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


@only_venv
def test_the_environments_own_pip_settings_hold(environment, index, tmp_path, monkeypatch):
    environment.add_rocm_torch()
    publish(index, "private", "1.0", index="own")
    (environment.python.parents[1] / "pip.conf").write_text(f"[global]\nextra-index-url = {index.url}/own\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(environment.python.parents[1] / "pyvenv.none"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path))
    install(engine_wheels(tmp_path, "private"), plan_for(environment))
    assert environment.facts().distributions["private"] == "1.0"


@only_venv
def test_an_inherited_torch_is_not_shadowed(environment, tmp_path):
    """ROCm's containers hold torch in the system's Python, and users make their environments on top."""
    system = Environment(tmp_path / "system", "pip")
    system.add_rocm_torch()
    (environment.site / "system.pth").write_text(str(system.site))
    install(engine_wheels(tmp_path, "grammar"), plan_for(environment))
    facts = environment.facts()
    assert (facts.torch.root, facts.distributions["grammar"]) == (system.site / "torch", "1.0")


@only_venv
def test_an_extra_that_does_not_resolve_is_dropped(environment, index, tmp_path):
    environment.add_rocm_torch()
    publish(index, "streamer", "1.0", ["absent; extra == 'azure'"])
    report = install(engine_wheels(tmp_path, "streamer[azure]"), plan_for(environment))
    assert "package-left-out" in [finding.kind for finding in report.findings]
    assert environment.facts().distributions["streamer"] == "1.0"
