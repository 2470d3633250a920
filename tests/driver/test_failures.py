"""Failures that are not a kernel's fault: each names its cause, drops nothing and delivers nothing."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from rocbuild.driver import failures
from rocbuild.driver.delivery import deliver
from rocbuild.errors import UnavailableError
from tests.builds import ACTIVATION, SOFT_CAP, Site, finish
from tests.deploy.standins import Environment
from tests.driver.support import REAL_BUILDS, ROCBUILD, UNPRIVILEGED, listing, member, succeeded
from tests.toolchains import clang

pytestmark = REAL_BUILDS


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    site = Site.create(tmp_path_factory.mktemp("site"))
    log = Path(succeeded(site.build("--json")).json["log"])
    return site, log


@pytest.fixture
def site(built, tmp_path):
    """One workspace serves every test, as it would serve a user who keeps trying."""
    site, _ = built
    shutil.rmtree(site.dist, ignore_errors=True)
    shutil.copytree(site.engine, tmp_path / "engine")
    yield site
    shutil.copytree(tmp_path / "engine", site.engine, dirs_exist_ok=True)


def kinds(run):
    return [found["kind"] for found in run.json["findings"]]


def test_a_read_only_output_folder_is_refused_before_any_work(site):
    site.dist.mkdir(mode=0o555)
    refused = finish(site.start(rocbuild=(*UNPRIVILEGED, *ROCBUILD)))
    assert refused.code == 2
    assert f"Cannot write to {site.dist}: Permission denied" in refused.err
    assert "toolchain" not in refused.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-o /dev/null", "/dev/null: it is not a folder"),
        ("--only-arch gfx908", "one of the build's archs: gfx906"),
        ("--compile-only --plain", "nothing for --compile-only to fill"),
        ("--compile-only --install", "nothing to --install"),
        ("--locked /dev/null", "/dev/null"),
    ],
)
def test_options_that_cannot_work(site, options, cause):
    refused = site.build(*options.split())
    assert refused.code == 2
    assert cause in refused.err


def test_install_refuses_an_environment_without_rocm_torch_before_building(site):
    refused = site.build("--install")
    assert (refused.code, listing(site.dist)) == (3, [])
    assert "Cannot install" in refused.err


def test_install_finds_that_the_installed_engine_cannot_load(site, tmp_path):
    """This torch is the right one by name, and has no libraries."""
    environment = Environment(tmp_path / "env", "pip")
    environment.add_rocm_torch()
    environment.add("packaging", "25.0")
    before = environment.files()
    failed = site.build("--install", "--python", environment.python, "--json")
    after = environment.files()
    assert (failed.code, kinds(failed)[0]) == (1, "torch-abi")
    assert after["tiny_engine/_C.abi3.so"] == member(site.wheel(), "_C.abi3.so")
    assert before.items() <= after.items()


def test_an_output_folder_that_cannot_take_the_wheel_gets_no_part_of_it(site):
    site = replace(site, traced=True)
    succeeded(site.build())
    obstacle = site.wheel()
    obstacle.unlink()
    obstacle.mkdir()
    failed = site.build()
    assert (failed.code, listing(site.dist)) == (3, [obstacle.name])
    assert f"Cannot write the wheels to {site.dist}: Is a directory" in failed.err
    obstacle.rmdir()
    assert "up to date" in succeeded(site.build()).out


@pytest.mark.parametrize("nameless_files", [True, False], ids=["local", "nfs"])
def test_sibling_wheels_arrive_together_or_not_at_all(tmp_path, nameless_files, monkeypatch):
    if not nameless_files:
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # what a kernel without them makes of the flag
    wheels, dist = [tmp_path / "a.whl", tmp_path / "b.whl"], tmp_path / "dist"
    wheels[0].write_bytes(b"a")
    with pytest.raises(UnavailableError):
        deliver(wheels, dist)
    assert listing(dist) == []
    wheels[1].write_bytes(b"b")
    assert [path.read_bytes() for path in deliver(wheels, dist)] == [b"a", b"b"]
    assert listing(dist) == ["a.whl", "b.whl"]


def test_a_full_disk_under_the_log(site, built):
    _, log = built
    site.edit(SOFT_CAP, "tanhf", "sinhf")
    log.unlink()
    log.symlink_to("/dev/full")
    try:
        failed = site.build("--drop-failing", GITHUB_ACTIONS="true")
    finally:
        log.unlink()
    assert (failed.code, listing(site.dist)) == (3, [])
    assert f"No space left on device: {log}" in failed.err
    assert "::error " in failed.err


def test_a_full_disk_under_a_tool(site):
    site.edit("setup.py", "\nsetup(", '\nPath("/dev/full").write_text("x")\nsetup(')
    failed = site.build()
    assert (failed.code, listing(site.dist)) == (3, [])
    assert "No space left on device" in failed.err
    assert "rocbuild cache prune" in failed.err


def test_an_error_on_a_nearly_full_disk_drops_nothing(site, monkeypatch):
    monkeypatch.setattr(failures, "NEARLY_FULL", shutil.disk_usage(site.engine).total + 1)
    site.edit(SOFT_CAP, "values_of(logits), cap);\n}", "val")  # as hipify would leave it
    failed = site.build("--drop-failing")
    assert (failed.code, listing(site.dist)) == (3, [])
    assert "the disk is probably to blame" in failed.err


def test_a_wheel_that_fails_verification_stays_out_of_dist(site):
    site.edit(ACTIVATION, "void silu_and_mul(", "#define silu_and_mul misnamed\nvoid silu_and_mul(")
    for options in ((), ("--drop-failing",)):  # the second run finds the first's wheel, and judges it again
        failed = site.build("--json", *options)
        assert (failed.code, kinds(failed)[0], listing(site.dist)) == (1, "unguarded-binding", [])
        assert "silu_and_mul" in failed.err


def test_a_compiler_that_crashes_drops_nothing(site):
    site.edit(SOFT_CAP, '#include "ops.h"', "#pragma clang __debug crash")
    failed = site.build("--drop-failing")
    assert (failed.code, listing(site.dist)) == (5, [])
    assert "Dropping" not in failed.err


def with_option(site, option):
    source = "${CMAKE_BINARY_DIR}/csrc/soft_cap_kernels.hip"
    setting = f'set_source_files_properties({source} PROPERTIES COMPILE_OPTIONS "{option}")'
    site.edit("CMakeLists.txt", "set(TINY_EXT_SRC", f"{setting}\nset(TINY_EXT_SRC")


def test_a_toolchain_without_its_device_libraries_drops_nothing(site):
    with_option(site, "--hip-device-lib=absent.bc")
    failed = site.build("--drop-failing")
    assert (failed.code, listing(site.dist)) == (5, [])
    assert "absent.bc" in failed.err
    assert "Dropping" not in failed.err


def test_a_compiler_that_is_killed_for_memory_drops_nothing(site, tmp_path):
    # Loaded into the real compiler, this does what the kernel's OOM killer does.
    (tmp_path / "killer.c").write_text(
        "int raise(int);\n__attribute__((constructor)) void die() { raise(9); }\n"
    )
    compiled = clang("-xc", "-shared", "-fPIC", tmp_path / "killer.c", "-o", tmp_path / "killer.so")
    assert compiled.ok, compiled.output
    with_option(site, f"-fplugin={tmp_path}/killer.so")
    failed = site.build("--drop-failing", "--json")
    assert (failed.code, listing(site.dist)) == (5, [])
    assert "memory" in failed.json["findings"][-1]["message"]
    assert "Dropping" not in failed.err


def test_a_cmake_error_is_shown_with_its_own_words(site):
    site.edit("CMakeLists.txt", "include(", 'message(FATAL_ERROR "This fork needs libfrob.")\ninclude(')
    failed = site.build("--drop-failing")
    assert (failed.code, listing(site.dist)) == (5, [])
    assert "This fork needs libfrob." in failed.err
    assert "build.log" in failed.err
