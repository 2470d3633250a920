"""Run an engine's ops, on the card or in the emulator, against references computed on the CPU."""

from rocbuild.selftest.emulated import EMULATED_TIMEOUT, emulate
from rocbuild.selftest.on_card import DEFAULT_TIMEOUT, selftest
from rocbuild.selftest.report import OpResult, SelftestReport

__all__ = ["DEFAULT_TIMEOUT", "EMULATED_TIMEOUT", "OpResult", "SelftestReport", "emulate", "selftest"]
