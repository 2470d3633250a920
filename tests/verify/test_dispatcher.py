"""With --python, the libraries are loaded into that environment's real torch."""

import sys
import sysconfig

import pytest

from rocbuild.binary import Op, read_library
from rocbuild.verify import compare, dispatcher, verify
from tests.binary.samples import cpu_torch, dispatched, newest, outline, write_wheel
from tests.toolchains import EXAMPLES
from tests.verify.support import only, record, write

pytestmark = [pytest.mark.compiler, pytest.mark.network]

CSRC = EXAMPLES / "tiny-engine/csrc"
# In place of the example's GPU sources, which would not load without a HIP runtime.
BODIES = """
namespace at { class Tensor; }
using at::Tensor;
void silu_and_mul(Tensor&, const Tensor&) {}
void gelu_and_mul(Tensor&, const Tensor&) {}
void rms_norm(Tensor&, const Tensor&, const Tensor&, double) {}
void soft_cap(Tensor&, double) {}
void moe_sum(Tensor&, const Tensor&) {}
"""


def test_the_emulator_agrees_with_torch_on_the_example_engine(samples, tmp_path):
    bodies = write(tmp_path, {"bodies.cpp": BODIES}) / "bodies.cpp"
    flags = (f"-I{CSRC}", f"-I{sysconfig.get_path('include')}", bodies, *cpu_torch())
    paths = [
        samples.library(
            source, f"-DTORCH_EXTENSION_NAME={name}", *flags, toolchain=newest(), link_torch=False
        )
        for name, source in (("_C", CSRC / "torch_bindings.cpp"), ("_moe_C", CSRC / "moe/torch_bindings.cpp"))
    ]
    emulated = {path: read_library(path, torch="2.13.0") for path in paths}
    real = dispatched(paths)
    assert {path: outline(library.ops) for path, library in emulated.items()} == real
    assert [len(library.ops) for library in emulated.values()] == [4, 1]
    assert emulated[paths[0]].ops[1] == Op(
        "_C::rms_norm",
        schema="rms_norm(Tensor! out, Tensor input, Tensor weight, float epsilon) -> ()",
        keys=("CUDA",),
    )


def test_torch_settles_what_the_emulator_cannot(samples, monkeypatch):
    monkeypatch.setenv("WITH_EXTRA", "1")
    extra = (
        'extern char* value(const char*) asm("getenv"); if (value("WITH_EXTRA")) define("x", "b() -> ()");'
    )
    library = samples.snippet(
        f'ON_LOAD {{ define("x", "a(Tensor! t) -> ()"); implement("x", "a", "CUDA"); {extra} }}', *cpu_torch()
    )
    emulated, asked = verify(library), verify(library, python=sys.executable)
    assert (emulated.complete, emulated.ops, emulated.dispatcher) == (False, ("x::a",), "")
    assert (asked.complete, asked.ops) == (True, ("x::a", "x::b"))
    assert asked.dispatcher.startswith("2.13.0")
    assert only(asked, "op-unimplemented").op == "x::b"
    assert compare(asked, emulated).changed_schemas == ()


def test_a_crash_or_a_hang_is_a_finding_about_that_library(samples, tmp_path, monkeypatch):
    monkeypatch.setattr(dispatcher, "LOAD_SECONDS", 5)
    bodies = {
        "crash.so": "*(volatile int*)8 = 1;",
        "hang.so": "for (;;) pause();",
        "sound.so": 'define("x", "op() -> ()"); implement("x", "op", "CUDA");',
    }
    libraries = {
        name: samples.snippet(f"#include <unistd.h>\nON_LOAD {{ {body} }}", *cpu_torch())
        for name, body in bodies.items()
    }
    monkeypatch.setattr("rocbuild.binary.emulation.machine.MAX_CALLS", 2000)
    report = verify(write(tmp_path, libraries), python=sys.executable)
    failed = {each.file: each.message for each in report.findings if each.kind == "load-failed"}
    assert (report.ok, report.dispatcher) == (False, "")
    assert "Segmentation fault" in failed["crash.so"]
    assert "did not finish loading" in failed["hang.so"]
    assert "sound.so" not in failed


def test_an_environment_without_torch_never_passes(samples, environment, cli, tmp_path):
    python_alone = write_wheel(tmp_path, {"flash_attn/__init__.py": ""}, "flash_attn", record=record(ops=[]))
    for target in (samples.with_ops("_C::scale"), python_alone):
        run = cli("verify", target, "--python", environment.python, "--json")
        assert (run.code, run.json["ok"], run.json["complete"]) == (1, False, False)
        assert "library-missing" in [each["kind"] for each in run.json["findings"]]
    assert verify(samples.snippet(""), python=environment.python).ok


def test_a_torch_that_cannot_be_imported(samples, environment):
    environment.lay_out_torch("2.9.1", {})
    write(environment.site, {"torch/__init__.py": "raise ImportError('half installed')"})
    assert (
        "half installed"
        in only(verify(samples.snippet(""), python=environment.python), "load-failed").message
    )


@pytest.mark.parametrize("given", [False, True], ids=["by-name", "with-python"])
def test_code_runs_only_when_python_is_given(samples, active, tmp_path, given):
    witness = tmp_path / "witness"
    library = samples.snippet(f'#include <stdio.h>\nON_LOAD {{ fopen("{witness}", "w"); }}')
    active.borrow_test_packages()
    write(active.site, {"demo/_C.so": library, "demo-1.dist-info/RECORD": "demo/_C.so,,\n"})
    verify("demo", python=active.python if given else None)
    assert witness.exists() is given
