"""The proofs about Triton, with the real one and no card."""

import sys
import sysconfig
from pathlib import Path

import pytest

from rocbuild.base.progress import SILENT
from rocbuild.catalog.profile import Profile
from rocbuild.deploy import smoke_test
from rocbuild.deploy.torch_requirements import StackPackages
from rocbuild.deploy.wheel_set import read_wheels
from rocbuild.findings import Finding
from rocbuild.store import Store
from rocbuild.toolchain.python import ensure_requirements
from rocbuild.verify import Report
from tests.deploy.standins import Environment, engine_wheels
from tests.toolchains import STORE, managed_rocm

pytestmark = [pytest.mark.network, pytest.mark.compiler]

ATTENTION = """
import torch, triton, triton.language as tl

@triton.jit
def scores(q, k, out, SIZE: tl.constexpr):
    rows, inner = tl.arange(0, 16), tl.arange(0, SIZE)
    a, b = tl.load(q + rows[:, None] * SIZE + inner), tl.load(k + inner[:, None] * 16 + rows)
    tl.store(out + rows, tl.max(tl.dot(a, b), 1))

def attend(q, k, out, optional=None):
    assert torch.cuda.get_device_properties(0).gcnArchName.startswith("gfx")
    scores[(1,)](q, k, out, SIZE=q.shape[-1])
"""


@pytest.fixture
def run_smoke_test(tmp_path, monkeypatch):
    installed = Environment(tmp_path / "env", "pip")
    triton, _ = ensure_requirements(Path(sys.executable), ["triton==3.8.0"], STORE, SILENT)
    (installed.site / "more.pth").write_text(f"{triton}\n{sysconfig.get_path('purelib')}\n")
    files = {"engine/__init__.py": "", "engine/attention.py": ATTENTION}
    installed.add("engine", "1.0", files=files)
    monkeypatch.setattr(smoke_test, "verify", lambda *_, **__: Report(True, (), (), (), ()))
    monkeypatch.setattr(smoke_test, "check_archs", lambda *_: ())  # This torch is the CPU one.

    def run(archs, known=()):
        candidates = ["engine.moved:attend", "engine.attention:attend"]
        profile = Profile(build={"needs_triton": "attention"}, serve={"attention": candidates})
        engine = read_wheels(engine_wheels(tmp_path / "dist", archs=archs), profile)
        supplies = StackPackages("", (), findings=tuple(known))
        return smoke_test.run_smoke_test(
            installed.python, engine, supplies, Store(tmp_path / "cache"), tmp_path
        )

    return run


def test_triton_compiles_for_the_cards_that_it_serves_with_the_bundled_compiler(run_smoke_test, monkeypatch):
    monkeypatch.setenv("CC", str(managed_rocm("6.3") / "llvm/bin/clang"))
    found = run_smoke_test(("gfx900", "gfx906"))
    assert "Triton built and loaded a C extension" in found.passed
    assert found.passed[-1].startswith("Triton compiled scores for gfx906, in ")
    assert [(each.kind, each.severity, each.arch) for each in found.findings] == [
        ("triton-target", "error", "gfx900")
    ]


def test_a_broken_compiler_fails_and_a_known_gap_is_not_tried(run_smoke_test, monkeypatch):
    monkeypatch.setenv("CC", "false")
    found = run_smoke_test(("gfx900",), [Finding("triton-target", "warning", "", arch="gfx900")])
    assert [(each.kind, each.severity) for each in found.findings] == [("python-headers", "error")]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"kernel": "attention", "shared": 67584}, ("triton-target", "error")),
        ({"step": "prepare", "failure": "KeyError: 'new_parameter'"}, ("unchecked", "warning")),
    ],
)
def test_too_much_shared_memory_fails_and_an_unknown_wrapper_does_not_pass(answer, expected):
    (finding,) = smoke_test._judge(("attention", "gfx906"), answer)
    assert (finding.kind, finding.severity) == expected
