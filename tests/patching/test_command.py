"""`rocbuild patches`, and `--patch` as the command line takes it."""

import re
from pathlib import Path

import pytest

from rocbuild.base.resources import bundled
from rocbuild.patching.model import AnyEdit
from tests.patching.engines import Engine
from tests.toolchains import EXAMPLES

DOCS = Path(__file__).parents[2] / "docs"
DROP = """id = "no-cap"
reason = "It does not [bold]compile."
loss = "Soft capping."
[[edits]]
kind = "drop-sources"
files = "csrc/soft_cap_kernels.cu"
"""


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCBUILD_CACHE_DIR", str(tmp_path / "cache"))
    return Engine.named("tiny", tmp_path)


@pytest.fixture
def run(cli, tiny):
    options = ("--source", tiny.root, "--arch", "gfx900", "--toolchain", "managed")
    return lambda *more, command="patches": cli(command, EXAMPLES / "tiny.toml", *options, *more)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_list_says_what_applies_why_and_at_what_cost(run, tiny):
    result = run("--patch", tiny.patch_file(DROP))
    text = " ".join(result.out.split())
    assert result.code == 0
    assert "no-cap reason It does not [bold]compile. edits csrc/soft_cap_kernels.cu dropped" in text
    assert "drops 1 op: _C::soft_cap loss Soft capping." in text
    assert "CMakeLists.txt: gfx900 added to HIP_SUPPORTED_ARCHS" in text
    assert "gptq-race the ROCm build has no **/q_gemm.cu" in text.partition("Not applied")[2]


def test_json(run, tiny):
    result = run("--patch", tiny.patch_file(DROP), "--json", "--diff").json
    assert result["patches"] == ["no-cap", "arch-not-listed"]
    assert result["dropped_ops"] == ["_C::soft_cap"]
    assert [finding["kind"] for finding in result["findings"]] == ["arch-not-listed"]
    assert result["diff"].startswith("diff --git a/CMakeLists.txt b/CMakeLists.txt\n")


def test_the_diff_replays_to_the_same_edits(run, tiny):
    diff = run("--patch", tiny.patch_file(DROP), "--diff").out
    assert '\n-  "csrc/soft_cap_kernels.cu"\n' in diff
    replay = run("--patch", tiny.patch_file(diff, "replay.diff"), "--diff", "--json").json
    assert (replay["patches"], replay["diff"], replay["dropped_ops"]) == (["replay"], diff, ["_C::soft_cap"])


def test_an_empty_diff_is_explained_on_standard_error(cli, tiny):
    patch = tiny.patch_file(DROP.replace("[[edits]]", 'condition.archs = "gfx12*"\n[[edits]]'))
    result = cli("patches", EXAMPLES / "tiny.toml", "--arch", "gfx906", "--patch", patch, "--diff")
    assert (result.code, result.out) == (0, "")
    assert "Your patch no-cap was not applied: it is for gfx12*." in result.err
    assert "No patch applies." in result.err


@pytest.mark.parametrize("command", ["patches", "plan", "build"])
def test_a_missing_anchor_exits_4_and_nothing_is_written(run, tiny, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    patch = tiny.patch_file(f'{DROP}[[edits]]\nkind = "drop-sources"\nfiles = "csrc/renamed.cu"')
    before = contents(tiny.root)
    result = run("--patch", patch, "--json", command=command)
    assert (result.code, result.json["ok"]) == (4, False)
    assert "The patch no-cap does not apply: no source matches csrc/renamed.cu." in result.err
    assert contents(tiny.root) == before
    assert not list(tmp_path.glob("cache/*/builds/*")) + list(tmp_path.glob("dist/*"))


@pytest.mark.parametrize(
    ("name", "words"),
    [("absent.toml", "No such file"), ("engine", "Is a directory"), ("gptq-race", "applies by itself")],
)
def test_a_patch_that_cannot_be_read_exits_2(run, tmp_path, name, words):
    result = run("--patch", tmp_path / name)
    assert result.code == 2
    assert words in result.err


def test_the_reference_names_every_patch_edit_kind_and_key():
    page = (DOCS / "patches.md").read_text() + (DOCS / "reference/formats.md").read_text()
    names = {path.stem for path in bundled("patches").glob("*.toml")}
    for edit in AnyEdit.__args__:
        names |= {*edit.model_fields, *edit.model_fields["kind"].annotation.__args__}
    assert {name for name in names if f"`{name}`" not in page and f'"{name}"`' not in page} == set()


def test_the_how_tos_patches_apply(run, tiny):
    examples = re.findall(r"```toml\n(id = .*?)```", (DOCS / "patches.md").read_text(), re.DOTALL)
    results = [run("--patch", tiny.patch_file(example), "--json").json for example in examples]
    assert [(result["patches"][0], result["dropped_ops"]) for result in results] == [
        ("larger-blocks", []),
        ("no-activations", ["_C::gelu_and_mul", "_C::silu_and_mul"]),
    ]


def test_with_no_arch_and_no_card_both_wave_sizes_are_assumed(cli, monkeypatch):
    monkeypatch.setattr("rocbuild.plan.host.offered_cards", lambda root: ())
    monkeypatch.delenv("PYTORCH_ROCM_ARCH", raising=False)
    assert sorted(cli("patches", EXAMPLES / "tiny.toml", "--json").json["archs"]) == ["gfx1100", "gfx906"]


def test_a_mistyped_kind_of_edit_gets_a_suggestion(run, tmp_path):
    (tmp_path / "typo.toml").write_text(DROP.replace("drop-sources", "drop-source"))
    result = run("--patch", tmp_path / "typo.toml")
    assert result.code == 2
    assert "unknown kind `drop-source`" in result.err
    assert "drop-sources" in result.err
