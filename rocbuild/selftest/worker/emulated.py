"""The emulator's controls, in a process that has loaded it."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Callable
from typing import Any

# A card promises no order, so a right kernel passes in each.
ORDERS = {"workgroups in ascending order": 0, "workgroups in descending order": 1, "workgroups shuffled": 2}

_KINDS = {
    **dict.fromkeys(("memory", "lds", "scratch", "register"), "kernel-bad-access"),
    **dict.fromkeys(("trap", "assert"), "kernel-stub"),
    "budget": "kernel-endless",
    "launch": "kernel-bad-launch",
    "no-code": "no-kernel-image",
}


class FaultError(Exception):
    """A verdict on the op, with the `kind` of its finding."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class WrongOutputError(FaultError):
    """The op returned as if all were well, and its output is not the right one."""


class Emulator:
    def __init__(self, tell: Callable[..., None]) -> None:
        self._tell = tell
        self._hip = ctypes.CDLL(None)
        self._hip.rocemu_take_fault.restype = self._hip.rocemu_take_launches.restype = ctypes.c_char_p

    def set_order(self, order: str) -> None:
        self._hip.rocemu_set_seed(ctypes.c_uint64(ORDERS[order]))

    def take_fault(self) -> tuple[str, str] | None:
        """The kind of finding and its message, if a launch was stopped since the last call."""
        fault: dict[str, Any] = json.loads(self._hip.rocemu_take_fault() or "{}")
        if not fault:
            return None
        kind = "op-unchecked" if fault["unchecked"] else _KINDS.get(fault["kind"], "op-crashed")
        message = fault["message"].rstrip(".")
        return kind, f"in {kernel_name(fault['kernel'])}: {message}" if fault["kernel"] else message

    def tell_fault(self) -> None:
        """For a library that answers HIP's errors by aborting, after which nobody could ask."""
        if fault := self.take_fault():
            self._tell(kind=fault[0], message=fault[1])

    def take_launches(self) -> int:
        return sum(kernel["launches"] for kernel in json.loads(self._hip.rocemu_take_launches()).values())


def kernel_name(signature: str) -> str:
    return (
        signature.replace("(anonymous namespace)::", "").replace("void ", "", 1).split("<")[0].split("(")[0]
    )
