"""The example engine, with faults planted beside its own ops, compiled for both wave sizes and emulated."""

import shutil
import zipfile
from pathlib import Path

import pytest

from tests.builds import Site
from tests.selftest.installed import add_distribution
from tests.toolchains import EXAMPLES, STORE

WAVE_64, WAVE_32 = "gfx906", "gfx1100"
OWN_OPS = ("_C::silu_and_mul", "_C::gelu_and_mul", "_C::rms_norm", "_moe_C::moe_sum")


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulated é")
    engine = shutil.copytree(EXAMPLES / "tiny-engine", folder / "tiny-engine")
    with (engine / "csrc/layernorm_kernels.cu").open("a") as source:
        source.write(Path(__file__).with_name("planted.cu").read_text())
    return Site(engine, Path(shutil.copy(EXAMPLES / "tiny.toml", folder)), STORE, folder / "dist")


@pytest.fixture(scope="module")
def built(example):
    return example.build(
        "--arch", f"{WAVE_64},{WAVE_32}", "--torch", "2.9.0", "--rocm", "6.3", "--selftest", "--json"
    )


def found(built, op):
    return {each["arch"]: each for each in built.json["findings"] if each.get("op") == op and "arch" in each}


class TestTheExample:
    pytestmark = [pytest.mark.network, pytest.mark.compiler]

    def test_its_own_kernels_pass_on_both_wave_sizes(self, example, built):
        only = [f"--op={op}" for op in OWN_OPS]
        run = example.run("selftest", "--emulate", example.dist, *only, "--json")
        assert run.code == 0, run.out
        report = run.json
        assert [(row["arch"], row["op"], row["status"]) for row in report["ops"]] == [
            (arch, op, "passed") for arch in (WAVE_64, WAVE_32) for op in OWN_OPS
        ]
        # Each case in three types, and in three orders of workgroups.
        assert [row["launches"] for row in report["ops"]] == [9 * cases for cases in (6, 6, 8, 15)] * 2
        assert (report["emulated"], report["complete"]) == (True, True)

    def test_a_build_with_a_wrong_kernel_fails_and_keeps_its_wheel(self, example, built):
        assert built.code == 1, built.err
        assert example.wheel().is_file()
        assert "4 of the engine's 4 required ops ran" in built.out

    def test_a_reduction_over_64_lanes_fails_only_where_waves_have_32(self, built):
        findings = found(built, "_C::fused_add_rms_norm")
        assert {arch: each["kind"] for arch, each in findings.items()} == {WAVE_32: "wrong-result"}

    def test_a_read_past_the_end_of_a_tensor_is_caught_and_names_its_kernel(self, built):
        findings = found(built, "_C::gelu_new")
        assert [each["kind"] for each in findings.values()] == ["kernel-bad-access"] * 2
        assert "planted::overread_kernel" in findings[WAVE_64]["message"]

    def test_a_race_shows_in_the_order_that_provokes_it(self, built):
        finding = found(built, "_C::gelu_quick")[WAVE_64]
        assert finding["kind"] == "wrong-result"
        assert "workgroups in descending order" in finding["message"]

    def test_an_unknown_import_is_neither_a_pass_nor_a_fault(self, example, built):
        run = example.run("selftest", "--emulate", example.wheel(), "--arch", WAVE_32, "--op", "gelu_fast")
        assert "hipblasSetAtomicsMode is not emulated" in run.out
        assert run.out.splitlines()[-1].startswith("selftest, emulated, did not pass: 1 unchecked.")
        assert found(built, "_C::gelu_fast")[WAVE_32]["severity"] == "warning"

    def test_an_installed_engine_has_no_code_for_another_arch(self, example, built, tmp_path):
        with zipfile.ZipFile(example.wheel()) as wheel:
            wheel.extractall(tmp_path)
        arguments = ("selftest", "--emulate", "--arch", "gfx908", "--op", "rms_norm", "--json")
        run = example.run(*arguments, PYTHONPATH=str(tmp_path))
        assert (run.code, [each["kind"] for each in run.json["findings"]]) == (1, ["no-kernel-image"])


def wheel_of(folder, name, version="1.0", **more):
    add_distribution(folder / version, name, version, **more)
    archive = shutil.make_archive(folder / f"{name}-{version}", "zip", folder / version)
    return Path(archive).rename(folder / f"{name}-{version}-py3-none-any.whl")


@pytest.mark.parametrize(
    ("arch", "torch", "words"),
    [
        ("gfx1010", "2.9.1", "gfx1010 is not emulated"),
        ("gfx906", "2.6.0", "another C++ string ABI"),
        ("gfx906", "2.99.0", "a release that rocbuild cannot emulate"),
    ],
)
def test_what_cannot_be_emulated_is_neither_passed_nor_failed(cli, tmp_path, arch, torch, words):
    wheel = wheel_of(tmp_path, "fork", record={"profile": "fork"}, torch=torch)
    run = cli("selftest", "--emulate", wheel, "--arch", arch, "--json")
    (finding,) = run.json["findings"]
    assert (run.code, run.json["ok"], run.json["ran"], finding["severity"]) == (3, False, False, "warning")
    assert words in finding["message"]


def test_bad_input_names_its_cause(cli, tmp_path):
    one, other = (wheel_of(tmp_path, "fork", version) for version in ("1.0", "2.0"))
    (tmp_path / "text.whl").write_text("no archive")
    for arguments, words in (
        ([one], "needs --emulate"),
        (["--arch", "gfx906"], "needs --emulate"),
        (["--emulate", "--card", "1"], "names a real card"),
        (["--emulate", one, other], "are both fork"),
        (["--emulate", one], "has no build record"),
        (["--emulate", tmp_path / "text.whl"], "is not a wheel"),
        (["--emulate", tmp_path / "absent.whl"], "Cannot read"),
        (["--emulate", tmp_path / "1.0"], "holds no wheel"),
        (["--emulate", one, "--arch", "gfx9O6"], "gfx9O6"),
    ):
        run = cli("selftest", *arguments)
        assert (run.code, words in run.err) == (2, True), run.err
