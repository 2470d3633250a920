"""What holds for every command: exit codes, `--json`, and text that stays text."""

import errno
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

import rocbuild
from rocbuild import cli as command_line
from rocbuild import errors
from rocbuild.cli import output
from rocbuild.cli.application import COMMANDS
from rocbuild.findings import Finding

HOSTILE = "[bold]a[/] {b} \x1b[2Jc\x1b]0;title\x07 https://me:secret@a.test"
SHOWN = "[bold]a[/] {b} c https://***@a.test"


@pytest.fixture
def fail_with(monkeypatch):
    """Make `rocbuild arches` raise."""

    def arrange(error):
        def fail():
            raise error

        monkeypatch.setattr("rocbuild.cli.arches.offered_cards", fail)

    return arrange


@pytest.mark.parametrize(
    ("error", "code", "kind"),
    [
        (errors.CheckError("no"), 1, "check-failed"),
        (errors.InputError("no"), 2, "bad-input"),
        (errors.UnavailableError("no"), 3, "unavailable"),
        (errors.PatchError("no"), 4, "patch-failed"),
        (errors.CompileError("no"), 5, "compile-failed"),
        (OSError(errno.EROFS, "Read-only file system"), 3, "unavailable"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_every_failure_has_its_exit_code_and_one_json_object(cli, fail_with, error, code, kind):
    fail_with(error)
    plain, outcome = cli("arches"), cli("arches", "--json")
    assert (plain.code, plain.out, f"error [{kind}]" in plain.err) == (code, "", True)
    assert [outcome.json[key] for key in ("schema", "ok", "exit_code")] == [1, False, code]
    assert (outcome.code, [finding["kind"] for finding in outcome.json["findings"]]) == (code, [kind])


def test_a_bug_is_told_apart_from_a_failed_check(fail_with, monkeypatch, capsys):
    fail_with(ValueError(HOSTILE))
    monkeypatch.setattr("sys.argv", ["rocbuild", "arches", "--json"])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit, match="70"):
        command_line.main()
    out, err = capsys.readouterr()
    assert json.loads(out)["findings"][0]["kind"] == "internal-error"
    assert ("Traceback" in err, "secret" in out + err) == (True, False)


def test_the_cause_comes_before_the_failure(cli, fail_with):
    fail_with(errors.CompileError("Compiling failed.", findings=[Finding("inline-ptx", "error", "asm")]))
    assert [each["kind"] for each in cli("arches", "--json").json["findings"]] == [
        "inline-ptx",
        "compile-failed",
    ]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_refuses_a_bad_option_in_json(cli, command):
    helped, refused = cli(command, "-h"), cli(command, "--jsno", "--json")
    assert (helped.code, f"Usage: rocbuild {command}" in helped.out, "--json" in helped.out) == (
        0,
        True,
        True,
    )
    assert (refused.code, refused.json["schema"]) == (2, 1)
    assert refused.json["findings"][0]["fix"] == f"See rocbuild {command} --help."


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("verfy some.whl", "Unknown command or profile `verfy`. Did you mean verify?"),
        ("checkmodel", "Did you mean check-model?"),
        ("afrodite --arch 906", "Did you mean aphrodite?"),
        ("plan afrodite", "Did you mean aphrodite?"),
        ("absent.toml", "There is no profile file at absent.toml."),
        ("plan vllm --arhc 906", "--arch"),
        ("plan vllm --toolchain docker", "managed"),
        ("plan vllm -j 0", "--jobs"),
        ("plan", "Missing argument"),
    ],
)
def test_a_mistyped_line_exits_2_with_a_suggestion(cli, line, said):
    outcome = cli(*line.split())
    assert (outcome.code, said in outcome.err) == (2, True)


@pytest.mark.parametrize(
    "line", ["build vllm --arch 9006", "VLLM --arch 9006", "--arch 9006 vllm", "--version 1 vllm --arch 9006"]
)
def test_the_word_build_may_be_left_out(cli, line, tmp_path, monkeypatch):
    monkeypatch.setenv("ROCBUILD_CACHE_DIR", str(tmp_path))
    assert "Unknown GPU `9006`. Did you mean gfx906?" in cli(*line.split()).err


def test_without_a_command(cli):
    assert cli("--version").out == f"rocbuild {rocbuild.__version__}\n"
    listed = {line.split()[0] for line in cli().out.partition("Commands:\n")[2].splitlines()}
    assert listed >= COMMANDS.keys()


def test_help_imports_nothing_heavy():
    script = "import sys, rocbuild.cli; rocbuild.cli.run(['--help']); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    modules = set(done.stdout.splitlines()[-1].split())
    assert modules & {"typer", "pydantic", "rich", "httpx2", "rocbuild.cli.build"} == {"typer"}


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_markup_as_text_and_no_escapes_but_our_own(monkeypatch):
    monkeypatch.setattr("sys.stdout", terminal := Terminal())
    output.line(HOSTILE)
    output.table([(HOSTILE, "two\nlines"), ("a", "b")])
    output.findings([Finding("kind", "error", HOSTILE, HOSTILE, file=HOSTILE, line=3, quote=HOSTILE)])
    assert terminal.getvalue().replace("\x1b[0m", "").splitlines() == [
        SHOWN,
        f"{SHOWN}  two lines",
        f"{'a':{len(SHOWN)}}  b",
        f"\x1b[31m\x1b[1merror [kind] {SHOWN}",
        f"  at {SHOWN}:3",
        f"  > {SHOWN}",
        f"  fix: {SHOWN}",
    ]


def test_doubt_is_marked_on_the_first_line_of_a_finding(capsys):
    output.findings([Finding("kind", "warning", "The claim.\nA detail.", confirmed=False)])
    assert capsys.readouterr().out == "warning [kind] The claim. (unconfirmed)\n  A detail.\n"


def test_an_ascii_terminal_loses_no_letter(monkeypatch):
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(raw := io.BytesIO(), encoding="ascii"))
    output.line("Zoë")
    assert raw.getvalue() == b"Zo\\xeb\n"


def test_json_keeps_text_whole_but_for_credentials(capsys):
    output.json_object({"path": Path("/a b"), "findings": [Finding("kind", "info", HOSTILE)]})
    text = capsys.readouterr().out
    assert "\x1b" not in text
    assert json.loads(text)["path"] == "/a b"
    assert json.loads(text)["findings"][0]["message"] == HOSTILE.replace("me:secret", "***")
