import tomllib
from pathlib import Path

import pytest

from rocbuild.base.resources import profile_names
from rocbuild.catalog.profiles import (
    for_release,
    load_profile,
    profile_for_distribution,
    split_patches,
)
from rocbuild.errors import InputError
from tests.host.machines import write

BASE = """
name = "base"
[source]
path = "../src"
[build]
archs = ["gfx906", "gfx908"]
patches = ["warp-*", "fix.diff"]
env = { A = "1", B = "1" }
[[ops.optional]]
feature = "one"
ops = "_C::one"
[[releases]]
versions = ">=1,<2"
build = { torch = "2.5.1", rocm = "6.1", patches = "old.toml" }
"""
CHILD = """
extends = "shared/base.toml"
[build]
archs = "gfx1100"
rocm = "6.2"
patches = "mine/fix.toml"
env = { B = 2 }
[[ops.optional]]
feature = "two"
ops = "_C::two"
[[releases]]
versions = ">=1.5"
build.torch = "2.6.0"
"""


@pytest.fixture
def child(tmp_path):
    return load_profile(write(tmp_path, {"shared/base.toml": BASE, "child.toml": CHILD}) / "child.toml")


def test_tables_merge_some_lists_append_and_the_rest_replace(child):
    assert (child.name, child.build.archs, child.build.env) == ("base", ("gfx1100",), {"A": "1", "B": "2"})
    assert [group.feature for group in child.ops.optional] == ["one", "two"]
    assert [release.versions for release in child.releases] == [">=1,<2", ">=1.5"]


def test_paths_belong_to_the_file_that_holds_them(child, tmp_path):
    assert Path(child.source.path).resolve() == tmp_path / "src"
    files = tuple(tmp_path / name for name in ("shared/fix.diff", "shared/old.toml", "mine/fix.toml"))
    assert split_patches(for_release(child, "1.0").build.patches) == (("warp-*",), files)


@pytest.mark.parametrize(
    ("version", "torch"), [("0.9", ""), ("1.0rc1", "2.5.1"), ("1.4.post1", "2.5.1"), ("1.5", "2.6.0")]
)
def test_releases_apply_in_order_and_below_a_childs_own_settings(child, version, torch):
    build = for_release(child, version).build
    assert (build.torch, build.rocm) == (torch, "6.2")


def test_a_shared_parent_counts_once_and_later_parents_win(tmp_path):
    files = {
        "top.toml": "[build]\njobs = 1",
        "left.toml": 'extends = "top.toml"\n[build]\njobs = 2\ntorch = "2.8.0"',
        "right.toml": 'extends = "top.toml"\n[build]\ntorch = "2.9.0"',
        "both.toml": 'extends = ["left.toml", "right.toml"]',
    }
    profile = load_profile(write(tmp_path, files) / "both.toml")
    assert (profile.name, profile.build.jobs, profile.build.torch) == ("both", 2, "2.9.0")


def test_a_file_may_share_the_name_of_the_bundled_profile_that_it_extends(tmp_path):
    profile = load_profile(write(tmp_path, {"vllm.toml": 'extends = "vllm"'}) / "vllm.toml")
    assert profile.build.variable_prefix == "VLLM"
    assert [layer.bundled for layer in profile.layers][-2:] == [True, False]


def test_a_renamed_package_does_not_inherit_hashes(tmp_path):
    fork = write(tmp_path, {"fork.toml": 'extends = "aphrodite"\nsource.package = "fork"'}) / "fork.toml"
    assert (load_profile(fork).source.sha256, load_profile(fork).source.version) == ({}, "")


def test_a_forks_repository_replaces_the_parents_archives(tmp_path):
    fork = write(tmp_path, {"fork.toml": 'extends = "aphrodite"\nsource.git = "../fork.git"'}) / "fork.toml"
    assert load_profile(fork).source.model_dump(exclude_defaults=True) == {
        "git": str(tmp_path / "../fork.git"),
        "versions": load_profile("aphrodite").source.versions,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[build]\narch = 'gfx906'", r"unknown key `build.arch`\. Did you mean archs"),
        (
            "[[releases]]\nversions = '>1'\nbuild.tourch = '2'",
            r"releases\[0\].build.tourch`\. Did you mean torch",
        ),
        ("[[releases]]\nversions = '0.6'", "not a range of versions"),
        ("build.torch = 2.10", "put the version in quotes"),
        ("build.rocm = 'six'", "not a version"),
        ("build.jobs = 0", "build.jobs"),
        ("build.env.'A;B' = '1'", "cannot be a variable's name"),
        ("source.sha256.'1.0' = 'abc'", "64 hexadecimal digits"),
        ("format = 2", "cannot read format 2"),
        ("archs = 'gfx906'", r"unknown key `archs`\. It belongs in \[build\]"),
        ("[build]\nextends = 'vllm'", "It belongs at the top of the file"),
        ("build = 'fast'", "`build`: Input should be a table"),
        ("name = '../elsewhere'", "cannot hold a slash"),
        ("build.cmake_args = '-DA=\"b'", "No closing quotation"),
        ("extends = 'aphrodit'", "Did you mean aphrodite"),
        ("extends = 'absent.toml'", "no profile file"),
        ("extends = 'other.toml'", "extends itself: bad.toml -> other.toml -> bad.toml"),
        ("# nothing yet", "is empty"),
        ("[build", "not valid TOML"),
    ],
)
def test_a_bad_profile_is_refused_by_file_and_key(tmp_path, text, message):
    write(tmp_path, {"bad.toml": text, "other.toml": "extends = 'bad.toml'"})
    with pytest.raises(InputError, match=f"(?s)bad.toml.*{message}"):
        load_profile(tmp_path / "bad.toml")


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    path = tmp_path / "mine.toml"
    path.write_bytes(f'description = "Zoë"{newline}[build]{newline}archs = "MI50"'.encode(encoding))
    assert (load_profile(path).description, load_profile(path).build.archs) == ("Zoë", ("MI50",))


@pytest.mark.parametrize(
    ("typed", "usual"),
    [
        ("build.archs = 906", "build.archs = ['906']"),
        ("build.extensions = '_C, _moe_C'", "build.extensions = ['_C', '_moe_C']"),
        ("build.cmake_args = '-DA=1 -DB=\"x y\"'", "build.cmake_args = ['-DA=1', '-DB=x y']"),
        ("build.needs_packages = 'amdsmi'", "build.needs_packages = ['amdsmi']"),
        ("build.patches = 'my fix.diff'", "build.patches = ['my fix.diff']"),
        ("build.jobs = '3'", "build.jobs = 3"),
        ("distributions = 'a b'", "distributions = ['a', 'b']"),
        ("ops.required._C = '_C::a, _C::b'", "ops.required._C = ['_C::a', '_C::b']"),
        ("[releases]\nversions = '>1'", "[[releases]]\nversions = '>1'"),
    ],
)
def test_a_lone_value_where_a_list_is_usual(tmp_path, typed, usual):
    def read(text):
        return load_profile(write(tmp_path, {"mine.toml": text}) / "mine.toml").model_dump()

    assert read(typed) == read(usual) != read("format = 1")


def test_distributions_find_their_profile():
    assert profile_for_distribution("Aphrodite_Kernels").name == "aphrodite"
    assert profile_for_distribution("numpy") is None


def test_the_command_lists_profiles_and_prints_one_as_toml(cli):
    assert [row["name"] for row in cli("profiles", "--json").json["profiles"]] == list(profile_names())
    printed = tomllib.loads(cli("profiles", "vllm", "--version", "0.6.3.post1").out)
    assert printed["serve"]["module"] == "vllm.entrypoints.openai.api_server"
    assert cli("profiles", "vlm").code == 2
