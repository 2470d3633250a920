"""Installed distributions: what Python would really import, which is not always what was installed."""

import sys

import pytest

from rocbuild.base import process
from rocbuild.errors import InputError
from rocbuild.verify import verify
from tests.binary.samples import write_wheel
from tests.verify.support import faults, only, write

pytestmark = [pytest.mark.compiler, pytest.mark.network]

OWN_SUFFIX = f".cpython-3{sys.version_info.minor}-x86_64-linux-gnu.so"
CALLER = "import torch\nOP = torch.ops._C.fresh\n"
PROJECT = '[project]\nname = "demo"\nversion = "1.0"\n'


@pytest.fixture
def fresh(samples):
    return samples.with_ops("_C::fresh")


@pytest.fixture
def old(samples):
    return samples.with_ops("_C::old")


@pytest.fixture
def demo(active, tmp_path, fresh, samples):
    active.add_torch_for(fresh, samples)
    files = {"demo/__init__.py": CALLER, "demo/_C.abi3.so": fresh}
    active.install(write_wheel(tmp_path, files, "demo_engine"))
    return active.site / "demo"


@pytest.mark.parametrize("name", ["demo-engine", "Demo_Engine"])
def test_by_name(demo, name):
    report = verify(name)
    assert (report.ok, report.ops) == (True, ("_C::fresh",))


def test_a_mistyped_name(demo):
    with pytest.raises(InputError, match="No such wheel or folder exists, and aphrodite is not installed"):
        verify("aphrodite")
    with pytest.raises(InputError, match=r"Did you mean demo-engine\?"):
        verify("demo-engin")


def test_with_python_a_name_is_not_the_folder_of_that_name(demo, active, tmp_path, monkeypatch):
    (tmp_path / "demo-engine").mkdir()
    monkeypatch.chdir(tmp_path)
    assert verify("demo-engine", python=active.python).ops == ("_C::fresh",)


def test_an_engines_other_distribution_is_found(active, tmp_path, fresh):
    active.install(write_wheel(tmp_path, {"aphrodite/__init__.py": ""}, "aphrodite_engine", "0.10.0"))
    active.install(write_wheel(tmp_path, {"aphrodite_kernels/_C.so": fresh}, "aphrodite_kernels", "0.0.1"))
    for name in ("aphrodite-engine", "aphrodite"):
        report = verify(name)
        assert (report.engine, report.version, report.ops) == ("aphrodite", "0.10.0", ("_C::fresh",))


def test_a_stale_library_that_python_prefers(demo, old):
    write(demo, {f"_C{OWN_SUFFIX}": old})
    report = verify("demo-engine")
    assert report.ops == ("_C::old",)
    assert {("op-missing", "error"), ("stale-library", "warning")} <= {*faults(report)}


@pytest.mark.parametrize(
    ("name", "reason"), [("_C.so", "is hidden by"), ("_C.cpython-38-x86_64-linux-gnu.so", "another Python")]
)
def test_a_stale_library_that_python_passes_over(demo, old, name, reason):
    write(demo, {name: old})
    report = verify("demo-engine")
    assert (report.ok, report.ops) == (True, ("_C::fresh",))
    assert reason in only(report, "stale-library").message


def test_an_installed_library_that_is_gone(demo):
    (demo / "_C.abi3.so").unlink()
    report = verify("demo-engine")
    assert (report.ok, report.complete) == (False, False)
    assert "does not exist" in only(report, "incomplete").message


@pytest.mark.parametrize("package", ["demo", "src/demo"], ids=["finder", "pth"])
def test_an_editable_install_by_pip(active, tmp_path, fresh, old, package, samples):
    files = {"pyproject.toml": PROJECT, f"{package}/__init__.py": CALLER, f"{package}/_C.abi3.so": fresh}
    project = write(tmp_path / "my checkout", {**files, "build/lib/demo/_C.abi3.so": old})
    active.borrow_test_packages()
    options = ("--no-build-isolation", "--no-deps", "--no-index", "--disable-pip-version-check")
    result = process.run([active.python, "-m", "pip", "install", *options, "-e", project], env={})
    assert result.ok, result.output
    (active.site / "borrowed.pth").unlink()
    active.add_torch_for(fresh, samples)
    assert (verify("demo").ok, verify("demo").ops) == (True, ("_C::fresh",))

    write(project, {f"{package}/_C.abi3.so": old})
    assert only(verify("demo"), "op-missing").file == "demo/__init__.py"


def test_a_checkout_after_setup_py_develop(active, tmp_path, fresh):
    metadata = {
        "vllm.egg-info/PKG-INFO": "Name: vllm\nVersion: 0.7.3\n",
        "vllm.egg-info/top_level.txt": "vllm\n",
    }
    project = write(tmp_path / "checkout", {**metadata, "vllm/__init__.py": "", "vllm/_C.abi3.so": fresh})
    write(active.site, {"easy-install.pth": f"{project}\n"})
    for report in (verify("vllm"), verify(project)):
        assert (report.engine, report.version, report.ops) == ("vllm", "0.7.3", ("_C::fresh",))
