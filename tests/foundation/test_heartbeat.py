"""The sign of life in a step that says nothing."""

import sys
import time

import pytest

from rocbuild.cli import output
from rocbuild.cli.heartbeat import heartbeat
from rocbuild.cli.progress import reporting


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.delenv("ROCBUILD_NO_HEARTBEAT")
    module = sys.modules[type(heartbeat).__module__]
    monkeypatch.setattr(module, "SILENCE_SECONDS", 0.05)
    monkeypatch.setattr(module, "_TICK_SECONDS", 0.01)


def wait_for(text, capsys):
    said = ""
    for _ in range(1000):
        if text in (said := said + capsys.readouterr().err):
            return said
        time.sleep(0.01)
    raise AssertionError(f"{text!r} is not in {said!r}")


def test_a_log_gets_one_line_that_names_the_silent_step(capsys):
    with heartbeat.beating(), reporting() as progress, progress.stage("Reading \x1b[2J"):
        said = wait_for("  ... Reading", capsys)
        time.sleep(0.2)
    assert (said + capsys.readouterr().err).count("...") == 1
    assert "\x1b" not in said


def test_on_a_terminal_other_output_takes_the_spinners_line(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with heartbeat.beating():
        heartbeat.name("Verifying")
        wait_for("Verifying (", capsys)
        output.line("done", err=True)
        assert "\r\x1b[Kdone\n" in capsys.readouterr().err


def test_every_command_has_it_and_its_json_stays_clean(cli, monkeypatch):
    from rocbuild.cli import arches

    known = arches.known_gpus
    monkeypatch.setattr(arches, "known_gpus", lambda: time.sleep(0.5) or known())
    answer = cli("arches", "--json")
    assert ("... Working" in answer.err, answer.json["schema"]) == (True, 1)
