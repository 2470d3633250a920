"""The files that go into a wheel, beside really compiled extensions."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from rocbuild.base import process
from rocbuild.errors import CheckError
from rocbuild.fallbacks import SCHEMAS_FILE, add_fallbacks
from tests.toolchains import clang, managed

pytestmark = pytest.mark.slow

SCHEMAS = {"_C::relu_squared": "relu_squared(Tensor! result, Tensor input) -> ()"}

USER_CODE = """
import sys
import engine
assert "torch" not in sys.modules

import engine._moe_C
import torch
out = torch.zeros(2)
torch.ops._C.relu_squared(out, torch.tensor([-2.0, 3.0]))
print(out.tolist(), hasattr(torch.ops._C, "native"))

import engine._C
print(engine._C.__doc__, engine._C is sys.modules["engine._C"], hasattr(torch.ops._C, "native"))

try:
    import engine._gone_C
except ImportError as error:
    print(type(error).__name__, "engine._gone_C" in sys.modules)
"""


def compile_extension(package, name, owns_namespace):
    where = "import sysconfig; print(sysconfig.get_path('include'))"
    include = process.run([managed().python, "-c", where], env={}).output.strip()
    libtorch = Path(find_spec("torch").origin).with_name("lib") / "libtorch_cpu.so"
    source = Path(__file__).with_name("extension.c")
    flags = ["-shared", "-fPIC", f"-I{include}", f"-DNAME={name}", f"-DOWNER={int(owns_namespace)}"]
    result = clang(*flags, libtorch, "-xc", source, "-o", package / f"{name}.abi3.so")
    assert result.ok, result.output


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "engine"
    folder.mkdir()
    (folder / "__init__.py").write_text("")
    return folder


@pytest.mark.compiler
@pytest.mark.network
def test_importing_any_extension_registers_the_fallbacks_without_a_clash(package):
    compile_extension(package, "_C", owns_namespace=True)
    compile_extension(package, "_moe_C", owns_namespace=False)
    (package / "_gone_C.abi3.so").touch()
    add_fallbacks(package, ["_C", "_moe_C", "_gone_C"], SCHEMAS)
    (package / "_gone_C.abi3.so").unlink()

    result = process.run([sys.executable, "-c", USER_CODE], env=os.environ, cwd=package.parent)
    assert result.output.splitlines() == [
        "[0.0, 9.0] False",
        "compiled True True",
        "ModuleNotFoundError False",
    ]


def test_only_built_extensions_get_a_loader_and_no_engine_file_changes(package):
    (package / "_C.cpython-312-x86_64-linux-gnu.so").touch()
    for _ in range(2):
        add_fallbacks(package, ["_C", "_moe_C"], SCHEMAS)
    assert sorted(path.relative_to(package).as_posix() for path in package.rglob("*.py")) == [
        "_C/__init__.py",
        "__init__.py",
        "_rocbuild_fallbacks.py",
    ]
    assert (package / "__init__.py").read_text() == ""
    assert json.loads((package / SCHEMAS_FILE).read_text()) == SCHEMAS


def test_nothing_to_replace_writes_nothing(package):
    add_fallbacks(package, ["_C"], {})
    assert [path.name for path in package.iterdir()] == ["__init__.py"]


@pytest.mark.parametrize(
    ("schemas", "words"),
    [
        (SCHEMAS, "engine holds no extension"),
        ({"_C::relu_squared": "relu_squared(Tensor input) -> Tensor"}, "No fallback fits _C::relu_squared"),
    ],
)
def test_fallbacks_that_could_not_work_are_refused(package, schemas, words):
    with pytest.raises(CheckError, match=words):
        add_fallbacks(package, ["_C"], schemas)
    assert [path.name for path in package.iterdir()] == ["__init__.py"]
