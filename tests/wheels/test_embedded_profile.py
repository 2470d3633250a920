"""What a wheel carries of a profile of the user's own."""

import json
import shutil
from types import SimpleNamespace

import pytest
from packaging.tags import parse_tag

from rocbuild.catalog.profiles import for_release, from_layers, load_profile, overridden
from rocbuild.errors import InputError
from rocbuild.verify import verify
from rocbuild.wheels.distribution import Distribution
from rocbuild.wheels.embedded_profile import PROFILE_NAME, EmbeddedProfile, embed, unpack
from rocbuild.wheels.engine import engine_of, find_engine
from rocbuild.wheels.writing import write_wheel

METADATA = "Metadata-Version: 2.1\nName: {}\nVersion: 0.35.0\n"
FORK = """
name = "fork"
extends = "vllm"
source = { git = "https://git.corp.test/fork" }
build = { variable_prefix = "FORK", env = { SDK = "/home/me/sdk" }, patches = "/home/me/own.patch" }
ops.required._C = "_C::own"
serve.attention = "fork:attention"

[[releases]]
versions = ">=0.16"
archs = "gfx1100"
serve.settings.radeon = { arguments = "--max-num-batched-tokens 9 --host 127.0.0.1", reason = "small" }
"""


@pytest.fixture
def carried(tmp_path):
    """The text in the wheel of a build for two archs, and the profile that a stranger gets from it."""

    def run(text):
        (tmp_path / "mine.toml").write_text(text)
        planned = for_release(load_profile(tmp_path / "mine.toml"), "0.19", ["gfx906", "gfx1100"])
        stored = embed(planned).model_dump_json()
        read = EmbeddedProfile.model_validate_json(stored)
        return stored, read, unpack(read, "wheel")[0]

    return run


@pytest.mark.parametrize("archs", [["gfx1100"], ["gfx906"], ["gfx906", "gfx1100"]])
def test_a_stranger_gets_the_builders_settings(carried, tmp_path, archs):
    stored, read, profile = carried(FORK)
    own, strangers = (for_release(p, "0.19", archs) for p in (load_profile(tmp_path / "mine.toml"), profile))
    for key in ("name", "distributions", "ops", "libraries", "install", "serve"):
        assert getattr(strangers, key) == getattr(own, key)
    assert (strangers.build.variable_prefix, strangers.source.package) == ("FORK", "")
    assert ("radeon" in strangers.serve.settings, read.withheld) == (archs == ["gfx1100"], ())
    assert [word for word in ("/home/me", "corp", str(tmp_path)) if word in stored] == []


@pytest.mark.parametrize(
    ("entry", "name"),
    [
        *(
            (f"serve.settings.x = {{ {setting}, reason = 'r' }}", "serve.settings.x")
            for setting in (
                "arguments = '--api-key PRIVATE'",
                "arguments = '--api_k=PRIVATE'",
                "arguments = ['--extra', '{\"access_token\": \"PRIVATE\"}']",
                "arguments = '--chat-template /home/PRIVATE/chat.jinja'",
                "arguments = '--host 10.1.2.3 --served-model-name PRIVATE'",
                "env.HF_TOKEN = 'PRIVATE'",
                "env.HF_TOKEN_RO = 'PRIVATE'",
                "env.AWS_ACCESS_KEY_ID = 'PRIVATE'",
                "env.CACHE = '$HOME/PRIVATE'",
                "arguments = '--chat-template PRIVATE/chat.jinja'",
                "arguments = '--traces PRIVATE.example:4317'",
                "arguments = '--traces [fd00::1] --name PRIVATE'",
                "env.MY_AUTH = 'PRIVATE'",
                "env.HF_HOME = '~/PRIVATE'",
                "env.HTTPS_PROXY = 'http://PRIVATE:3128'",
            )
        ),
        ("serve.command = 'vllm serve --api-key PRIVATE'", "serve.command"),
        ("install.override.'extra @ file:///PRIVATE/extra.whl' = 'r'", "install.override.extra"),
    ],
)
def test_secrets_paths_and_addresses_stay_behind(carried, entry, name):
    stored, read, _ = carried(f"extends = 'vllm'\n[[releases]]\nversions = '>0'\n{entry}")
    assert ("PRIVATE" in stored, read.withheld) == (False, (name,))


def test_reasons_name_no_place(carried):
    reason = "reason = 'see https://me:pw@PRIVATE/x and /home/PRIVATE, for GPTQ/AWQ'"
    stored, *_ = carried(
        f"extends = 'vllm'\nserve.settings.x = {{ arguments = '--x', {reason} }}\n"
        f"ops.optional = {{ feature = 'f', ops = '_C::f', {reason} }}"
    )
    assert ("PRIVATE" in stored, stored.count("GPTQ/AWQ")) == (False, 2)


def wheel_of(folder, name, **notes):
    members = {
        f"{name}/__init__.py": b"",
        f"{name}-0.35.0.dist-info/METADATA": METADATA.format(name).encode(),
    }
    members |= {f"{name}-0.35.0.dist-info/{file}": json.dumps(note).encode() for file, note in notes.items()}
    return write_wheel(folder, f"{name}-0.35.0", parse_tag("py3-none-any"), members, pure=True)


def test_a_wheel_does_not_set_the_standard_that_it_is_judged_by(tmp_path):
    layer = {"build": {"driver": "none"}, "ops": {"modules": []}}
    wheel = wheel_of(tmp_path, "vllm", **{PROFILE_NAME: {"name": "vllm", "layers": [layer]}})
    report = verify(wheel)
    assert not report.ok
    assert [each for each in report.findings if "--profile vllm" in each.fix]
    assert "loopback" in engine_of([Distribution.in_wheel(wheel)]).profile.serve.settings


def test_what_cannot_be_read_matters_only_where_it_is_needed(tmp_path):
    wheel = wheel_of(tmp_path, "vllm", **{PROFILE_NAME: {"format": 2}})
    with pytest.raises(InputError, match=PROFILE_NAME):
        verify(wheel)
    assert verify(wheel, profile="vllm").engine == "vllm"

    site = tmp_path / "site"
    for each in (
        wheel_of(tmp_path, "vllm"),
        wheel_of(tmp_path, "other", **{"rocbuild.json": {"format": 99}}),
    ):
        shutil.unpack_archive(each, site, "zip")
    python = SimpleNamespace(executable="python", prefix=None, site_dirs=[site])
    assert find_engine(python, "vllm").names == ["vllm"]
    with pytest.raises(InputError, match=r"rocbuild\.json"):
        find_engine(python, "other")


def test_a_bundled_profile_is_not_carried():
    assert embed(overridden(load_profile("aphrodite"), "--env", env={"A": "b"})) is None


def test_a_wheel_cannot_name_a_file_to_read(tmp_path):
    (tmp_path / "mine.toml").write_text(FORK)
    with pytest.raises(InputError, match="not bundled"):
        from_layers("fork", [str(tmp_path / "mine.toml")], "wheel")


def setting(name="x", **keys):
    return {"serve": {"settings": {name: {"reason": "r", **keys}}}}


OPENING_ARGUMENTS = (
    "--host 0.0.0.0",
    "--ho=::",
    "--host 127.0.0.1 --host lan",
    "--allowed_origins *",
    "--api-k known",
    "--api-key=A_NO_USAGE_STATS=1",
    "--config a.yaml",
    "--trust-remote-code",
)
OPENING_VARIABLES = (
    "ROCBUILD_OPEN_ACCESS",
    "PYTHONPATH",
    "LD_PRELOAD",
    "{prefix}_API_KEY",
    "{prefix}_NO_USAGE_STATS",
    "{prefix}S",
    "host",
    "HF_ENDPOINT",
)


@pytest.mark.parametrize(
    "layer",
    [
        *(setting(arguments=each) for each in OPENING_ARGUMENTS),
        *(setting(env={each: "0"}) for each in OPENING_VARIABLES),
        setting("loopback", arguments=[]),
        setting("statistics", archs="none"),
        {"serve": {"command": "vllm serve --host 0.0.0.0"}},
        {"serve": {"model_option": "--host 0.0.0.0 --model"}},
        {"serve": {"follows": {"VLLM_API_KEY": "--dtype"}}},
        {"build": {"variable_prefix": "ROCBUILD_OPEN"}},
    ],
)
def test_no_wheel_makes_a_server_less_private(layer):
    stock = for_release(load_profile("vllm"), "0.19")
    for own in (layer, {"releases": [{"versions": ">0", **layer}]}):
        profile, withheld = unpack(EmbeddedProfile(name="theirs", layers=("vllm", own)), "wheel")
        read = for_release(profile, "0.19")
        assert (read.serve, read.build, len(withheld)) == (stock.serve, stock.build, 1)


def test_what_keeps_a_server_private_is_carried():
    layer = setting("loopback", arguments="--host 127.0.0.1", env={"{prefix}_NO_USAGE_STATS": "1"})
    layer["serve"]["follows"] = {"HOST": "--host"}
    profile, withheld = unpack(EmbeddedProfile(name="own", layers=(layer,)), "wheel")
    assert (profile.serve, withheld) == (from_layers("own", [layer], "wheel").serve, set())
