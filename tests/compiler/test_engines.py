"""The fast path against an ordinary compile, on sources that include torch's real headers."""

import json
import os
import shlex
from pathlib import Path

import pytest

from benchmarks.comparison import device_code, differences, libraries
from rocbuild.base import process
from rocbuild.binary import read_library
from tests.toolchains import EXAMPLES, share_downloads

pytestmark = [pytest.mark.compiler, pytest.mark.network]


@pytest.fixture
def build(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ROCBUILD_CACHE_DIR", str(share_downloads(tmp_path / "cache").root))

    def run(output, *arguments):
        built = cli(*arguments, "--toolchain", "managed", "--json", "-o", tmp_path / output)
        assert built.code == 0, built.out + built.err
        return built.json

    return run


def test_the_example_for_two_archs(build):
    options = (EXAMPLES / "tiny.toml", "--arch", "gfx906,gfx1100")
    fast, plain = build("fast", *options), build("plain", *options, "--plain", "--no-debug")
    assert (fast["compiles"]["whole"], fast["compiles"]["without_header"]) == (0, [])
    assert (plain["compiles"]["whole"], plain["compiles"]["precompiled_headers"]) == (6, 0)
    assert len(fast["ops"]) == 5

    ours, ordinary = libraries(fast["wheels"]), libraries(plain["wheels"])
    assert [read_library(path).archs for path in ours.values()] == [("gfx1100", "gfx906")] * 2
    assert [differences(ours[name], ordinary[name]) for name in ordinary] == [[], []]
    assert "the host's .text differs" in differences(*ours.values())


@pytest.mark.engine
def test_an_extension_of_the_real_aphrodite(build, tmp_path):
    built = build("dist", "aphrodite", "--arch", "gfx906", "--ext", "_moe_C")
    assert {"_moe_C::moe_align_block_size", "_moe_C::moe_sum", "_moe_C::topk_softmax"} <= set(built["ops"])
    assert [Path(wheel).name.split("+")[0] for wheel in built["wheels"]] == [
        "aphrodite_engine-0.10.0",
        "aphrodite_kernels-0.10.0",
    ]

    name = "moe_align_sum_kernels.hip"
    assert built["compiles"]["whole"] == 0
    assert f"csrc/moe/{name}" not in built["compiles"]["without_header"]
    folder = Path(built["log"]).with_name("build")
    commands = json.loads((folder / "compile_commands.json").read_text())
    (entry,) = (entry for entry in commands if entry["file"].endswith(f"/{name}"))
    # CMake's own command. The host pass would double the time, and holds no device code.
    command = [*shlex.split(entry["command"]), "--offload-device-only", "-o", tmp_path / "ordinary"]
    compiled = process.run(command, env={"PATH": os.defpath}, cwd=folder)
    assert compiled.ok, compiled.output
    (ordinary,) = device_code(tmp_path / "ordinary")
    (fast,) = device_code(folder / entry["output"])
    assert b"moe_align_block_size_kernel" in fast[".note"]
    assert fast[".text"] == ordinary[".text"]
    assert fast[".note"] == ordinary[".note"]
