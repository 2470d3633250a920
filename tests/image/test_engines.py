"""A real engine, in an image whose base has no Python and no compiler."""

import pytest

from tests.deploy.rocm_index import rocm_index, serving
from tests.driver.support import succeeded
from tests.image.containers import Container, push_base, system_files

pytestmark = [pytest.mark.engine, pytest.mark.compiler, pytest.mark.network, pytest.mark.timeout(7200)]

INSIDE = """
import amdsmi, torch, aphrodite_kernels._C, aphrodite.endpoints.openai.api_server
from triton.runtime.build import compile_module_from_src

launcher = '''#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "launcher"};
PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&module); }'''
print(torch.ops._C.rms_norm, compile_module_from_src(launcher, "launcher").__name__)
"""


def check_image_of(folder, cli, registry, scratch):
    base = push_base(f"{registry}/bare", system_files(), scratch)
    command = ("image", folder, "--base", base, "--to", f"{registry}/aphrodite", "--json")
    first, second = (succeeded(cli(*command)).json for _ in range(2))
    assert first["digest"] == second["digest"]
    container = Container(first["name"], scratch)
    assert container.config["Entrypoint"][1:5] == [
        "/opt/rocbuild/bin/aphrodite",
        "run",
        "--host",
        "127.0.0.1",
    ]
    assert container.run("python", "-c", INSIDE).endswith("_C.rms_norm launcher\n")


def test_aphrodite_imports_and_triton_compiles_inside(aphrodite_wheels, cli, registry, tmp_path):
    with serving(rocm_index(aphrodite_wheels)) as index:
        succeeded(
            cli("install", aphrodite_wheels[0].parent, "--into", tmp_path / "env", "--torch-index", index)
        )
    check_image_of(tmp_path / "env", cli, registry, tmp_path)
