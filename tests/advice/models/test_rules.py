"""The data files, held against the engines' sources and the rest of rocbuild's data."""

import re
import tarfile
from fnmatch import fnmatchcase

import pytest

from rocbuild.advice.models.rules import rules
from rocbuild.advice.models.target import Target, find_engine, parse_card
from rocbuild.base.resources import bundled, data_file
from tests.advice.models.checkpoints import NEMO
from tests.downloads import pinned

RELEASES = {
    "0.13.0": "4ad43db45fef37114b550d03a4f423fb3fa3a31d8bc09ee810ef8b9cdcd4b5fe",
    "0.14.1": "c7c6d0a729d29e70ac10baacbc7186930da24f8ae34f60451330527ff0be84ac",
    "0.35.0": "758a8282ddf63ef398bed8a94f4721f7030c97b87a9224ff3fae7039d83a538a",
}
# For other hardware, or for quantized activations.
UNRELATED_KERNELS = r"CutlassW4A8|Dynamic4bit|XPU.*|CPU.*|Zentorch.*"


def read_release(version):
    wanted = {"q_gemm.cu": "gemm", "torch_bindings.cpp": "bindings", "__init__.py": "packages"}
    texts = dict.fromkeys(wanted.values(), "")
    with tarfile.open(pinned("vllm", f"vllm-{version}.tar.gz", RELEASES[version]), "r|gz") as archive:
        for member in archive:
            if topic := wanted.get(member.name.rpartition("/")[2]):
                texts[topic] += archive.extractfile(member).read().decode()
    return texts


@pytest.mark.network
@pytest.mark.parametrize("version", RELEASES)
def test_the_rules_agree_with_the_source(version):
    source = read_release(version)
    lists = re.search(r"^_POSSIBLE_KERNELS: [^\n]*= [\[{]\n(.*?)^[\]}]", source["packages"], re.M | re.S)[1]
    bound = set(re.findall(r'\.def\(\s*"(\w+)', source["bindings"]))
    for arch, platform in [("gfx942", "ROCM"), ("sm_90", "CUDA")]:
        target = Target(parse_card(arch), find_engine("vllm", version))
        kernels = list(filter(target.within, rules().kernels))
        ours = [kernel.name for kernel in kernels if kernel.family == "WNA16"]
        own_list = re.search(rf"{platform}: \[(.*?)\]", lists, re.S)
        theirs = re.findall(r"(\w+)LinearKernel", own_list[1] if own_list else lists)
        if own_list or platform == "CUDA":
            assert ours == [name for name in theirs if not re.fullmatch(UNRELATED_KERNELS, name)]
        for op in (*rules().general.expert_ops, *(op for kernel in kernels for op in kernel.ops)):
            assert any(fnmatchcase(name, op.partition("::")[2]) for name in bound), op
        warned = any("gptq_gemm" in hazard.message for hazard in filter(target.within, rules().hazards))
        assert warned == ("blockIdx.z == 0" in source["gemm"])


def test_the_patches_named_exist():
    named = {patch for hazard in rules().hazards for patch in hazard.patches}
    assert named
    assert named <= {path.stem for path in bundled("patches").glob("*.toml")}


def test_only_releases_that_were_read_are_suggested():
    for name, engine in rules().engines.items():
        assert all(find_engine(name, version).read for version in engine.upgrades)


def test_a_new_rule_needs_no_python(model, check, cli, tmp_path, monkeypatch):
    text = data_file("models.toml").read_text()
    route = '\n[[routes]]\nmethods = "novel"\nkernels = "{}"\nsource = "this test"\n'
    folder = model(NEMO, {"quant_method": "novel"}, shards=0)
    for kernel in ("TritonInt8", "Misspelt"):
        (tmp_path / kernel).mkdir()
        (tmp_path / kernel / "models.toml").write_text(text + route.format(kernel))
    monkeypatch.setenv("ROCBUILD_DATA_DIR", str(tmp_path / "TritonInt8"))
    assert check(folder, "gfx942", "vllm==0.16.0").outcome == ("ok",)
    monkeypatch.setenv("ROCBUILD_DATA_DIR", str(tmp_path / "Misspelt"))
    outcome = cli("check-model", folder, "--arch", "gfx942", "--engine", "vllm==0.16.0")
    assert (outcome.code, "Misspelt" in outcome.err) == (2, True)


def test_an_engine_without_rules_is_unknown(model, check, tmp_path):
    (tmp_path / "mine.toml").write_text('description = "An engine of my own"')
    folder = model(NEMO, shards=0)
    assert check(folder, "gfx942", f"{tmp_path}/mine.toml==1.0").outcome == ("unknown", "support-unknown")
    assert check(folder, "gfx942", f"{tmp_path}/mine.toml==1.0", "--tp", 3).verdict == "fail"
