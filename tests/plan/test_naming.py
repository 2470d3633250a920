from dataclasses import replace
from pathlib import Path

import pytest
from packaging.version import Version

from rocbuild.patching import AppliedPatch, PatchSet
from tests.plan.support import SOURCE, host, install, own_profile, plan, with_torch


def patched(digest):
    return PatchSet((AppliedPatch("fix", "", "", digest, ""),))


@pytest.mark.parametrize(
    ("flags", "local"),
    [
        ({}, "rocm63.torch2.9.0.gfx906"),
        ({"patches": patched("bundled"), "jobs": 3}, "rocm63.torch2.9.0.gfx906"),
        ({"archs": ("1100,942",)}, "rocm64.torch2.9.0.gfx942.gfx1100"),
        ({"archs": ("gfx908:sramecc+:xnack-",)}, "rocm64.torch2.9.0.gfx908.sramecc.noxnack"),
        ({"torch": "2.6.0", "plain": True}, "rocm624.torch2.6.0.gfx906.plain.debug"),
    ],
)
def test_the_usual_builds_have_readable_names(flags, local):
    assert plan(**flags).wheel_version == f"0.10.0+{local}"


def test_different_builds_never_share_a_name(tmp_path):
    plans = [
        plan(),
        plan(torch="2.9.1"),
        plan(rocm="6.4"),
        plan(archs=("gfx906:xnack-",)),
        plan(archs=("gfx906:xnack+",)),
        plan(archs=("906,908,90a,942",)),
        plan(archs=("906,908,90a,1100",)),
        plan(extensions=("_C",)),
        plan(extensions=("_moe_C",)),
        plan(plain=True),
        plan(plain=True, debug=False),
        plan(debug=True),
        plan(patch_files=(Path("a.diff"),), patches=patched("1")),
        plan(patch_files=(Path("a.diff"),), patches=patched("2")),
        plan(source=replace(SOURCE, kind="tree", digest="1")),
        plan(source=replace(SOURCE, kind="git", digest="2")),
        plan(host({"CMAKE_ARGS": "-DA=1"})),
        plan(host(python=with_torch("2.9.0+rocm6.3", "6.3", cxx11_abi=False))),
        *(plan(host(python=with_torch(), installs=[install(version)])) for version in ("6.4.1", "6.4.3")),
        *(
            plan(profile=own_profile(tmp_path, build))
            for build in ('env.A = "1"', 'env.A = "2"', 'extensions = "_C"', 'patches = "!gptq-race"')
        ),
    ]
    versions = [made.wheel_version for made in plans]
    assert len(set(versions)) == len(plans)
    assert [str(Version(version)) for version in versions] == versions


def test_the_name_depends_on_no_folder(tmp_path):
    def name(folder):
        folder.mkdir()
        return plan(
            host(python=with_torch(), installs=[install(root=folder)]),
            profile=own_profile(folder, 'patches = "fix.diff"'),
            source=replace(SOURCE, kind="tree", root=folder, location=str(folder)),
            patch_files=(folder / "other.diff",),
            patches=patched("1"),
        ).local_version

    assert name(tmp_path / "one") == name(tmp_path / "two")


def test_a_profile_that_only_saves_typing_keeps_the_stock_name(tmp_path):
    mine = own_profile(tmp_path, 'archs = "MI50"\njobs = 2')
    assert plan(profile=mine, archs=()).local_version == plan().local_version
