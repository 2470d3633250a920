"""Sources that do not compile, with and without `--drop-failing`."""

import shlex
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from rocbuild.driver.hipified import original_source
from rocbuild.store import remove
from tests.builds import ACTIVATION, BINDINGS, SOFT_CAP, Site
from tests.driver.support import REAL_BUILDS, listing, member, members, record_of, succeeded

pytestmark = REAL_BUILDS


@pytest.fixture(scope="module")
def compile_cache(tmp_path_factory):
    """Shared, since several tests drop the same binding."""
    return Site.create(tmp_path_factory.mktemp("dropping")).store.path("ccache", "default").parent


@pytest.fixture
def site(tmp_path, compile_cache):
    site = Site.create(tmp_path, warm=False)
    (site.store.home / "ccache").symlink_to(compile_cache)
    return site


def break_soft_cap(site, statement="cudaStreamSynchronise(0);"):
    site.edit(SOFT_CAP, "double cap) {\n", f"double cap) {{\n  {statement}\n")


def saved_edits(path):
    return tomllib.loads(Path(path).read_text())["edits"]


def test_a_failure_offers_the_flag_which_drops_the_file_and_saves_a_patch_that_replays(site):
    break_soft_cap(site)
    site.edit(SOFT_CAP, '#include "ops.h"\n', '#include "ops.h"\n' + "#warning mere noise\n" * 200)
    failed = site.build("--json", GITHUB_ACTIONS="true")
    (error,) = (found for found in failed.json["findings"] if found["kind"] == "compile-failed")
    assert (failed.code, failed.json["ok"]) == (5, False)
    assert error["message"].startswith(f"{SOFT_CAP} does not compile: ")
    assert "cudaStreamSynchronise" in error["message"]
    offered = shlex.split(error["fix"].splitlines()[-1])
    assert "mere noise" not in failed.err
    assert "mere noise" in Path(error["message"].rpartition("The full log is ")[2]).read_text()
    assert "::error title=rocbuild%3A compile-failed" in failed.err
    assert failed.err.count("::group::") == failed.err.count("::endgroup::")
    assert listing(site.dist) == []

    dropped = succeeded(site.run(*offered[1:]))
    (patch,) = site.dist.glob("*.toml")
    wheel, record = site.wheel(), record_of(site.wheel())
    assert (record["ops"], record["dropped_ops"]) == (["_C::silu_and_mul"], ["_C::soft_cap"])
    assert saved_edits(patch) == [{"kind": "drop-sources", "files": [SOFT_CAP]}]
    assert "cudaStreamSynchronise" in patch.read_text()
    assert f"--patch {patch}" in dropped.out
    assert "_C::soft_cap (logit soft capping)" in dropped.out.partition("\nLost\n")[2]

    first = wheel.read_bytes()
    wheel.unlink()
    remove(site.store.home / "builds")
    replayed = succeeded(site.build("--patch", patch, "--json")).json
    assert (replayed["patches"], replayed["dropped_ops"]) == (["drop-failing"], ["_C::soft_cap"])
    assert "error:" not in Path(replayed["log"]).read_text()
    assert wheel.read_bytes() == first

    # A second failure gets a second file, and the first stays as it is.
    before = patch.read_bytes()
    site.edit(ACTIVATION, "expf(", "__nv_expf(")
    again = site.build("--patch", patch, "--drop-failing", "--compile-only", "--json").json
    assert again["patches"] == ["drop-failing", "drop-failing-2"]
    assert saved_edits(again["saved_patch"]) == [{"kind": "drop-sources", "files": [ACTIVATION]}]
    assert patch.read_bytes() == before


def test_a_spare_file_that_needs_cuda_is_dropped_unasked_and_the_build_repeats(site):
    site = replace(site, traced=True)
    break_soft_cap(site, "cudaLaunchConfig_t config;")
    built = succeeded(site.build("--json", "--env", "A=1")).json
    (warning,) = (found for found in built["findings"] if found["kind"] == "source-uncompilable")
    assert (built["ops"], built["dropped_ops"]) == (["_C::silu_and_mul"], ["_C::soft_cap"])
    assert (warning["file"], warning["severity"]) == (SOFT_CAP, "warning")
    assert "`cudaLaunchConfig_t`" in warning["message"]
    assert listing(site.dist) == [site.wheel().name]

    again = succeeded(site.build("--env", "A=1")).out
    assert "up to date" in again
    assert "`cudaLaunchConfig_t`" in again
    assert f"rocbuild install {site.dist} --into" in again

    shutil.rmtree(site.store.home / "builds")
    succeeded(site.build("--locked", site.wheel(), "-o", site.dist / "again"))
    assert (site.dist / "again" / site.wheel().name).read_bytes() == site.wheel().read_bytes()


def test_a_drop_of_the_last_user_of_a_supplied_header_keeps_what_was_compiled(tmp_path):
    site = Site.create(tmp_path, warm=False, torch_headers=False)
    (site.engine / "csrc/spare.cu").write_text("cudaLaunchConfig_t a;\n__device__ void f() { __trap(); }\n")
    site.edit("CMakeLists.txt", f'"{SOFT_CAP}"', f'"{SOFT_CAP}" "csrc/spare.cu"')
    built = succeeded(site.build("--compile-only", "--json")).json
    assert built["patches"] == ["cuda-only-source"]
    assert built["compiles"]["cached"] > 0


def test_a_file_that_needs_cuda_stays_if_models_need_its_op(site):
    break_soft_cap(site, "cudaLaunchConfig_t config;")
    site.edit(BINDINGS, '"soft_cap', '"gptq_gemm')
    failed = site.build()
    assert (failed.code, listing(site.dist)) == (5, [])
    assert "GPTQ models need its _C::gptq_gemm" in failed.err


def test_a_required_op_with_a_fallback_is_replaced(site):
    site.edit(ACTIVATION, "expf(", "__nv_expf(")
    built = succeeded(site.build("--drop-failing", "--json")).json
    assert built["ops"] == ["_C::soft_cap"]
    assert built["dropped_ops"] == built["fallback_ops"] == ["_C::silu_and_mul"]
    assert any(
        b"def silu_and_mul" in text for name, text in members(site.wheel()).items() if "fallback" in name
    )
    verified = succeeded(site.run("verify", site.wheel(), "--require", "_C::silu_and_mul", "--json")).json
    assert "op-fallback" in [found["kind"] for found in verified["findings"]]


def test_a_required_op_without_a_fallback_fails_by_name(site):
    break_soft_cap(site)
    site.edit(site.profile, '["_C::silu_and_mul"]', '["_C::silu_and_mul", "_C::soft_cap"]')
    failed = site.build("--drop-failing", "--json")
    first = failed.json["findings"][0]
    assert (failed.code, first["kind"], first["op"]) == (1, "op-missing", "_C::soft_cap")
    assert "_C::soft_cap is required" in failed.err
    assert listing(site.dist) == ["small-1.0.0-drop-failing.toml"]


def test_a_binding_that_only_the_binary_shows_to_be_undefined_is_removed_too(site):
    break_soft_cap(site)
    site.edit(SOFT_CAP, "void soft_cap(", "#define LAUNCHER(kind) void kind##_cap\nLAUNCHER(soft)(")
    # To a reader of the source this is a definition that stays, so the binding stays with it.
    decoy = "#if __has_include(<cpu_soft_cap.h>)\nvoid soft_cap(at::Tensor& logits, double cap) {}\n#endif\n"
    site.edit(ACTIVATION, "void silu_and_mul(", f"{decoy}void silu_and_mul(")
    built = succeeded(site.build("--drop-failing", "--json")).json
    assert (built["ops"], built["dropped_ops"]) == (["_C::silu_and_mul"], ["_C::soft_cap"])
    assert saved_edits(built["saved_patch"])[1:] == [{"kind": "unbind", "functions": ["soft_cap"]}]
    assert b"soft_cap" not in member(site.wheel(), "_C.abi3.so")


def test_the_file_with_the_modules_entry_point_is_never_dropped(site):
    site.edit(BINDINGS, "#include <torch/library.h>", "static int broken = undeclared;\n#include <absent.h>")
    failed = site.build("--drop-failing")
    assert failed.code == 5
    assert f"{BINDINGS} does not compile" in failed.err
    assert "undeclared" in failed.err
    assert "entry point" in failed.err
    assert listing(site.dist) == []


@pytest.mark.parametrize(
    ("path", "compiled", "native_dir"),
    [
        ("csrc/a.cu", "csrc/a.hip", ""),
        ("csrc/cuda_utils_kernels.cu", "csrc/hip_utils_kernels.hip", ""),
        ("csrc/cuda/a.cu", "csrc/hip/a.hip", ""),
        ("csrc/b.cpp", "../source/csrc/b.cpp", ""),
        ("csrc/b.cpp", "../source/csrc/b_hip.cpp", ""),
        ("kernels/csrc/a.cu", "csrc/a.hip", "kernels"),
    ],
)
def test_a_compiled_file_is_traced_to_the_engines_own(path, compiled, native_dir):
    assert original_source(compiled, ["csrc/a.cpp", "other/a.cu", path], native_dir) == path
