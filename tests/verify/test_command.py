import re
from pathlib import Path

import pytest

from rocbuild.verify import Change, compare, verify
from tests.binary.samples import write_wheel

pytestmark = [pytest.mark.compiler, pytest.mark.network]

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("arch", "code"), [("gfx906", 0), ("gfx1100", 1)])
def test_json_and_exit_codes(samples, cli, arch, code):
    outcome = cli("verify", samples.bare(), "--arch", arch, "--require", "_C::scale", "--json")
    expected = {"schema": 1, "ok": code == 0, "complete": True, "archs": ["gfx906"], "ops": ["_C::scale"]}
    assert (outcome.code, len(outcome.json["findings"])) == (code, code)
    assert outcome.json.items() >= expected.items()


def test_a_long_run_of_warnings_is_folded_in_text_only(samples, tmp_path, cli):
    calls = "".join(f"    torch.ops._C.op_{number}()\n" for number in range(50))
    wheel = write_wheel(tmp_path, {"demo/_C.so": samples.bare(), "demo/ops.py": f"def f():\n{calls}"})
    text = cli("verify", wheel).out
    assert "--verbose shows 47 more" in text
    assert "50 warnings" in text
    assert len(cli("verify", wheel, "--json").json["findings"]) == 50


def test_names_cannot_steer_the_terminal(samples, tmp_path, cli):
    out = cli("verify", write_wheel(tmp_path, {"[red]\x1b[2J/_C.so": samples.bare()})).out
    assert "[red]/_C.so" in out
    assert "\x1b" not in out


def test_what_changed_between_two_builds(samples, cli):
    new, old = samples.kernels(), samples.bare("gfx906", "gfx908", flags=["-DKERNEL=old_kernel"])
    difference = compare(verify(new), verify(old))
    assert difference.ops == Change(gained=("_C::matrix",), lost=())
    assert difference.archs == Change(gained=("gfx1100",), lost=("gfx908",))
    assert difference.kernels.lost == ("_Z10old_kernelPf",)
    assert len(difference.kernels.gained) == 3  # Not the two that are stubs on every arch.

    outcome = cli("verify", old, "--against", new)
    assert outcome.code == 0
    assert re.search(r"lost 1 op +_C::matrix", outcome.out)
    assert re.search(r"gained 1 kernel +old_kernel", outcome.out)
    assert cli("verify", old, "--against", new, "--json").json["against"]["archs"]["gained"] == ["gfx908"]


def test_two_builds_of_one_distribution(samples, tmp_path, cli):
    changed = samples.bare(flags=['-DSCHEMA="scale(Tensor! x, float by) -> ()"'])
    old = write_wheel(tmp_path, {"demo/_C.so": samples.bare()})
    new = write_wheel(tmp_path, {"demo/_C.so": changed}, version="2.0")
    assert re.search(r"changed schema +_C::scale", cli("verify", new, "--against", old).out)
    assert "no change" in cli("verify", old, "--against", old).out
    together = cli("verify", old, new)
    assert (together.code, "--against" in together.err) == (2, True)


def test_the_manual_lists_every_kind_of_finding():
    source = "".join(path.read_text() for path in (ROOT / "rocbuild/verify").glob("*.py"))
    kinds = set(re.findall(r'Finding\(\s*"([a-z-]+)"', source))
    assert len(kinds) > 15
    assert kinds - set(re.findall(r"`([a-z-]+)`", (ROOT / "docs/verify.md").read_text())) == set()


def test_the_manuals_example_runs(samples, tmp_path, monkeypatch, capsys):
    write_wheel(tmp_path / "dist", {"demo/_C.so": samples.bare()})
    write_wheel(tmp_path / "old-dist", {"demo/_C.so": samples.kernels()})
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/verify.md").read_text(), re.DOTALL)[1])
    assert capsys.readouterr().out.splitlines() == ["error op-missing _C::rms_norm", "('_C::matrix',)"]
