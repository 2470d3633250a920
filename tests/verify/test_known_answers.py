"""Public wheels, pinned by hash, whose contents were established by other means."""

import hashlib
import sys
import zipfile

import pytest

from rocbuild.binary.names import readable
from rocbuild.index import Index
from rocbuild.verify import verify
from rocbuild.verify.callsites import CallSites
from rocbuild.wheels.python_index import PythonIndex
from tests.binary.samples import newest, public_wheel
from tests.downloads import STORE
from tests.verify.support import faults, only, write

pytestmark = [pytest.mark.compiler, pytest.mark.network]

SAMPLER = "aphrodite/modeling/layers/sampler.py"
# What the bindings of Aphrodite 0.6.5 register on ROCm.
ROCM_BINDINGS = {
    "_C": """advance_step batched_rotary_embedding dynamic_per_token_scaled_fp8_quant dynamic_scaled_fp8_quant
        dynamic_scaled_int8_quant fused_add_rms_norm gelu_and_mul gelu_fast gelu_new gelu_quick
        gelu_tanh_and_mul gptq_gemm gptq_shuffle moe_align_block_size paged_attention_v1 paged_attention_v2
        rms_norm rotary_embedding silu_and_mul squeezellm_gemm static_scaled_fp8_quant
        static_scaled_int8_quant""",
    "_C_cache_ops": "convert_fp8 copy_blocks reshape_and_cache reshape_and_cache_flash swap_blocks",
    "_C_cuda_utils": "get_device_attribute get_max_shared_memory_per_block_device_attribute",
    "_moe_C": "topk_softmax",
}
ROCM_OPS = [f"{space}::{name}" for space, names in ROCM_BINDINGS.items() for name in names.split()]
TORCH_WHEEL = "305a61f61f35f128579f299c5bd33d475f6a01c6307336139632e30856c4854d"
TORCH_LIBRARIES = "870e9b3f1266fb021095c9a71aa2afd1e0bfa825098b6b10744e4fb4d30a5061"
"""Only four of that wheel's files are fetched. This is the hash of their hashes."""


def test_sglang_kernel():
    report = verify(public_wheel("sglang"), archs="gfx1100")
    (library,) = report.libraries
    assert (report.ok, report.complete, report.archs) == (True, True, ("gfx1100",))
    assert (len(library.bundles), len(report.ops)) == (15, 52)
    assert len(library.kernels) == len(library.host_kernels) == 263
    absent = [readable(kernel) for kernel in library.host_kernels - library.kernels]
    assert [name.startswith("topkGating") for name in absent] == 5 * [True]
    assert "5 kernels" in only(report, "kernel-missing").message
    assert "hipblasHgemm" in only(report, "unlinked-symbol").message
    assert "GLIBCXX_3.4.32" in only(report, "glibcxx").message


def test_sglang_kernel_on_another_card(cli):
    outcome = cli("verify", public_wheel("sglang"), "--arch", "MI50")
    assert outcome.code == 1
    assert "has no code for gfx906, only for gfx1100" in outcome.out
    assert len(outcome.out.splitlines()) < 30


def test_torch_scatter():
    report = verify(public_wheel("scatter"), archs="gfx906,gfx1201", require="torch_scatter::scatter_max")
    assert (report.ok, report.complete, len(report.archs), len(report.ops)) == (True, True, 29, 16)


def test_torch_scatter_needs_two_symbols_that_torch_2_13_lacks():
    report = verify(public_wheel("scatter"), python=sys.executable)
    lacking = {each.message.partition(" needs ")[2].split()[0] for each in report.findings if each.quote}
    assert lacking == {"2"}
    assert ("torch-abi", "error") in faults(report)


def test_torch_scatter_resolves_against_torch_2_14(active, samples):
    # From torch 2.11 on, a ROCm build exports the same `c10::cuda` names as this CUDA build does.
    names = [f"torch/lib/{name}.so" for name in ("libc10", "libc10_cuda", "libtorch", "libtorch_cpu")]
    index, digest = Index(STORE), hashlib.sha256()
    with index.open_wheel(index.find("torch", lambda file: file.sha256 == TORCH_WHEEL)[0]) as wheel:
        wheel.prefetch(names)
        for name in names:
            wheel.extract(name, active.site)
            with (active.site / name).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    assert digest.hexdigest() == TORCH_LIBRARIES
    libraries = {"libamdhip64.so": newest().hip_runtime, "libc10_hip.so": samples.stand_in("libc10_hip.so")}
    active.lay_out_torch("2.14.1+rocm7.2", libraries, hip="7.2.0")
    active.install(public_wheel("scatter"))

    report = verify("torch-scatter-rocm")
    assert (report.complete, len(report.ops)) == (True, 16)
    assert [each for each in report.findings if each.kind != "glibcxx"] == []

    (active.site / names[-1]).unlink()
    assert ("torch-abi", "error") in faults(verify("torch-scatter-rocm"))


def test_aphrodite_for_cuda():
    report = verify(public_wheel("aphrodite"), archs="gfx906")
    assert (report.engine, report.version) == ("aphrodite", "0.6.5")
    assert (report.ok, report.complete, report.archs, len(report.ops)) == (False, True, (), 75)
    assert [each.kind for each in report.findings if each.severity == "error"] == ["cuda-torch"]
    assert "manylinux1_x86_64" in only(report, "glibcxx").message
    libraries = {library.name: library for library in report.libraries}
    assert libraries["aphrodite/_core_C.abi3.so"].classes == ("_core_C::ScalarType",)
    assert libraries["aphrodite/_C.abi3.so"].cxx11_abi is False
    assert {key for op in libraries["aphrodite/_moe_C.abi3.so"].ops for key in op.keys} == {"CUDA"}


@pytest.fixture(scope="module")
def engine_files():
    with zipfile.ZipFile(public_wheel("aphrodite")) as wheel:
        names = [name for name in wheel.namelist() if name.endswith((".py", "/METADATA"))]
        return {name: wheel.read(name).decode() for name in names}


def test_the_ops_that_aphrodites_python_calls(engine_files):
    sites = CallSites(PythonIndex({name: text.encode for name, text in engine_files.items()}), (), ())
    assert (len(sites.absent), len(ROCM_OPS), len(sites.absent.keys() - ROCM_OPS)) == (77, 30, 47)


def test_the_sampler_of_0_6_5_calls_an_op_that_rocm_lacks(engine_files, samples, tmp_path, cli):
    write(tmp_path, {**engine_files, "aphrodite/_C.abi3.so": samples.with_ops(*ROCM_OPS)})
    outcome = cli("verify", tmp_path, "--json")
    assert (outcome.code, outcome.json["complete"], outcome.json["ops"]) == (1, True, sorted(ROCM_OPS))
    errors = {each["op"]: each for each in outcome.json["findings"] if each["severity"] == "error"}
    error = errors["_C::top_k_renorm_prob"]
    assert (error["kind"], error["file"]) == ("op-missing", SAMPLER)
    assert "SAMPLING_KERNELS is not None" in engine_files[SAMPLER].splitlines()[error["line"] - 1]
    assert {each["file"] for each in errors.values()} == {SAMPLER}


def test_the_corrected_sampler_passes(engine_files, samples, tmp_path):
    corrected = engine_files[SAMPLER].replace("SAMPLING_KERNELS is not None", "SAMPLING_KERNELS")
    write(tmp_path, {**engine_files, SAMPLER: corrected, "aphrodite/_C.abi3.so": samples.with_ops(*ROCM_OPS)})
    report = verify(tmp_path)
    assert (report.ok, faults(report)) == (True, [])
    assert len(report.findings) < 15
    assert any(each.message.startswith("Marlin quantization: not on ROCm") for each in report.findings)
