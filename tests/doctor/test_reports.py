"""--from, on reports that the engines' own collect_env.py has laid out."""

import ast
import collections
import io
import sys
import tarfile
from functools import cache
from types import SimpleNamespace

import pytest

from rocbuild.doctor import pasted
from tests.downloads import pinned
from tests.explain.test_explain import ENCODINGS, PASTES

pytestmark = pytest.mark.network

RELEASES = {
    "0.6.3.post1": "0aae6ddd5348f86bf20e4f323c09e77d5ad2638d77f0d69323c5a63a40f8c143",
    "0.35.0": "758a8282ddf63ef398bed8a94f4721f7030c97b87a9224ff3fae7039d83a538a",
}
HEALTHY = {
    "torch_version": "2.9.1+rocm6.3",
    "cuda_compiled_version": "N/A",
    "hip_compiled_version": "6.3.42134-a9a80e791",
    "python_version": "3.12.3 (main, Jan  8 2026, 11:30:50) [GCC 13.3.0] (64-bit runtime)",
    "python_platform": "Linux-6.8.0-71-generic-x86_64-with-glibc2.39",
    "is_cuda_available": "True",
    "nvidia_gpu_models": "AMD Instinct MI100 (gfx908:sramecc+:xnack-)",
    "pip_version": "pip3",
    "pip_packages": "numpy==2.2.6\npytorch-triton-rocm==3.5.1\ntorch==2.9.1+rocm6.3",
    "rocm_version": "6.3.42134-a9a80e791",
}
TWO_GPUS = (
    "===== Weight between two GPUs =====\n       GPU0         GPU1\nGPU0   0            40\nGPU1   40  0\n"
)


@cache
def formatter(version):
    """The parts of that release's script that lay a report out. The rest would need the engine."""
    with tarfile.open(pinned("vllm", f"vllm-{version}.tar.gz", RELEASES[version]), "r|gz") as archive:
        member = next(each for each in archive if each.name.endswith("/collect_env.py") and each.size > 9000)
        script = ast.parse(archive.extractfile(member).read())
    starts = ("SystemEnv =", "env_info_fmt", "def pretty_str")
    script.body = [node for node in script.body if ast.unparse(node).startswith(starts)]
    return compile(script, "collect_env.py", "exec")


@pytest.fixture(params=RELEASES)
def report(request):
    def lay_out(**changes):
        facts = HEALTHY | changes
        torch = SimpleNamespace(
            cuda=SimpleNamespace(is_available=lambda: facts["is_cuda_available"] == "True")
        )
        script = {"namedtuple": collections.namedtuple, "TORCH_AVAILABLE": True, "torch": torch}
        exec(formatter(request.param), script)
        return script["pretty_str"](script["SystemEnv"](*map(facts.get, script["SystemEnv"]._fields)))

    return lay_out


@pytest.fixture
def examine(verdict, tmp_path):
    def run(text, *arguments):
        (tmp_path / "report").write_bytes(text if isinstance(text, bytes) else text.encode())
        return verdict("--from", tmp_path / "report", *arguments)

    return run


def faults(verdict):
    return [each for each in verdict.found if each != "info unchecked"]


def test_a_healthy_report_passes_without_promising(report, examine):
    verdict = examine(report())
    assert (verdict.code, verdict.answers, faults(verdict)) == (0, (None, None), [])
    assert verdict.json["torch"] == {"version": "2.9.1+rocm6.3", "kind": "rocm", "rocm": "6.3"}
    assert (verdict.json["archs"], verdict.json["triton"]) == (["gfx908"], {"pytorch-triton-rocm": "3.5.1"})


def test_a_report_is_read_however_it_was_pasted(report, examine):
    text = report(torch_version="2.9.1+rocm6.4", nvidia_gpu_models="AMD Instinct MI50/MI60 (gfx906:xnack-)")
    plain = examine(text)
    assert faults(plain) == ["error tensile-missing", "warning triton-target"]
    assert plain.fix.startswith("python -m pip install")
    assert "torch==2.9.1+rocm6.3" in plain.fix
    for how, paste in (PASTES | ENCODINGS).items():
        assert examine(paste(text)).json == plain.json, how


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        (
            {"torch_version": "2.9.1+cu128", "hip_compiled_version": "N/A", "cuda_compiled_version": "12.8"}
            | {"is_cuda_available": "False", "nvidia_gpu_models": None},
            ["error cuda-torch", "warning unchecked"],
        ),
        ({"is_cuda_available": "False", "nvidia_gpu_models": None}, ["error gpu-access"]),
        ({"nvidia_gpu_models": "Radeon RX 7900 XTX (gfx1030)"}, ["error hsa-override"]),
        ({"nvidia_gpu_models": "AMD Radeon RX 6700 XT (gfx1030)"}, ["warning hsa-override"]),
        ({"nvidia_gpu_models": "AMD Radeon Graphics (gfx1036)", "gpu_topo": TWO_GPUS}, ["error igpu"]),
        ({"nvidia_gpu_models": " (gfx942:sramecc+:xnack-)", "gpu_topo": TWO_GPUS}, []),
        ({"rocm_version": "7.2.26015-fc0010cf6a"}, ["warning rocm-mismatch"]),
        ({"torch_version": "2.6.0a0+git8d4926e"}, []),
        ({"pip_packages": "pytorch-triton-rocm==3.5.1\ntriton==3.1.0"}, ["warning triton-target"]),
    ],
)
def test_a_fault_in_a_report(report, examine, changes, found):
    assert faults(examine(report(**changes)))[: len(found) or None] == found


def test_the_text_around_a_report_counts_and_a_second_report_does_not(report, examine):
    command = "$ PYTORCH_ROCM_ARCH='gfx90a;gfx942' python collect_env.py\n"
    warning = (
        "Failed to import from vllm._C with ImportError('libcuda.so.1: cannot open shared object file')\n"
    )
    other = report(nvidia_gpu_models="Radeon RX 7900 XTX (gfx1030)")
    assert faults(examine(f"{command}{warning}{report()}\n{other}")) == [
        "error cuda-torch",
        "warning no-kernel-image",
    ]


def test_standard_input_is_read_and_shown_as_text(report, cli, monkeypatch):
    text = report(nvidia_gpu_models="[bold]card\x1b]0;title\x07 (gfx908)")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert "gfx908 ([bold]card)\n" in cli("doctor", "--from", "-").out


def test_what_is_no_report_is_refused(examine, verdict, tmp_path, monkeypatch):
    monkeypatch.setattr(pasted, "MAX_REPORT_BYTES", 1 << 20)
    for outcome, cause in [
        (examine("ninja: build stopped"), "no `PyTorch version:` line"),
        (examine("PyTorch version: 2.9.1\n" * 50_000), "limit of 1 MB"),
        (examine("", "--python", sys.executable), "cannot be used with --from"),
        (verdict("--from", tmp_path), "Is a directory"),
    ]:
        assert (outcome.code, cause in outcome.json["findings"][0]["message"]) == (2, True), cause


@pytest.mark.parametrize(
    "torch", ["N/A", "2", "2.9.1+rocm", "1.x+rocm99.9", "2.9.1+rocm6.3 Python version: 2.7"]
)
def test_a_report_that_is_cut_short_gets_an_answer(examine, torch):
    assert examine(f"PyTorch version: {torch}", "--arch", "gfx1201").json["can_run"] in (False, None)


@pytest.mark.parametrize("how", ["plain", "one line"])
@pytest.mark.parametrize("name", ["AMD Instinct MI210", "AMD Instinct MI210NoGCNArchNameOnOldPyTorch"])
def test_an_old_torch_names_only_the_product(report, examine, name, how):
    verdict = examine(PASTES[how](report(nvidia_gpu_models=name)))
    assert (verdict.json["archs"], faults(verdict)) == (["gfx90a"], [])


def test_a_fix_that_builds_names_the_card(report, examine):
    findings = examine(report(rocm_version="7.1.0")).json["findings"]
    (fix,) = (each["fix"] for each in findings if each["kind"] == "rocm-mismatch")
    assert "rocbuild PROFILE --arch gfx908 --toolchain managed" in fix
