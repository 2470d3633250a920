"""The order of resolution, and what is overruled."""

from dataclasses import replace

import pytest

from rocbuild.catalog.profiles import load_profile
from rocbuild.errors import InputError
from rocbuild.plan.facts import Notes
from rocbuild.plan.model import Request
from rocbuild.plan.selection import choose_archs
from rocbuild.source.tree import SourceFiles
from tests.plan.support import LAYOUT, SOURCE, findings, host, own_profile, plan


def test_archs_come_from_flag_then_own_profile_then_environment_then_cards(tmp_path):
    mine = own_profile(tmp_path, 'archs = "MI100"')
    everything = host({"PYTORCH_ROCM_ARCH": "gfx90a;gfx942"}, cards=["gfx1030"])
    steps = [
        plan(everything, profile=mine),
        plan(everything, profile=mine, archs=()),
        plan(everything, archs=()),
        plan(host({"PYTORCH_ROCM_ARCH": ""}, cards=["gfx1030"]), archs=()),
    ]
    assert [(step.env["PYTORCH_ROCM_ARCH"], step.origins["archs"]) for step in steps] == [
        ("gfx906", "--arch"),
        ("gfx908", "mine.toml"),
        ("gfx90a;gfx942", "$PYTORCH_ROCM_ARCH"),
        ("gfx1030", "this machine's cards"),
    ]


def test_a_bundled_profiles_archs_are_only_a_default(tmp_path):
    profile = load_profile(own_profile(tmp_path, 'archs = "MI100"'))
    bundled = profile.with_layers(tuple(replace(layer, bundled=True) for layer in profile.layers))
    assert choose_archs(Request(""), bundled, host(cards=["gfx1030"]), Notes()) == ("gfx1030",)
    assert choose_archs(Request(""), bundled, host(), Notes()) == ("gfx908",)


def test_without_an_arch_it_says_what_to_pass():
    with pytest.raises(InputError, match="No AMD card") as caught:
        plan(archs=())
    assert "--arch gfx906" in caught.value.fix


def test_a_typo_in_the_environment_names_the_variable():
    with pytest.raises(InputError, match=r"In \$PYTORCH_ROCM_ARCH: Unknown GPU"):
        plan(host({"PYTORCH_ROCM_ARCH": "gfx9066"}), archs=())


def test_an_integrated_gpu_is_left_out_aloud():
    made = plan(host(cards=["gfx1036", "gfx1100"]), archs=("native",))
    assert made.archs == ("gfx1100",)
    assert "gfx1036" in findings(made, "igpu")[0].message


def test_an_unlisted_arch_is_patched_in_with_a_warning_or_refused():
    listed = replace(LAYOUT, listed_archs=("gfx906",))
    patched = replace(LAYOUT, listed_archs=("gfx906", "gfx906:xnack-"))
    (warning,) = findings(plan(layout=listed, patched=patched, archs=("gfx906:xnack-",)), "arch-not-listed")
    assert (warning.severity, warning.arch) == ("warning", "gfx906:xnack-")
    assert not findings(plan(layout=listed), "arch-not-listed")
    with pytest.raises(InputError, match="would discard gfx906:xnack-"):
        plan(layout=listed, archs=("gfx906:xnack-",))


def test_jobs_come_from_flag_then_own_profile_then_environment_then_machine(tmp_path):
    mine, shell = own_profile(tmp_path, "jobs = 5"), host({"MAX_JOBS": "7"})
    steps = [plan(shell, profile=mine, jobs=3), plan(shell, profile=mine), plan(shell), plan(host(free_gb=9))]
    assert [(step.jobs, step.env["MAX_JOBS"]) for step in steps] == [(3, "3"), (5, "5"), (7, "7"), (4, "4")]


def test_more_jobs_than_memory_holds_is_obeyed_with_a_warning():
    made = plan(host({"MAX_JOBS": "64"}, free_gb=8))
    assert (made.jobs, findings(made, "oom-kill")[0].fix) == (64, "Pass -j 4.")


@pytest.mark.parametrize("value", ["0", "-1", "many", "1.5", "²"])
def test_a_senseless_max_jobs_is_overruled(value):
    made = plan(host({"MAX_JOBS": value}))
    assert made.jobs == 8
    assert f"MAX_JOBS={value}" in findings(made, "setting-overruled")[0].message


def test_a_clean_shell_gives_the_whole_environment_and_no_complaint():
    made = plan(host({"HOME": "/home/me", "APHRODITE_TARGET_DEVICE": "rocm"}))
    assert dict(made.env) == {
        "APHRODITE_TARGET_DEVICE": "rocm",
        "PYTORCH_ROCM_ARCH": "gfx906",
        **dict.fromkeys(("ROCM_PATH", "ROCM_HOME", "HIP_PATH", "CMAKE_PREFIX_PATH"), "/cache/rocm-6.3"),
        "HIP_DEVICE_LIB_PATH": "/cache/rocm-6.3/amdgcn/bitcode",
        "HIP_PLATFORM": "amd",
        "TRITON_KERNELS_SRC_DIR": "{empty}",
        "MAX_JOBS": "8",
    }
    assert made.cmake_args[:2] == ("-DAPHRODITE_TARGET_DEVICE=rocm", "-DCMAKE_POLICY_VERSION_MINIMUM=3.5")
    assert made.env.keys() <= made.origins.keys()
    assert not findings(made, "setting-overruled")


@pytest.mark.parametrize(
    ("name", "value", "severity"),
    [
        ("APHRODITE_TARGET_DEVICE", "cuda", "warning"),
        ("APHRODITE_USE_PRECOMPILED", "1", "warning"),
        ("APHRODITE_KERNELS_VERSION_OVERRIDE", "9", "warning"),
        ("HIP_PLATFORM", "nvidia", "warning"),
        ("CMAKE_BUILD_TYPE", "Debug", "warning"),
        ("ROCM_PATH", "/gone", "info"),
        ("TORCH_CUDA_ARCH_LIST", "8.9", "info"),
    ],
)
def test_harmful_variables_are_overruled_in_the_shell_and_in_a_profile(tmp_path, name, value, severity):
    for made in (plan(host({name: value})), plan(profile=own_profile(tmp_path, f'env.{name} = "{value}"'))):
        (finding,) = findings(made, "setting-overruled")
        assert (finding.severity, name in finding.message) == (severity, True)
        assert made.env == plan().env
        assert (name in made.unset) != (name in made.env)


def test_compiler_flags_pass_from_a_profile_but_not_from_the_shell(tmp_path):
    shell = host({"CXXFLAGS": "-march=native"})
    assert "CXXFLAGS" not in plan(shell).env
    assert plan(shell, profile=own_profile(tmp_path, 'env.CXXFLAGS = "-O3"')).env["CXXFLAGS"] == "-O3"


def test_cmake_arguments_keep_their_order_and_lose_what_would_break(tmp_path):
    shell = host({"CMAKE_ARGS": "-DA='x y' -D APHRODITE_TARGET_DEVICE:STRING=cuda -G 'Unix Makefiles'"})
    made = plan(shell, profile=own_profile(tmp_path, 'cmake_args = ["-DA=z", "-DCMAKE_BUILD_TYPE=Debug"]'))
    assert made.cmake_args == (*plan().cmake_args, "-DA=x y", "-DA=z")
    assert len(findings(made, "setting-overruled")) == 3
    with pytest.raises(InputError, match="CMAKE_ARGS in the environment cannot be read"):
        plan(host({"CMAKE_ARGS": "-DA='"}))


@pytest.mark.parametrize(
    ("typed", "chosen", "partial"),
    [
        ((), "_C _moe_C _rocm_C", False),
        (("_moe_C", "aphrodite_kernels._C"), "_C _moe_C", True),
        (("_rocm_C,_C _moe_C",), "_C _moe_C _rocm_C", False),
    ],
)
def test_extensions(typed, chosen, partial):
    made = plan(extensions=typed)
    assert (made.extensions, made.partial) == (tuple(chosen.split()), partial)


def test_an_unknown_extension_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean _moe_C"):
        plan(extensions=("moe_C",))


def test_a_profile_that_leaves_extensions_out_is_partial(tmp_path):
    made = plan(profile=own_profile(tmp_path, 'extensions = ["_C", "_gone_C"]'))
    assert (made.extensions, made.partial) == (("_C",), True)
    assert "_gone_C" in findings(made, "left-out")[0].message


@pytest.mark.parametrize(
    ("plain", "debug", "expected"),
    [(False, None, False), (True, None, True), (True, False, False), (False, True, True)],
)
def test_debug_follows_plain_unless_told(plain, debug, expected):
    assert plan(plain=plain, debug=debug).debug is expected


def test_a_loss_is_reported_only_where_the_source_has_the_part():
    assert plan(profile="vllm").left_out == ()
    snapshot = replace(SOURCE.snapshot, listing=SourceFiles(("rust/Cargo.toml",), ()))
    (loss,) = plan(profile="vllm", source=replace(SOURCE, snapshot=snapshot)).left_out
    assert "Rust" in loss
