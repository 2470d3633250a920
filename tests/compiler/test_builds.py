"""The compile cache under whole builds: what a rerun compiles, on one machine and on several."""

import shutil
import socket
import subprocess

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
