"""`install` and `serve` agree on the engine: its archs, and the profile that goes with them."""

import pytest

from rocbuild.catalog.profiles import load_profile
from rocbuild.wheels.embedded_profile import PROFILE_NAME, EmbeddedProfile, embed
from tests.deploy.sites import PROFILE

SETTINGS = """
settings.dtype = { card = { bf16 = false }, arguments = "--dtype float16", reason = "no bfloat16" }

[[releases]]
versions = "==1.0"
archs = "gfx1100"
serve.settings.radeon = { arguments = "--radeon", reason = "only for this card" }
"""


@pytest.fixture
def serve(cli, site):
    site.profile.write_text(PROFILE + SETTINGS)
    site.build(archs=("gfx906", "gfx1100"))
    outcome = cli(*site.arguments("--arch", "gfx1100"))
    assert outcome.code == 0, outcome.err
    return lambda *more: cli("serve", "model", "--python", site.into, "--no-check", "--dry-run", *more)


def test_wheels_for_two_archs_are_served_for_the_one_that_was_installed(serve, site, monkeypatch):
    assert serve("--json").json["command"][2:] == ["serve", "model", "--radeon"]
    assert serve("--arch", "gfx906").code == 1

    moved = site.profile.rename(site.profile.with_name("moved.toml"))
    assert "is gone" in serve().err
    assert serve("--json", "--engine", moved).json["command"][-1] == "--radeon"
    monkeypatch.chdir(moved.rename(moved.with_suffix("")).parent)
    assert serve("--json", "--engine", "moved").json["command"][-1] == "--radeon"


def test_a_stranger_installs_and_serves_wheels_that_carry_their_profile(cli, site):
    site.profile.write_text(PROFILE + SETTINGS)
    opening = {"reason": "LAN", "arguments": "--host 0.0.0.0", "env": {"ROCBUILD_OPEN_ACCESS": "1"}}
    layers = (*embed(load_profile(site.profile)).layers, {"serve": {"settings": {"lan": opening}}})
    site.build(notes={PROFILE_NAME: EmbeddedProfile(name="engine", layers=layers).model_dump_json()})
    site.profile.unlink()
    outcome = cli("install", site.dist, "--into", site.into, "--torch-index", site.torch_index)
    assert outcome.code == 0, outcome.err
    served = cli("serve", "model", "--python", site.into, "--no-check", "--dry-run", "--json")
    assert served.json["command"][2:] == ["serve", "model", "--radeon"]
    assert "ROCBUILD_OPEN_ACCESS" not in served.json["env"]
    assert "serve.settings.lan" in served.json["findings"][0]["message"]
