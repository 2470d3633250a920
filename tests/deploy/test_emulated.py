"""`serve --emulate`, short of a server: tests/selftest/test_real_engines.py starts one."""

import json

import pytest

from rocbuild.catalog.profiles import load_profile
from rocbuild.deploy.emulated import emulated_arch
from rocbuild.deploy.settings import card_settings
from rocbuild.emulator.host.journal import read_journal
from rocbuild.errors import InputError, UnavailableError
from rocbuild.wheels.engine import InstalledEngine


def test_the_emulator_adds_settings_and_keeps_the_cards_own():
    engine = InstalledEngine((), load_profile("vllm"), "0.16.0", ())
    on_card, emulated = (card_settings(engine, "gfx906", {}, each) for each in (False, True))
    assert [setting for setting in emulated if setting in on_card] == on_card
    assert [any("--enforce-eager" in s.arguments for s in each) for each in (on_card, emulated)] == [
        False,
        True,
    ]


def test_the_arch_is_one_that_was_built_and_is_emulated():
    built = ("gfx906:xnack-", "gfx1010")
    assert emulated_arch("MI50", built) == "gfx906"
    for named, error in ((None, InputError), ("gfx908", InputError), ("gfx1010", UnavailableError)):
        with pytest.raises(error, match="gfx1010"):
            emulated_arch(named, built)


def test_the_journal_adds_up_a_kernels_instances_and_survives_a_kill(tmp_path):
    entries = [
        {"launches": {"_ZN4vllm4normIfEEvPT_": {"launches": 2}, "attention": {"launches": 1}}},
        {"launches": {"_ZN4vllm4normIdEEvPT_": {"launches": 3}}},
        {"fault": {"unchecked": True, "kernel": "", "message": "no such function"}},
        {"fault": {"unchecked": False, "kernel": "norm", "message": "reads too far"}},
    ]
    (tmp_path / "journal").write_text("".join(f"{json.dumps(entry)}\n" for entry in entries) + '{"launch')
    journal = read_journal(tmp_path / "journal")
    assert journal.launches == {"vllm::norm": 5, "attention": 1}
    assert [(each.severity, each.message) for each in journal.faults] == [
        ("warning", "no such function"),
        ("error", "norm: reads too far"),
    ]
