import pytest

from rocbuild.errors import InputError
from rocbuild.verify import verify
from tests.binary.samples import write_wheel
from tests.verify.support import faults, only, profile, record

pytestmark = [pytest.mark.compiler, pytest.mark.network]

ERROR, WARNING = [("op-missing", "error")], [("op-missing", "warning")]


@pytest.fixture
def check(samples, tmp_path):
    """Verify a wheel that has `_C::scale` and the given Python modules."""

    def run(library=None, require=(), **modules):
        files = {f"demo/{name}.py": source for name, source in modules.items()}
        wheel = write_wheel(tmp_path, {"demo/_C.so": library or samples.bare(), **files})
        return verify(wheel, profile=profile(tmp_path), require=require)

    return run


def test_a_good_build_has_nothing_to_report(check):
    report = check(ops="import torch\nscale = torch.ops._C.scale\nadd = torch.ops.aten.add")
    assert (report.ok, report.ops, report.findings) == (True, ("_C::scale",), ())


def test_a_required_op_is_reported_at_its_caller(check, samples):
    report = check(
        samples.with_ops("_C::other"),
        _custom_ops="import torch\ndef scale(x):\n    torch.ops._C.scale(x)",
        layer="from demo import _custom_ops as ops\n\ndef forward(x):\n    ops.scale(x)",
    )
    found = only(report, "op-missing")
    assert (report.ok, found.severity, found.op) == (False, "error", "_C::scale")
    assert (found.file, found.line, found.quote) == ("demo/layer.py", 4, "ops.scale(x)")


@pytest.mark.parametrize(
    "spelling", ["_C::gone", "_C.gone", "torch.ops._C.gone.default", "_C::scale, _C::gone"]
)
def test_require_as_people_write_it(check, spelling):
    assert only(check(require=spelling), "op-missing").op == "_C::gone"


def test_require_needs_a_namespace(check):
    with pytest.raises(InputError, match="does not name an op"):
        check(require="gone")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("alias = torch.ops._C.gone", ERROR),
        ("class Layer:\n    op = torch.ops._C.gone.default", ERROR),
        ("def f(op=torch.ops._C.gone): pass", ERROR),
        ("@torch.library.register_fake('_C::gone')\ndef f(): pass", ERROR),
        ("native = torch.ops._C\nalias = native.gone", ERROR),
        ("from torch import ops\nalias = ops._C.gone", ERROR),
        ("alias = getattr(torch.ops._C, 'gone')", ERROR),
        ("alias = torch.ops._moe_C.gone", ERROR),
        ("alias = torch.ops._C.marlin_gemm", ERROR),
        ("def f():\n    torch.ops._C.gone()", WARNING),
        ("f = lambda: torch.ops._C.gone()", WARNING),
        ("if hasattr(torch.ops._C, 'gone'):\n    alias = torch.ops._C.gone", WARNING),
        ("try:\n    alias = torch.ops._C.gone\nexcept AttributeError:\n    pass", WARNING),
        ("with contextlib.suppress(AttributeError):\n    alias = torch.ops._C.gone", WARNING),
        ("alias = getattr(torch.ops._C, 'gone', None)", WARNING),
        ("def f():\n    torch.ops._C.marlin_gemm()", []),
        ("# torch.ops._C.gone\n'torch.ops._C.gone'", []),
        ("torch.library.define('_C::gone', '() -> ()')\nalias = torch.ops._C.gone", []),
        ("@torch.library.custom_op('_C::gone', mutates_args=())\ndef f(): torch.ops._C.gone()", []),
        ("lib = torch.library.Library('_C', 'FRAGMENT')\nlib.define('gone() -> ()')\ntorch.ops._C.gone", []),
        ("def f(:\n    torch.ops._C.gone()", [("unchecked", "warning")]),
    ],
)
def test_how_much_a_call_site_matters(check, source, expected):
    assert faults(check(ops=f"import torch\n{source}\n")) == expected


@pytest.mark.parametrize(
    ("importer", "expected"),
    [("from demo import fusion", ERROR), ("if is_cuda():\n    from demo import fusion", WARNING)],
)
def test_a_module_that_only_another_platform_imports(check, importer, expected):
    assert faults(check(fusion="import torch\nOP = torch.ops._C.gone", main=importer)) == expected


@pytest.mark.parametrize(
    "source",
    [
        b"\xef\xbb\xbfimport torch\r\n\r\nOP = torch.ops._C.gone\r\n",
        b"# coding: latin-1\nimport torch  # \xe9\nOP = torch.ops._C.gone\n",
    ],
)
def test_files_as_editors_save_them(check, source):
    found = only(check(ops=source), "op-missing")
    assert (found.line, found.quote) == (3, "OP = torch.ops._C.gone")


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("USE_MARLIN: bool = False", ERROR),
        ("USE_MARLIN = bool(int(os.getenv('USE_MARLIN', '0')))", ERROR),
        ("USE_MARLIN: bool | None = None", []),
        ("USE_MARLIN = os.getenv('USE_MARLIN')", []),
    ],
)
def test_an_optional_op_behind_a_switch_that_is_always_on(check, flag, expected):
    user = "def f():\n    if envs.USE_MARLIN is not None:\n        torch.ops._C.marlin_gemm()"
    assert faults(check(envs=f"from os import environ\n{flag}", user=user)) == expected


def test_optional_ops_are_reported_once_for_their_feature(check):
    calls = "".join(f"    torch.ops._C.marlin_{number}()\n" for number in range(40))
    (found,) = check(ops=f"import torch\ndef f():\n{calls}").findings
    assert (found.severity, found.message) == ("info", "Marlin quantization: not on ROCm (40 ops)")


@pytest.mark.parametrize(
    ("name", "key", "severity"),
    [
        ("scale", None, "error"),
        ("scale", "Meta", "error"),
        ("odd", None, "warning"),
        ("marlin", None, "info"),
    ],
)
def test_an_op_with_no_implementation(check, samples, name, key, severity):
    shape = f'implement("_C", "{name}", "{key}");' if key else ""
    library = samples.snippet(f'ON_LOAD {{ define("_C", "{name}() -> ()"); {shape} }}')
    found = only(check(library), "op-unimplemented")
    assert (found.op, found.severity) == (f"_C::{name}", severity)


def test_python_may_supply_the_implementation(check, samples):
    library = samples.snippet('ON_LOAD { define("_C", "scale() -> ()");  }')
    assert check(library, ops="import torch\ntorch.library.impl('_C::scale', 'cuda')(print)").findings == ()


def test_an_implementation_with_no_definition(check, samples):
    report = check(samples.with_ops("_C::scale", extra='implement("_C", "stray", "CUDA");'))
    assert (report.ops, faults(report)) == (("_C::scale",), [("op-undefined", "warning")])


def test_an_op_that_could_not_be_read_is_unchecked_and_not_missing(check, samples):
    code = '#include <stdlib.h>\nON_LOAD { if (getenv("ON")) define("_C", "scale() -> ()"); }'
    report = check(samples.snippet(code))
    assert (report.ok, report.complete) == (False, False)
    assert faults(report) == [("incomplete", "error"), ("unchecked", "warning")]


@pytest.mark.parametrize(("version", "required"), [("0.7.3", True), ("0.35.0+rocm72", False)])
def test_the_release_decides_what_is_required(samples, tmp_path, version, required):
    report = verify(write_wheel(tmp_path, {"vllm/_C.so": samples.bare()}, "vllm", version))
    missing = {each.op for each in report.findings if each.severity == "error"}
    assert (report.engine, report.version) == ("vllm", version.partition("+")[0])
    assert "_C::rms_norm" in missing
    assert ("_C::paged_attention_v1" in missing) is required


def test_a_partial_build_answers_for_its_own_extensions(samples, tmp_path):
    settings = profile(tmp_path, '[ops.required]\n_C = ["_C::scale"]\n_moe_C = ["_moe_C::route"]')

    def verdict(**build):
        wheel = write_wheel(tmp_path, {"demo/_C.so": samples.bare()}, record=record(**build))
        return verify(wheel, profile=settings).ok

    assert verdict(partial=True)
    assert not verdict(partial=False)
    assert not verdict(partial=True, extensions=["_moe_C"])


def test_wheels_are_taken_together(samples, tmp_path):
    engine = write_wheel(tmp_path, {"demo/ops.py": "import torch\ntorch.ops._C.scale, torch.ops._C.gone"})
    kernels = write_wheel(tmp_path, {"kernels/_C.so": samples.bare()}, "kernels")
    assert only(verify([engine, kernels]), "op-missing").op == "_C::gone"
    assert verify(tmp_path).findings == verify([engine, kernels]).findings
    assert verify(kernels).ok
    assert faults(verify(engine)) == [("no-library", "error")]


def test_an_engine_without_its_kernels_wheel(tmp_path):
    report = verify(write_wheel(tmp_path, {"aphrodite/__init__.py": ""}, "aphrodite_engine", "0.10.0"))
    assert "aphrodite-kernels" in only(report, "op-missing").fix
