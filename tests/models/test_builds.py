"""--wheel and --python, on a really compiled library that has GPTQ's ops and none for FP8."""

import base64
import hashlib
import re
import venv
import zipfile

import pytest

from rocbuild.binary import read_library
from rocbuild.catalog.profiles import for_release, load_profile
from rocbuild.catalog.record import BuildRecord
from tests.models.checkpoints import FP8, GPTQ, NEMO
from tests.toolchains import compile_library

pytestmark = [pytest.mark.compiler, pytest.mark.network]

HALF = NEMO | {"num_hidden_layers": 2, "torch_dtype": "float16"}
DEAD_SWITCH = """
import os
import torch
USE_KERNELS: bool = bool(int(os.getenv("USE_KERNELS", "0")))

def sample(probs):
    if USE_KERNELS is not None:
        return torch.ops._C.top_k_renorm_prob(probs)
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    ops, named = {"_C::gptq_gemm", "_C::gptq_shuffle"}, []
    for name, version in [("vllm", "0.7.3"), ("vllm", "0.13.0"), ("aphrodite", "0.6.5")]:
        settings = for_release(load_profile(name), version).ops
        ops.update(*settings.required.values())
        named += settings.kernels.items()
    kernels = sorted({re.sub("[*?]", "4", glob) for op, globs in named if op in ops for glob in globs})
    lines = ["#include <torch/library.h>", "void launch();", "static void run(int64_t) { launch(); }"]
    for namespace, _, name in (op.partition("::") for op in sorted(ops)):
        definition = f'm.def("{name}(int x) -> ()"); m.impl("{name}", c10::kCUDA, &run);'
        lines.append(f"TORCH_LIBRARY_FRAGMENT({namespace}, m) {{ {definition} }}")
    lines.append('extern "C" __attribute__((visibility("default"))) void* PyInit__C() { return nullptr; }')
    (folder / "ops.cpp").write_text("\n".join(lines))
    (folder / "kernel.hip").write_text(
        "#include <hip/hip_runtime.h>\n"
        + "".join(f"__global__ void {name}(float* out) {{ out[threadIdx.x] = 1; }}\n" for name in kernels)
        + f"void launch() {{ {''.join(f'{name}<<<1, 64>>>(nullptr);' for name in kernels)} }}\n"
    )
    sources = [folder / "ops.cpp", folder / "kernel.hip"]
    return compile_library(
        sources, folder / "_C.abi3.so", archs=["gfx908", "gfx942", "gfx1201"], flags=["-O0"]
    )


@pytest.fixture
def wheel(library, tmp_path):
    def write(name="vllm", version="0.7.3", python="", **recorded):
        metadata = f"{name}-{version}.dist-info"
        profile = load_profile("aphrodite" if name.startswith("aphrodite") else "vllm")
        files = {
            **{f"{module.replace('.', '/')}.py": b"" for module in for_release(profile, version).ops.modules},
            f"{name}/__init__.py": f"import {name}._C\n{python}".encode(),
            f"{name}/_C.abi3.so": library.read_bytes(),
            f"{metadata}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
            f"{metadata}/WHEEL": b"Wheel-Version: 1.0\nTag: cp39-abi3-linux_x86_64\n",
        }
        if recorded:
            files[f"{metadata}/rocbuild.json"] = record(library, version, recorded).encode()
        rows = [f"{path},sha256={digest(data)},{len(data)}\n" for path, data in files.items()]
        files[f"{metadata}/RECORD"] = "".join([*rows, f"{metadata}/RECORD,,\n"]).encode()
        path = tmp_path / f"{name}-{version}-cp39-abi3-linux_x86_64.whl"
        with zipfile.ZipFile(path, "w") as archive:
            for member, data in files.items():
                archive.writestr(member, data)
        return path

    return write


def digest(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def record(library, version, changes):
    facts = read_library(library)
    fields = {
        "rocbuild": "0",
        "profile": "vllm",
        "version": version,
        "source": {"kind": "tree", "digest": "0"},
        "toolchain": {"kind": "managed", "rocm": "6.3", "torch": "2.9.1", "cxx11_abi": True},
        "archs": facts.archs,
        "extensions": ["_C", "_moe_C"],
        "ops": sorted(facts.op_names),
    }
    return BuildRecord.model_validate(fields | changes).model_dump_json()


def test_only_a_wheel_with_the_race_patch_escapes_the_warning(model, check, wheel):
    folder = model(HALF, GPTQ)
    assert check(folder, "gfx908", "", "--wheel", wheel(patches=[])).outcome == ("warn", "nan-output")
    patched = check(folder, "gfx908", "vllm", "--wheel", wheel(patches=[{"id": "gptq-race", "digest": "0"}]))
    assert (patched.outcome, patched.json["version"]) == (("ok",), "0.7.3")


def test_an_op_that_only_this_model_needs(model, check, wheel):
    build = wheel()
    assert check(model(HALF), "gfx942", "", "--wheel", build).outcome == ("ok",)
    result = check(model(HALF, FP8), "gfx942", "", "--wheel", build)
    assert (result.outcome, result.problems[0]["op"]) == (
        ("fail", "op-missing"),
        "_C::static_scaled_fp8_quant",
    )


@pytest.mark.parametrize("arch", ["gfx90a", "sm_80"])
def test_a_wheel_for_another_card(model, check, wheel, arch):
    assert check(model(HALF), arch, "", "--wheel", wheel()).outcome == ("fail", "no-kernel-image")


def test_the_record_gives_the_rocm_version_and_shows_a_partial_build(model, check, wheel):
    result = check(model(HALF, FP8), "gfx1201", "", "--wheel", wheel(version="0.13.0", patches=[]))
    assert (result.outcome[:2], result.suggestions) == (("fail", "fp8-unsupported"), [])
    assert check(model(HALF), "gfx908", "", "--wheel", wheel(partial=True)).verdict == "unknown"


def test_the_wheels_own_sampler_decides(model, check, wheel):
    folder = model(HALF)
    unpatched = wheel("aphrodite_engine", "0.6.5", DEAD_SWITCH)
    assert check(folder, "gfx908", "", "--wheel", unpatched).outcome[:2] == ("fail", "op-missing")
    patched = wheel("aphrodite_engine", "0.6.5", DEAD_SWITCH.replace(" is not None", ""))
    assert "op-missing" not in check(folder, "gfx908", "", "--wheel", patched).kinds


def test_the_engine_named_must_be_the_wheels_unless_that_is_a_fork(model, cli, check, wheel):
    folder = model(HALF, GPTQ)
    for engine in ("vllm==0.16.0", "aphrodite"):
        outcome = cli("check-model", folder, "--arch", "gfx908", "--engine", engine, "--wheel", wheel())
        assert (outcome.code, "The build is vllm 0.7.3" in outcome.err) == (2, True)
    fork = wheel("fork", "1.0")
    assert cli("check-model", folder, "--arch", "gfx908", "--wheel", fork).code == 2
    assert check(folder, "gfx908", "vllm==0.7.3", "--wheel", fork).outcome == ("warn", "nan-output")


def test_an_installs_own_python_decides(model, cli, check, wheel, tmp_path):
    environment, folder = tmp_path / "venv", model(HALF)
    venv.create(environment, symlinks=True)
    empty = cli("check-model", folder, "--arch", "gfx908", "--python", environment)
    assert (empty.code, "has no engine installed" in empty.err) == (2, True)

    site = next(environment.glob("lib/*/site-packages"))
    with zipfile.ZipFile(wheel()) as archive:
        archive.extractall(site)
    registry = site / "vllm/model_executor/models/registry.py"
    registry.parent.mkdir(parents=True, exist_ok=True)
    registry.write_text(
        f'open(r"{tmp_path}/imported", "w")\n_VLLM_MODELS = {{"Other": ("other", "Other")}}\n'
    )
    outcome = check(folder, "gfx908", "", "--python", environment).outcome
    assert outcome[:3] == ("fail", "model-unsupported", "library-missing")  # the last is torch
    assert not (tmp_path / "imported").exists()


def test_a_build_for_other_models_refuses_only_those_that_reach_what_it_lacks(model, check, wheel):
    needs = {"models": ["llama"], "ops": [], "dtypes": ["float16"]}
    absent = {"absent_ops": ["_C::gptq_gemm"], "absent_dtypes": ["bfloat16"]}
    engine = ("vllm==0.7.3", "--wheel", wheel(partial=True, for_models=needs, **absent))
    assert check(model(HALF), "gfx908", *engine).outcome == ("ok",)
    assert check(model(NEMO), "gfx942", *engine).outcome == ("fail", "partial-build")
    quantized = check(model(HALF, GPTQ), "gfx908", *engine)
    assert (quantized.verdict, quantized.problems[0]["op"]) == ("fail", "_C::gptq_gemm")
    assert "--for-model" in quantized.problems[0]["fix"]


def test_an_op_that_was_asked_for_and_is_absent_calls_for_no_other_build(model, check, wheel):
    def outcome(*asked):
        needs = {"models": ["llama"], "ops": asked, "dtypes": ["float16"]}
        built = wheel(partial=True, for_models=needs, absent_ops=["_C::gptq_gemm"])
        return check(model(HALF, GPTQ), "gfx908", "vllm==0.7.3", "--wheel", built).problems

    assert any("--for-model" in each["fix"] for each in outcome())
    assert not any("--for-model" in each["fix"] for each in outcome("_C::gptq_gemm"))


def test_a_releases_entry_for_one_arch_holds_on_that_card(model, check, wheel, tmp_path):
    entry = 'versions = ">0"\narchs = "gfx908"\nops.cards."_C::gptq_gemm" = "gfx942"'
    (profile := tmp_path / "mine.toml").write_text(f'extends = "vllm"\n[[releases]]\n{entry}')
    needs = {"models": ["llama"], "ops": [], "dtypes": ["float16"]}
    built = wheel(partial=True, for_models=needs, absent_ops=["_C::gptq_gemm"])
    for arch, is_called in (("gfx908", False), ("gfx1201", True)):
        problems = check(model(HALF, GPTQ), arch, f"{profile}==0.7.3", "--wheel", built).problems
        assert any("--for-model" in each["fix"] for each in problems) == is_called
