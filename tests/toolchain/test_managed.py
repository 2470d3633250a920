"""The managed toolchain on a bare machine, and beside an installed ROCm torch."""

import os
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from rocbuild.base import process
from rocbuild.base.progress import SILENT
from rocbuild.catalog.pins import AREA
from rocbuild.errors import UnavailableError
from rocbuild.host.python import PythonFacts, probe_python
from rocbuild.plan.gather import make_plan
from rocbuild.plan.host import probe_host
from rocbuild.plan.model import Request
from rocbuild.store import Store
from rocbuild.toolchain.prepare import prepare_toolchain
from rocbuild.toolchain.python import ensure_interpreter, ensure_requirements
from tests.builds import Site
from tests.host.machines import add_torch, add_venv, write
from tests.toolchain.wheels import delivered, workspace
from tests.toolchains import EXAMPLES, STORE, clang, compile_flags, managed, managed_rocm

pytestmark = [pytest.mark.compiler, pytest.mark.network]

OWN_MINOR = f"3.{sys.version_info.minor}"
OTHER_MINOR = "3.13" if OWN_MINOR == "3.12" else "3.12"


@pytest.fixture
def store(tmp_path):
    """A cache that holds the compiler and the downloads, but no torch."""
    store = Store(tmp_path / "cache")
    (store.home / AREA).mkdir(parents=True)
    llvms = [(toolchain.rocm_root / "llvm").resolve() for toolchain in (managed(), managed("7.2", "2.13.0"))]
    (store.home / "downloads").symlink_to(STORE.home / "downloads")
    for entry in (*llvms, *(STORE.home / AREA).glob("requirements-*")):
        store.path(AREA, entry.name).symlink_to(entry)
    return store


def installed_torch(folder, version, hip, abi=None):
    """An environment whose torch has one header of its own."""
    more = {"include/ATen/hip/HIPConfig.h": f"// {version}\n", "lib/libamdhip64.so": ""}
    return add_torch(add_venv(folder), version, hip, abi=abi, more=more)


def prepare_for(env, store, **flags):
    request = Request(str(EXAMPLES / "tiny.toml"), ("gfx906",), toolchain="managed", **flags)
    choice = make_plan(request, store, host=probe_host(env, store, {}, env)).toolchain
    # The real ROCm parts, without unpacking them again.
    real = managed_rocm(choice.rocm)
    if not choice.rocm_root.exists():
        choice.rocm_root.symlink_to(real)
    return prepare_toolchain(choice, ["setuptools"], store, SILENT)


def test_a_bare_machine_builds_with_nothing_of_its_own_and_then_offline(tmp_path):
    site = Site.create(tmp_path, warm=False)
    site.edit("CMakeLists.txt", '"3.10" "3.11" "3.12" "3.13" "3.14"', f'"{OTHER_MINOR}"')
    (tmp_path / "empty").mkdir()
    built = site.build(PATH=str(tmp_path / "empty"))
    assert built.code == 0, built.err
    library, _ = delivered(site)
    assert (library.archs, library.rpaths) == (("gfx906",), ())
    assert set(library.needed) >= {"libamdhip64.so.6", "libc10_hip.so"}

    # CMake also searches /usr/bin, whatever PATH says.
    build = workspace(site) / "build"
    programs = re.findall(
        r"(?m)^(?:CMAKE|_?Python)_\w+:\w+=(/.*/bin/[^/\n]+)$", (build / "CMakeCache.txt").read_text()
    )
    headers = {
        word for path in build.rglob("*.o*.d") for word in path.read_text().split() if word.endswith(".h")
    }
    assert any(f"python{OTHER_MINOR}/Python.h" in header for header in headers)
    assert any(program.endswith("/llvm-ar") for program in programs)
    own = (STORE.home, Path(sys.prefix).resolve(), tmp_path)
    used = {(build / name).resolve() for name in (*programs, *headers)}
    assert {path.name for path in used if not any(map(path.is_relative_to, own))} <= {"uname"}

    first = site.wheel().read_bytes()
    shutil.rmtree(workspace(site))
    shutil.rmtree(site.dist)
    nowhere = (tmp_path / "empty").as_uri()
    mirrors = dict.fromkeys(("PIP_INDEX_URL", "ROCBUILD_CONDA_MIRROR", "ROCBUILD_DEBIAN_MIRROR"), nowhere)
    again = site.build("--offline", PATH=str(tmp_path / "empty"), **mirrors)
    assert again.code == 0, again.err
    assert site.wheel().read_bytes() == first


@pytest.mark.parametrize("fault", ["no headers", "headers that need /usr/include", "does not run alone"])
def test_a_python_that_cannot_serve_is_replaced(tmp_path, fault):
    write(tmp_path, {"Python.h": "#include <x86_64-linux-gnu/python3/pyconfig.h>\n"})
    scripts = {
        "headers that need /usr/include": f'[ "$1" = -IBc ] && echo {tmp_path} && exit',
        "does not run alone": "exit 127",
    }
    python = (
        write(tmp_path, {"python": f'#!/bin/sh\n{scripts.get(fault, "")}\nexec {sys.executable} "$@"\n'})
        / "python"
    )
    python.chmod(0o755)
    target = PythonFacts(python, f"{OTHER_MINOR}.0", has_headers=fault != "no headers")

    chosen = ensure_interpreter(target, ">=3.10", managed().compiler, STORE, SILENT)

    assert chosen.resolve().is_relative_to(STORE.home / AREA)
    facts = probe_python(chosen, {})
    assert (facts.version.startswith(OTHER_MINOR), facts.has_headers, facts.distributions) == (True, True, {})


def test_an_engine_for_an_unknown_python_is_refused(store):
    with pytest.raises(
        UnavailableError, match=r"needs Python <3\.8 with headers, and rocbuild has only 3\.10"
    ):
        ensure_interpreter(probe_python(), "<3.8", managed().compiler, store, SILENT)


def test_missing_build_requirements_are_named_offline(store):
    with pytest.raises(UnavailableError, match="build requirements are not in the cache"):
        ensure_requirements(managed().python, ["jinja2>=1"], replace(store, offline=True), SILENT)


@pytest.mark.parametrize(
    ("version", "hip", "abi", "runtime", "flags"),
    [
        (
            "2.11.0.dev20260105+rocm7.2",
            "7.2.53211",
            None,
            7,
            {"-DROCM_VERSION=70200", "-DHIP_ENABLE_WARP_SYNC_BUILTINS"},
        ),
        (
            "2.8.0a0+gitba56102",
            "6.3.42134",
            1,
            6,
            {"-DROCM_VERSION=60300", "-DHIP_ENABLE_WARP_SYNC_BUILTINS"},
        ),
        ("2.5.1+rocm6.2.4.git1a2b3c", "6.2.41134", 0, 6, {"-DROCM_VERSION=60204", "-DHIP_NEW_TYPE_ENUMS"}),
    ],
    ids=["nightly", "from-source", "amd-wheel"],
)
def test_an_installed_rocm_torch_is_matched_without_any_index(
    tmp_path, store, version, hip, abi, runtime, flags
):
    torch = installed_torch(tmp_path / "env", version, hip, abi)

    toolchain = prepare_for(tmp_path / "env", replace(store, offline=True))

    assert (toolchain.torch / "include/ATen/hip/HIPConfig.h").read_text() == f"// {version}\n"
    assert {*flags, "-DUSE_ROCM", f"-D_GLIBCXX_USE_CXX11_ABI={int(abi != 0)}"} <= set(
        compile_flags(toolchain)
    )
    assert (toolchain.rocm_root / f"lib/libamdhip64.so.{runtime}").is_file()
    assert toolchain.hip_runtime == torch / "lib/libamdhip64.so"


def test_a_torch_that_is_installed_again_is_read_again(tmp_path, store):
    torch = installed_torch(tmp_path / "env", "2.9.1+rocm6.3", "6.3.42134")
    first = prepare_for(tmp_path / "env", store)
    assert prepare_for(tmp_path / "env", store) == first

    write(torch, {"version.py": (torch / "version.py").read_text(), "include/c10/new.h": ""})
    second = prepare_for(tmp_path / "env", store)
    assert (second.torch / "include/c10/new.h").is_file()
    assert second.pins["torch-headers"] != first.pins["torch-headers"]


def test_another_torch_than_the_installed_one_takes_nothing_from_it(tmp_path):
    installed_torch(tmp_path / "env", "2.8.0+rocm6.3", "6.3.42134")
    toolchain = prepare_for(tmp_path / "env", STORE, torch="2.9.1")
    assert (toolchain.torch, toolchain.hip_runtime) == (managed().torch, managed().hip_runtime)


@pytest.mark.parametrize(("rocm", "hip", "expected"), [("6.2.4", "6.2.41134", 5), ("7.2", "7.2.53211", 6)])
def test_code_objects_have_a_version_that_the_runtime_can_load(tmp_path, store, rocm, hip, expected):
    installed_torch(tmp_path / "env", f"2.7.1+rocm{rocm}", hip)
    toolchain = prepare_for(tmp_path / "env", store)
    source = write(tmp_path, {"k.hip": "__attribute__((global)) void k(float* x) { *x = 1; }"}) / "k.hip"
    side = ("--offload-arch=gfx906", "--offload-device-only", "--no-gpu-bundle-output", "-nogpuinc")
    compiled = clang(
        *toolchain.hip_flags, *side, "-c", source, "-o", tmp_path / "k.hsaco", toolchain=toolchain
    )
    assert compiled.ok, compiled.output
    # The ELF header's ABI version counts from code object version 2.
    assert (tmp_path / "k.hsaco").read_bytes()[8] + 2 == expected


def test_hipcc_reports_the_headers_version():
    result = process.run([managed().rocm_root / "bin/hipcc", "--version"], env={"PATH": os.defpath})
    assert result.output.startswith("HIP version: 6.4.")
    assert result.ok, result.output
