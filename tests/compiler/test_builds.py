"""The compile cache under whole builds: what a rerun compiles, on one machine and on several."""

import shutil
import socket
import subprocess
import zipfile

import pytest

from benchmarks.comparison import device_code, libraries
from rocbuild.binary import read_library
from tests.builds import SOFT_CAP, Site

pytestmark = pytest.mark.compiler

PATCH = f"""--- a/{SOFT_CAP}
+++ b/{SOFT_CAP}
@@ -6 +6 @@
-  logits[blockIdx.x] = cap * tanhf(logits[blockIdx.x] / cap);
+  logits[blockIdx.x] = cap;
"""


def build(site, *options, **env):
    built = site.build("--json", *options, **env)
    assert built.code == 0, built.out + built.err
    return built.json


def code(answer):
    (library,) = libraries(answer["wheels"]).values()
    return device_code(library)


def kernels(answer):
    (library,) = libraries(answer["wheels"]).values()
    return read_library(library).kernels


def test_a_rerun_compiles_what_changed_and_nothing_else(tmp_path):
    site = Site.create(tmp_path)
    original = code(build(site))
    again = build(site)["compiles"]
    assert (again["device"], again["host"], again["cached"]) == ({}, 0, 0)

    (tmp_path / "cap.diff").write_text(PATCH)
    patched = build(site, "--patch", tmp_path / "cap.diff")
    assert (patched["compiles"]["device"], patched["compiles"]["host"]) == ({"gfx906": 1}, 1)
    assert code(patched) != original

    shutil.rmtree(site.store.home / "builds")
    restored = build(site)
    assert (restored["compiles"]["device"], restored["compiles"]["host"]) == ({}, 0)
    assert code(restored) == original


def test_another_torch_shares_nothing(tmp_path):
    compiles = build(Site.create(tmp_path), "--torch", "2.9.0", "--only-arch", "gfx906")["compiles"]
    assert (compiles["device"], compiles["cached"]) == ({"gfx906": 2}, 0)


def test_a_new_header_that_hides_another_is_read(tmp_path):
    site = Site.create(tmp_path)
    (site.engine / "csrc/hip").mkdir()
    (site.engine / "csrc/hip/hip_runtime.h").write_text("#error the new header was read\n")
    failed = site.build("--only-arch", "gfx906")
    assert failed.code == 5
    assert "the new header was read" in failed.err


def test_another_include_path_in_the_profile_is_read(tmp_path):
    site = Site.create(tmp_path, torch_headers=False)
    with (site.engine / SOFT_CAP).open("a") as source:
        source.write('#include <name.h>\nextern "C" __global__ void NAME() {}\n')
    profile = site.profile.read_text()
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "name.h").write_text(f"#pragma once\n#define NAME {name}\n")
        site.profile.write_text(f'{profile}\n[build.env]\nCPATH = "{tmp_path / name}"\n')
        assert name in kernels(build(site))


def test_nothing_of_an_earlier_run_outlives_an_edit(tmp_path):
    site = Site.create(tmp_path)
    (site.engine / "csrc/extra.cu").write_text(
        '#include <cuda_runtime.h>\nextern "C" __global__ void NAME() {}\n'
    )
    site.edit("CMakeLists.txt", f'"{SOFT_CAP}"', f'"{SOFT_CAP}" "csrc/extra.cu"')
    default = (
        'set(NAME first CACHE STRING "")\n'
        "set_property(SOURCE ${CMAKE_BINARY_DIR}/csrc/extra.hip PROPERTY COMPILE_DEFINITIONS NAME=${NAME})\n"
    )
    site.edit("CMakeLists.txt", "set(TINY_EXT_SRC", default + "set(TINY_EXT_SRC")
    names = {"first", "second", "third"}
    assert names & kernels(build(site)) == {"first"}

    site.edit("CMakeLists.txt", "NAME first", "NAME second")
    assert names & kernels(build(site)) == {"second"}

    # hipify writes no copy of a source that needs no translation.
    site.edit("csrc/extra.cu", "cuda_runtime.h", "hip/hip_runtime.h")
    site.edit("csrc/extra.cu", "NAME", "third")
    assert names & kernels(build(site)) == {"third"}


def test_a_wheel_that_ships_kernel_sources_ships_the_edited_ones(tmp_path):
    site = Site.create(tmp_path)
    (site.engine / "csrc/notes.txt").write_text("before")
    site.edit("pyproject.toml", '["tiny_engine"]', '["tiny_engine", "csrc"]\npackage-data.csrc = ["*.txt"]')
    build(site)
    site.edit("csrc/notes.txt", "before", "after")
    with zipfile.ZipFile(*build(site)["wheels"]) as wheel:
        assert wheel.read("csrc/notes.txt") == b"after"


@pytest.fixture
def redis(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        assert any("Ready to accept connections" in line for line in server.stdout)
        yield f"redis://127.0.0.1:{port}"
        server.kill()


def test_two_workers_compile_an_arch_each_and_a_third_assembles(tmp_path, redis):
    archs = ("gfx906", "gfx1100")
    options = ("--arch", ",".join(archs))
    for arch in archs:
        worker = Site.create(tmp_path / arch, warm=False, torch_headers=False)
        compiles = build(worker, *options, "--only-arch", arch, ROCBUILD_REMOTE_CACHE=redis)["compiles"]
        assert (compiles["device"], compiles["host"]) == ({arch: 2}, 0)

    assembler = Site.create(tmp_path / "assembler", warm=False, torch_headers=False)
    assembled = build(assembler, *options, ROCBUILD_REMOTE_CACHE=redis)
    assert (assembled["compiles"]["device"], assembled["compiles"]["whole"]) == ({}, 0)
    assert assembler.run("verify", assembler.wheel(), "--json").json["archs"] == sorted(archs)
