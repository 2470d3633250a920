"""Finding the engine to test."""

import pytest

from rocbuild.errors import InputError
from rocbuild.selftest.subject import Subject
from rocbuild.wheels.engine import NoEngineError, find_engine
from tests.selftest.installed import add_distribution


def test_an_engine_of_two_distributions_is_one_engine(site, python):
    add_distribution(site, "aphrodite-engine", "0.10.0", {"aphrodite/__init__.py": ""})
    add_distribution(site, "aphrodite-kernels", "0.10.0", {"aphrodite_kernels/_C.abi3.so": ""})
    facts = python()
    for name in (None, "Aphrodite", "aphrodite_engine"):
        engine = Subject(find_engine(facts, name))
        assert engine.versions == {"aphrodite-engine": "0.10.0", "aphrodite-kernels": "0.10.0"}
        assert "aphrodite_kernels" in engine.packages
        assert "_C::silu_and_mul" in engine.required


def test_a_build_record_marks_an_engine_that_has_no_bundled_profile(site, python):
    record = {"profile": "fork", "ops": ["_C::rms_norm"], "fallback_ops": ["_C::gelu_new"]}
    files = dict.fromkeys(["inner/_C.abi3.so", "my_fork.libs/a.so", "scan_cuda.abi3.so"], "")
    add_distribution(site, "my-fork", files=files, record=record)
    engine = Subject(find_engine(python(), None))
    assert engine.packages == ("inner", "scan_cuda")
    assert engine.required == {"_C::rms_norm", "_C::gelu_new"}


@pytest.mark.parametrize(
    ("version", "op", "arch", "calls"),
    [
        ("0.7.3", "_rocm_C::paged_attention", "gfx1100", False),
        ("0.16.0", "_rocm_C::paged_attention", "gfx1100", True),
        ("0.16.0", "_rocm_C::paged_attention", "gfx908", False),
        ("0.18.0", "_rocm_C::wvSplitK", "gfx1151", False),
        ("0.19.1", "_rocm_C::wvSplitK", "gfx1103", True),
        ("0.19.1", "_C::rms_norm", "gfx906", True),
    ],
)
def test_the_cards_on_which_a_release_calls_an_op(site, python, version, op, arch, calls):
    add_distribution(site, "vllm", f"{version}+rocm63")
    assert find_engine(python(), None).profile.ops.is_called(op, arch) == calls


def test_an_editable_install_is_found_by_its_top_level_name(site, python):
    add_distribution(site, "my-fork", files={"my_fork-1.0.dist-info/top_level.txt": "inner\n"})
    facts = python()
    with pytest.raises(NoEngineError):
        find_engine(facts)
    assert Subject(find_engine(facts, "my-fork")).packages == ("inner",)


def test_two_engines_need_a_name(site, python):
    add_distribution(site, "vllm", "0.7.3+rocm63")
    add_distribution(site, "aphrodite-engine", "0.6.5")
    facts = python()
    with pytest.raises(InputError, match="more than one engine: aphrodite, vllm"):
        find_engine(facts, None)
    assert Subject(find_engine(facts, "vllm")).versions == {"vllm": "0.7.3+rocm63"}
    with pytest.raises(InputError, match=r"vlm is not installed .* Did you mean vllm\?"):
        find_engine(facts, "vlm")


def test_a_record_cannot_excuse_an_op_that_every_model_needs(site, python):
    absent = ["_C::rms_norm", "_rocm_C::wvSplitK"]
    add_distribution(site, "vllm", "0.16.0", record={"profile": "vllm", "absent_ops": absent})
    engine = Subject(find_engine(python(), None))
    assert ([engine.lacks(op) for op in absent], "_C::rms_norm" in engine.required) == ([False, True], True)
