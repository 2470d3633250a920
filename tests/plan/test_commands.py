"""`plan` and `env` from the command line, on the example and on real releases."""

import os
import shutil
import subprocess

import pytest

from rocbuild.catalog.pins import managed_rocm_root
from rocbuild.cli import output
from rocbuild.findings import Finding
from tests.host.machines import add_rocm, add_torch, add_venv
from tests.toolchains import EXAMPLES, STORE

TINY = EXAMPLES / "tiny.toml"
DOCS = EXAMPLES.parent / "docs"


@pytest.fixture(autouse=True)
def _clean_shell(monkeypatch):
    for name in ("PYTORCH_ROCM_ARCH", "MAX_JOBS", "CMAKE_ARGS", "ROCM_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCBUILD_CACHE_DIR", str(tmp_path / "the cache"))
    return tmp_path / "the cache"


def test_plan_explains_itself_and_installs_nothing(cli, cache):
    outcome = cli("plan", TINY, "--arch", "MI50", "--arch", "gfx1101", "-j", "1", "--offline")
    rows = [" ".join(line.split()) for line in outcome.out.splitlines()]
    assert rows[0].startswith("tiny-engine 1.0.0+rocm63.torch2.9.1.gfx906.gfx1101.h")
    assert {"archs gfx906 gfx1101 (--arch)", "ROCm 6.3 (the rocBLAS of 6.4 lacks gfx906)", "jobs 1 (-j)"} <= {
        *rows
    }
    assert sum(row.startswith("warning [arch-not-listed]") for row in rows) == 1
    assert not list(cache.glob("*/toolchains/*"))


def test_an_unlisted_arch_is_refused_without_its_patch(cli, cache, tmp_path):
    (tmp_path / "bare.toml").write_text(f'extends = "{TINY}"\nbuild.patches = "!arch-not-listed"')
    outcome = cli("plan", tmp_path / "bare.toml", "--arch", "gfx1101", "--json")
    assert (outcome.code, "would discard gfx1101" in outcome.json["findings"][0]["message"]) == (2, True)


def test_a_typo_is_refused_before_any_download(cli, cache):
    outcome = cli("plan", "vllm", "--arch", "gfx9006", "--offline")
    assert (outcome.code, "Did you mean gfx906" in outcome.err) == (2, True)


def test_another_kind_of_machine_is_refused_before_its_toolchain_is_fetched(cli, cache, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    outcome = cli("plan", TINY, "--arch", "906")
    assert (outcome.code, "only on x86-64 Linux" in outcome.err) == (3, True)


def test_a_source_of_another_engine_is_pointed_out(cli, cache):
    outcome = cli("plan", "vllm", "--arch", "908", "--source", EXAMPLES / "tiny-engine")
    assert "This source is tiny-engine, and the vllm profile is for vllm." in outcome.out


def test_the_fork_profile_in_the_docs_builds_from_the_fork(cli, cache, tmp_path):
    fork = shutil.copytree(EXAMPLES / "tiny-engine", tmp_path / "fork")
    git = ["git", "-c", "user.name=me", "-c", "user.email=me@example.invalid"]
    for arguments in ("init -b mi50", "add .", "commit -m fork"):
        subprocess.run([*git, *arguments.split()], cwd=fork, capture_output=True, check=True)
    example = (DOCS / "profiles.md").read_text().split("```toml")[1].partition("```")[0]
    (tmp_path / "mine.toml").write_text(example.replace("https://host/me/vllm.git", "./fork"))
    (tmp_path / "my-fix.diff").write_text("--- /dev/null\n+++ b/NOTE\n@@ -0,0 +1 @@\n+mine\n")
    made = cli("plan", tmp_path / "mine.toml", "--json").json
    assert (made["source"]["kind"], made["archs"], made["patches"][-1]) == ("git", ["gfx906"], "my-fix")
    assert (made["toolchain"]["rocm"], made["env"]["VLLM_TARGET_DEVICE"]) == ("6.3", "rocm")


def test_a_trees_name_follows_its_content_and_not_its_place(cli, cache, tmp_path):
    def name(*options):
        return cli("plan", TINY, "--arch", "906", "--json", *options).json["wheel_version"]

    copy = shutil.copytree(EXAMPLES / "tiny-engine", tmp_path / "copy")
    assert name("--source", copy) == name()
    (copy / "csrc/new.h").write_text("// new")
    assert name("--source", copy) != name()


def test_a_system_install_is_found_through_a_profile(cli, cache, tmp_path):
    add_torch(add_venv(tmp_path / "env"), "2.8.0+rocm6.4")
    root = add_rocm(tmp_path / "rocm", "6.4.3")
    (tmp_path / "mine.toml").write_text(f'extends = "{TINY}"\nbuild.env.ROCM_PATH = "{root}"')
    outcome = cli("plan", tmp_path / "mine.toml", "--arch", "1100", "--python", tmp_path / "env", "--json")
    toolchain = outcome.json["toolchain"]
    assert [toolchain[key] for key in ("kind", "rocm", "torch", "root")] == [
        "system",
        "6.4",
        "2.8.0",
        str(root),
    ]


def test_a_shell_reads_back_exactly_what_env_resolved(cli, cache, tmp_path):
    awkward = "$(touch oops) `touch oops` 'a' \"b\"\n\x1b[1m é https://me:secret@host"
    escaped = "".join(f"\\u{ord(character):04x}" for character in awkward)
    (tmp_path / "mine.toml").write_text(f'extends = "{TINY}"\nbuild.env.ODD = "{escaped}"')
    exports = cli("env", tmp_path / "mine.toml", "--arch", "906,1100").out
    script = 'eval "$1"; printf "%s|" "$ODD" "$PYTORCH_ROCM_ARCH" "$TINY_TARGET_DEVICE" "$CXX"'
    shell = subprocess.run(["sh", "-c", script, "sh", exports], cwd=tmp_path, capture_output=True, check=True)
    odd, archs, device, compiler, _ = os.fsdecode(shell.stdout).split("|")
    assert (odd, archs, device) == (awkward, "gfx906;gfx1100", "rocm")
    assert compiler.startswith(str(cache))
    assert not (tmp_path / "oops").exists()


def test_env_unsets_what_is_overruled_and_says_so_apart(cli, cache, monkeypatch):
    monkeypatch.setenv("TINY_USE_PRECOMPILED", "1")
    outcome = cli("env", TINY, "--arch", "906")
    assert "TINY_USE_PRECOMPILED" in outcome.out.splitlines()[0].removeprefix("unset ").split()
    assert "TINY_USE_PRECOMPILED is ignored" in outcome.err


@pytest.mark.network
def test_planning_in_a_shell_that_env_set_up_changes_nothing(cli, monkeypatch):
    options = ("vllm", "--version", "0.16.0", "--arch", "908", "--json")
    before, variables = cli("plan", *options).json, cli("env", *options).json["env"]
    assert os.listdir(variables["TRITON_KERNELS_SRC_DIR"])  # noqa: PTH208
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    after = cli("plan", *options).json
    assert [after[key] == before[key] for key in ("wheel_version", "env", "cmake_args")] == [True] * 3


@pytest.mark.network
@pytest.mark.parametrize(
    ("engine", "arch", "version", "extensions", "losses"),
    [
        ("aphrodite", "gfx906", "0.10.0+rocm63.torch2.9.0", "_C _moe_C _rocm_C", 0),
        ("vllm", "gfx1100", "0.6.3.post1+rocm62.torch2.5.1", "_core_C _C _moe_C _rocm_C", 0),
        ("vllm", "gfx908", "0.16.0+rocm64.torch2.9.1", "cumem_allocator _C _moe_C _rocm_C", 1),
        (
            "vllm",
            "gfx906",
            "0.35.0+rocm72.torch2.14.0",
            "spinloop fs_io_C cumem_allocator _C _C_stable_libtorch _moe_C_stable_libtorch _rocm_C",
            2,
        ),
    ],
    ids=lambda value: str(value)[:11],
)
def test_real_releases(cli, engine, arch, version, extensions, losses):
    made = cli("plan", engine, "--version", version.partition("+")[0], "--arch", arch, "--json").json
    assert (made["wheel_version"], made["extensions"]) == (f"{version}.{arch}", extensions.split())
    assert made["env"][f"{engine.upper()}_TARGET_DEVICE"] == "rocm"
    assert made["env"]["ROCM_PATH"] == str(managed_rocm_root(STORE, made["toolchain"]["rocm"]))
    assert [finding["kind"] for finding in made["findings"]].count("left-out") == losses


def test_only_notes_that_call_for_no_action_wait_for_verbose(cli, cache, monkeypatch, capsys):
    monkeypatch.setenv("ROCM_HOME", "/elsewhere")
    assert "[setting-overruled]" in cli("plan", TINY, "--arch", "gfx906", "-j", "1").out
    notes = [Finding(kind, "info", "A note.") for kind in ("partial-build", "left-out", "op-optional")]
    assert (output.notable(notes, verbose=False), output.notable(notes, verbose=True)) == (notes[:2], notes)
    output.remarks(notes, verbose=False)
    assert capsys.readouterr().out.endswith("--verbose shows 1 more finding.\n")
