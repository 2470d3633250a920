"""The fix that ends a failed build knows the build's settings."""

import re
import shlex
from dataclasses import replace

import pytest

from rocbuild.driver.fixes import Fixer
from rocbuild.explain.kinds import kinds
from rocbuild.explain.signatures import faults
from rocbuild.findings import Finding
from rocbuild.plan.gather import make_plan
from rocbuild.plan.model import Request
from tests.toolchains import EXAMPLES, STORE

ONLY_WHEN_SERVING = {"hsa-override", "nan-output"}
ASSUMES_ANOTHER_BUILD = re.compile("rocbuild PROFILE|--toolchain|--rocm|--drop-failing|MAX_JOBS")


def fixer(arch="gfx942", **options):
    request = Request(str(EXAMPLES / "tiny.toml"), (arch,), toolchain="managed", **options)
    return Fixer(request, make_plan(request, STORE), STORE)


def command(fixer, kind, **fields):
    last = fixer.fixed(Finding(kind, "error", "", **fields)).fix.rpartition("\n")[2]
    return " ".join(shlex.split(last)[3:]) if last.startswith("rocbuild build") else None


def test_no_fix_that_was_written_for_other_builds_gets_through():
    usual = [(each.kind, each.fix or kinds()[each.kind].fix) for each in faults().signatures]
    usual += [(case.kind or kind, case.fix) for case in faults().cases for kind in case.kinds]
    usual += [("source-error", kinds()["source-error"].fix)]
    # With these settings no other would help: the newest ROCm, the source's own torch and one job.
    own = fixer(rocm="7.2", jobs=1)
    doubtful = {(kind, fix) for kind, fix in usual if ASSUMES_ANOTHER_BUILD.search(fix)}
    assert len(doubtful) > 20
    for kind, fix in doubtful:
        if kind not in (*ONLY_WHEN_SERVING, "compiler-crash", "unrecognised"):
            assert not ASSUMES_ANOTHER_BUILD.search(own.fixed(Finding(kind, "error", "", fix)).fix), kind


def test_a_system_toolchains_fault_is_met_with_the_managed_one():
    managed = fixer()
    system = replace(managed.plan, toolchain=replace(managed.plan.toolchain, kind="system"))
    request = replace(managed.request, toolchain="auto")
    assert command(Fixer(request, system, STORE), "host-stdlib") == "--arch gfx942 --toolchain managed"
    assert command(managed, "host-stdlib") is None


def test_only_a_profile_without_the_bundled_patches_is_told_of_them():
    patched = fixer()
    profile = patched.plan.profile
    bare = profile.model_copy(update={"build": profile.build.model_copy(update={"patches": ()})})
    unpatched = replace(patched, plan=replace(patched.plan, profile=bare))
    fixes = [each.fixed(Finding("cuda-only-source", "error", "")).fix for each in (patched, unpatched)]
    assert ['patches = "*"' in fix for fix in fixes] == [False, True]


@pytest.mark.parametrize(
    ("options", "kind", "fields", "expected"),
    [
        ({"rocm": "6.4"}, "rocm-too-old", {}, "--rocm 7.1 --torch 2.10.0"),
        ({"rocm": "6.4"}, "rocm-too-old", {"confirmed": False}, None),  # it may be a misspelt name
        ({"rocm": "6.4"}, "source-error", {}, None),
        ({"jobs": 8}, "oom-kill", {}, "--jobs 4"),
        ({"jobs": 1}, "oom-kill", {}, None),
        ({"torch": "2.6.0"}, "torch-skew", {}, ""),
        ({}, "torch-skew", {}, None),
    ],
)
def test_a_command_is_proposed_only_if_it_changes_what_is_to_blame(options, kind, fields, expected):
    unchanged = "--arch gfx942 --toolchain managed"
    found = command(fixer(**options), kind, **fields)
    assert found == (None if expected is None else f"{unchanged} {expected}".strip())
