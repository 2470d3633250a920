"""selftest with real worker processes, and its command."""

import ast
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import rocbuild
from rocbuild.base.process import Result
from rocbuild.cli import selftest as command
from rocbuild.errors import InputError
from rocbuild.findings import Finding
from rocbuild.selftest import OpResult, SelftestReport, selftest
from rocbuild.selftest.runner import Worker
from tests.selftest.installed import add_distribution

pytestmark = pytest.mark.slow  # each op's process imports torch

PACKAGE = Path(rocbuild.__file__).parent


def add_standin(site, extension=None):
    files = {
        "standin/__init__.py": "raise SystemExit('the package itself must not be imported')",
        "standin/_C.py": extension or Path(__file__).with_name("standin_ops.py").read_text(),
        "standin/_rocbuild_fallbacks.py": (PACKAGE / "fallbacks/shipped/ops.py").read_text(),
    }
    add_distribution(site, "standin", files=files, record={"profile": "standin", "ops": ["_C::rms_norm"]})


def kinds(report):
    return [finding.kind for finding in report.findings]


def test_each_op_gets_its_own_verdict_whatever_became_of_the_one_before(site, python):
    add_standin(site)
    report = selftest(python(), device="cpu")
    outcomes = {outcome.op.partition("::")[2]: outcome for outcome in report.outcomes}
    assert {
        n: (o.status, o.finding and o.finding.kind) for n, o in outcomes.items() if o.status != "absent"
    } == {
        "silu_and_mul": ("passed", None),
        "gelu_and_mul": ("unchecked", "op-unchecked"),
        "gelu_new": ("failed", "kernel-stub"),
        "gelu_fast": ("failed", "no-kernel-image"),
        "gelu_quick": ("failed", "nan-output"),
        "rms_norm": ("failed", "op-missing"),
    }
    assert [name for name, outcome in outcomes.items() if outcome.fallback] == ["silu_and_mul"]
    assert outcomes["gelu_new"].finding.message.startswith("_C::gelu_new (float16, 1 x 48) hit an assertion")
    assert (report.ok, report.complete, report.on_card) == (False, False, False)


def test_a_package_whose_ops_are_all_unknown_lacks_nothing(site, python):
    record = {"profile": "standin", "ops": ["standin::scatter"]}
    add_distribution(site, "standin", files={"standin/__init__.py": ""}, record=record)
    assert kinds(selftest(python(), device="cpu")) == ["op-unchecked"]


def test_a_typo_in_an_op_is_named(site, python):
    add_standin(site)
    with pytest.raises(InputError, match=r"no check for `rms_nrom`\. Did you mean rms_norm\?"):
        selftest(python(), device="cpu", only=["_C::gelu_*", "rms_nrom"])


def test_an_extension_that_does_not_load_is_the_one_finding(site, python):
    add_standin(site, "raise ImportError('_C.abi3.so: undefined symbol: _ZN3c106detail14torchCheckFailEPKc')")
    report = selftest(python(), device="cpu")
    assert (kinds(report), report.outcomes) == (["torch-abi"], ())


def test_a_rocm_torch_that_sees_no_card(site, python):
    add_standin(site)
    facts = python()
    report = selftest(replace(facts, torch=replace(facts.torch, kind="rocm")))
    assert (kinds(report), report.outcomes, report.ok) == (["no-card"], (), False)


def test_a_hang_ends_at_the_time_limit(site, python):
    add_standin(site)
    add_distribution(site, "torch", files={"torch/__init__.py": "import signal; signal.pause()"})
    (finding,) = selftest(python(), device="cpu", timeout=0.5).findings
    assert (finding.kind, finding.message) == ("op-timeout", "Importing torch did not finish within 0.5 s.")


@pytest.mark.parametrize(
    ("code", "output", "kind", "words"),
    [
        (-11, "", "op-crashed", "Segmentation fault"),
        (0, "", "op-crashed", "status 0 and no result"),
        (-6, "Memory access fault by GPU node-1 on address 0x7f00.", "op-crashed", "Aborted"),
        (1, "RuntimeError: HIP error: invalid device function", "no-kernel-image", "op failed"),
        (-6, "hipErrorNoBinaryForGpu: Unable to find code object", "no-kernel-image", "op failed"),
        (1, "RuntimeError: HIP error: device-side assert triggered", "kernel-stub", "assertion"),
        (1, "Could not run '_C::x' with arguments from the 'CUDA' backend.", "op-unimplemented", "defined"),
    ],
)
def test_the_ways_in_which_a_worker_dies(tmp_path, code, output, kind, words):
    finding = Worker(Path(sys.executable), tmp_path, 1).diagnose(Result(code, output), "op")
    assert (finding.kind, finding.severity) == (kind, "error")
    assert words in finding.message


def test_with_no_card_the_command_says_that_it_could_not_run(site, cli):
    add_standin(site)
    shown = cli("selftest", "--python", sys.executable)
    assert shown.code == 3
    assert "selftest could not run" in shown.out
    assert "passed" not in shown.out
    answer = cli("selftest", "--python", sys.executable, "--json").json
    assert (answer["ok"], answer["ran"], answer["ops"]) == (False, False, [])
    assert [finding["kind"] for finding in answer["findings"]] == ["no-card"]


@pytest.mark.parametrize(
    "option", [("--timeout", "0"), ("--timeout", "nan"), ("--card", "-1"), ("--python", "/no")]
)
def test_bad_options(cli, option):
    assert cli("selftest", *option).code == 2


PASSED = OpResult("_C::silu_and_mul", "passed", fallback=True, error=0.002)
FAILED = OpResult("_C::gptq_gemm", "failed", finding=Finding("nan-output", "error", "NaN\x1b[2J"))
ABSENT = OpResult("_C::gelu_new", "absent")


@pytest.mark.parametrize(
    ("on_card", "outcomes", "code", "verdict"),
    [
        (True, (PASSED, ABSENT), 0, "selftest passed: 1 passed, 1 absent."),
        (True, (PASSED, FAILED), 1, "selftest did not pass: 1 passed, 1 failed."),
        (True, (ABSENT,), 1, "selftest did not pass: 1 absent."),
        (
            True,
            (PASSED, OpResult("_C::LLMM1", "unchecked")),
            0,
            "selftest is incomplete: 1 passed, 1 unchecked.",
        ),
        (False, (PASSED,), 3, "selftest did not pass: 1 passed."),
    ],
)
def test_the_verdict_and_the_exit_code(cli, monkeypatch, on_card, outcomes, code, verdict):
    monkeypatch.setattr(
        command, "selftest", lambda *_, **__: SelftestReport({"arch": "gfx906"}, on_card, outcomes)
    )
    shown = cli("selftest")
    assert (shown.code, shown.out.splitlines()[-1]) == (code, verdict)
    assert shown.out.startswith("arch  gfx906\n")
    assert ("error 2.0e-03, PyTorch fallback" in shown.out) == (PASSED in outcomes)
    assert "\x1b" not in shown.out
    answer = cli("selftest", "--json").json
    assert (answer["ok"], [row["op"] for row in answer["ops"]]) == (code == 0, [o.op for o in outcomes])


@pytest.mark.parametrize("folder", ["selftest/worker", "fallbacks/shipped"])
def test_code_for_the_engines_python_needs_only_torch(folder):
    imported = set()
    for file in (PACKAGE / folder).glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"torch"}
