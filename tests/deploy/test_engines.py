"""Real engines, from their wheels to an imported server, against the stand-in for PyTorch's index.

Each is built first, unless ROCBUILD_TEST_WHEELS names a folder in which some folder holds its wheels.
"""

import os
import re
import shutil
from pathlib import Path

import pytest

from rocbuild.advice.doctor import examine, survey_machine
from tests.deploy.rocm_index import rocm_index, serving
from tests.host.machines import add_cards

pytestmark = [pytest.mark.engine, pytest.mark.network, pytest.mark.timeout(4 * 3600)]

# No Triton both compiles for gfx906 and suits vLLM 0.7.3.
STACKS = [
    ("aphrodite", "0.10.0", "gfx906"),
    ("aphrodite", "0.10.0", "gfx1100"),
    ("vllm", "0.7.3", "gfx1100"),
    ("vllm", "0.16.0", "gfx906"),
    ("vllm", "0.16.0", "gfx1100"),
    ("vllm", "0.35.0", "gfx906"),
    ("vllm", "0.35.0", "gfx1100"),
]


def wheels_of(cli, engine, version, arch, folder):
    kept = Path(os.environ.get("ROCBUILD_TEST_WHEELS", folder))
    if built := next(kept.glob(f"*/{engine}*-{version}+*{arch}*.whl"), None):
        return built.parent
    outcome = cli(engine, "--version", version, "--arch", arch, "--toolchain", "managed", "-o", folder)
    assert outcome.code == 0, outcome.err
    return folder


@pytest.mark.parametrize(("engine", "version", "arch"), STACKS)
def test_an_engine_is_locked_installed_and_proven(cli, tmp_path, engine, version, arch):
    dist, into = wheels_of(cli, engine, version, arch, tmp_path / "dist"), tmp_path / "env"
    with serving(rocm_index(sorted(dist.glob("*.whl")))) as index:
        outcome = cli("install", dist, "--arch", arch, "--into", into, "--torch-index", index, "--json")
    assert outcome.code == 0, outcome.err

    packages, proven = outcome.json["packages"], "\n".join(outcome.json["proven"])
    assert "+rocm" in packages["torch"]
    assert len([name for name in packages if re.fullmatch("(pytorch-)?triton(-rocm)?", name)]) == 1
    assert [name for name in packages if re.search("nvidia|cuda|cupy|-cu1", name)] == []
    assert re.search(rf"imported torch, torchvision, amdsmi, {engine}\.", proven)
    assert re.search(f"Triton compiled .* for {arch}", proven), outcome.json["findings"]

    machine = add_cards(tmp_path / "machine", {"gfx906": 90006, "gfx1100": 110000}[arch])
    survey = survey_machine(into, tmp_path, {}, machine)
    assert not {found.kind for found in examine(survey).findings} & {
        "triton-target",
        "amdsmi",
        "python-headers",
    }

    launch = cli("serve", "org/model", "--python", into, "--arch", arch, "--no-check", "--dry-run", "--json")
    assert Path(launch.json["command"][1]) == into / "bin" / engine
    shutil.rmtree(into)
