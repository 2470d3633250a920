"""`plan` on real vLLM releases. It exits 4 if a patch's condition holds and its edits do not apply."""

import pytest

from rocbuild.base.schema import read_toml
from rocbuild.catalog.profiles import load_profile
from rocbuild.plan import gather
from tests.toolchains import EXAMPLES

EVERY_RUN = {
    "0.6.3.post1": {"gptq-race", "warp-size"},
    "0.16.0": set(),
    "0.35.0": set(),
}
"""Releases, with the patches that each is known to need."""
REMEMBERED = load_profile("vllm").source.torch
SWEEP = REMEMBERED.keys() | {
    row["release"]
    for row in read_toml(EXAMPLES.parent / "docs/support.toml").values()
    if row["engine"] == "vllm" and not row["result"].startswith("untried")
}


@pytest.mark.network
def test_with_no_version_only_the_chosen_release_is_read(cli, monkeypatch):
    fetched, fetch = [], gather.fetch_source
    monkeypatch.setattr(gather, "published", lambda *_: ["0.35.0", "0.19.1", "0.16.0", "0.7.3"])
    monkeypatch.setattr(
        gather, "fetch_source", lambda *a, **k: fetched.append(k["version"]) or fetch(*a, **k)
    )
    made = cli("plan", "vllm", "--arch", "MI50", "--rocm", "6.3", "--json").json
    assert (fetched, made["version"], made["stack"]["complete"]) == (["0.16.0"], "0.16.0", True)
    assert "release-passed-over" in [finding["kind"] for finding in made["findings"]]


@pytest.mark.network
@pytest.mark.parametrize(
    "release",
    [
        *EVERY_RUN,
        *(pytest.param(each, marks=pytest.mark.engine) for each in sorted(SWEEP - EVERY_RUN.keys())),
    ],
)
def test_every_selected_patch_applies(cli, release):
    # One arch of each wave size, since a mixed build needs the most patches.
    options = ("vllm", "--version", release, "--arch", "gfx906,gfx1100", "--toolchain", "managed", "--json")
    outcome = cli("plan", *options)
    assert outcome.code == 0, outcome.err
    made = outcome.json
    assert (made["version"], made["archs"]) == (release, ["gfx906", "gfx1100"])
    assert "_C" in made["extensions"]
    assert set(made["patches"]) >= EVERY_RUN.get(release, set())
    assert not {"pair-unpublished", "version-unsuited"} & {finding["kind"] for finding in made["findings"]}
    if release in REMEMBERED:
        assert made["toolchain"]["torch"] == REMEMBERED[release]


@pytest.mark.network
def test_flash_attention_is_planned_for_each_back_end(cli):
    composable, triton = (
        cli("plan", "flash-attn", "--arch", arch, "--json").json for arch in ("gfx90a,gfx942", "gfx1100")
    )
    assert (composable["extensions"], composable["patches"]) == (["flash_attn_2_cuda"], [])
    assert composable["env"]["GPU_ARCHS"] == "gfx90a;gfx942"
    assert composable["wheel_version"].endswith(".gfx90a.gfx942")
    assert (triton["extensions"], triton["patches"]) == ([], ["flash-attn-triton"])


@pytest.mark.network
def test_only_the_barrier_before_mambas_scan_becomes_unconditional(cli):
    diff = cli("patches", "mamba-ssm", "--version", "2.3.2.post1", "--arch", "gfx906", "--diff").out
    (added,) = (line for line in diff.splitlines() if line.startswith("+ "))
    assert added.split()[1] == "__syncthreads();"
