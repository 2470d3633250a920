"""Whole builds: CUDA extensions that rocbuild has no profile for, and each bundled profile's defaults."""

import zipfile
from pathlib import Path

import pytest

from rocbuild.base.resources import profile_names
from rocbuild.binary import read_library
from rocbuild.catalog.profiles import load_profile
from rocbuild.verify.symbols import symbol_owner
from tests.downloads import pinned
from tests.toolchain.imports import wheel_exports

pytestmark = [pytest.mark.engine, pytest.mark.network, pytest.mark.compiler, pytest.mark.timeout(4 * 3600)]

# The smallest profile in docs/profiles.md.
PROFILE = """
name = "{name}"
distributions = ["{name}"]

[source]
package = "{name}"

[build]
driver = "setuptools"
patches = "*"
"""
# Others built these against a real ROCm torch.
REFERENCES = {
    "torch-scatter": ("2.1.2", "0a8f9c95053849340a0aedd726170c1d17435eb9ca6f76ac437c10d59309c9d1"),
    "torch-sparse": ("0.6.18", "c42de04f818790b9c7a01564a4f5e7de3c116dece0785766af27466c32a01281"),
}
REFERENCE_STACK = ("--torch", "2.8.0", "--rocm", "6.4")
# For each ROCm line a card that gets it by default or can, and one of each wave size.
LINES = [("gfx906", "6.3"), ("gfx1030", "7.2")]
COMPANIONS = ("causal-conv1d", "flash-attn", "mamba-ssm")


def build(cli, folder, profile, *options):
    built = cli(profile, *options, "--toolchain", "managed", "-o", folder, "--json")
    assert built.code == 0, built.err
    return built.json


def libraries(wheel, folder):
    with zipfile.ZipFile(wheel) as archive:
        names = (name for name in archive.namelist() if name.endswith(".so") and ".libs/" not in name)
        return {name: read_library(Path(archive.extract(name, folder))) for name in names}


def imports(library, owner):
    return {(each.name, each.version) for each in library.imports if symbol_owner(each.name) == owner}


def differences(ours, theirs):
    """What a library has or needs that its twin does not."""
    # clang inlines more of c10 than their compiler did, so it may call more of the real library.
    c10 = {(name, "") for name in wheel_exports(REFERENCE_STACK[1], "libc10.so")}
    found = {
        "ops": {*ours.op_names} ^ {*theirs.op_names},
        "kernels": ours.kernels ^ theirs.kernels,
        "torch": imports(ours, "torch") - imports(theirs, "torch") - c10,
        # Only the versions: their sources are a little newer, and leave hipSetDevice to torch.
        "hip": {each for _, each in imports(ours, "hip")} - {each for _, each in imports(theirs, "hip")},
        "runtime": {name for name in ours.needed if "amdhip" in name} - {*theirs.needed},
    }
    return {what: names for what, names in found.items() if names}


@pytest.mark.parametrize("name", REFERENCES)
def test_a_cuda_extension_builds_unaided_into_what_others_got_with_a_real_rocm(cli, tmp_path, name):
    version, sha256 = REFERENCES[name]
    (tmp_path / "mine.toml").write_text(PROFILE.format(name=name))
    options = ("--version", version, "--arch", "gfx942", *REFERENCE_STACK)
    built = build(cli, tmp_path / "dist", tmp_path / "mine.toml", *options)
    assert built["dropped_ops"] == []

    file = f"{name.replace('-', '_')}_rocm-{version}.post1-cp311-cp311-manylinux_2_32_x86_64.whl"
    ours = libraries(built["wheels"][0], tmp_path / "ours")
    theirs = libraries(pinned(f"{name}-rocm", file, sha256), tmp_path / "theirs")
    assert ours.keys() == theirs.keys()
    assert any(library.kernels for library in ours.values())
    assert {name: found for name in ours if (found := differences(ours[name], theirs[name]))} == {}


@pytest.mark.parametrize(("arch", "rocm"), LINES)
@pytest.mark.parametrize("profile", profile_names())
def test_a_bundled_profile_builds_with_its_defaults_on_each_rocm_line(cli, tmp_path, profile, arch, rocm):
    assert build(cli, tmp_path, profile, "--arch", arch, "--rocm", rocm)["wheels"]


@pytest.mark.parametrize("arch", [arch for arch, _ in LINES])
@pytest.mark.parametrize("engine", [name for name in profile_names() if load_profile(name).ops.required])
@pytest.mark.parametrize("companion", COMPANIONS)
def test_each_companion_builds_for_each_engines_default_torch(cli, tmp_path, companion, engine, arch):
    """With the options that `install --with` gives it."""
    plan = cli("plan", engine, "--arch", arch, "--toolchain", "managed", "--json").json
    stack = ("--torch", plan["toolchain"]["torch"], "--rocm", plan["toolchain"]["rocm"])
    assert build(cli, tmp_path, companion, "--arch", arch, *stack)["wheels"]
