"""Stands for AMD's management library, by which the engines decide that they are on ROCm."""

import os
from collections.abc import Callable
from typing import Any, NoReturn


class AmdSmiException(Exception):  # noqa: N818 (AMD's name)
    pass


def amdsmi_init(*_: object) -> None:
    pass


def amdsmi_shut_down() -> None:
    pass


def amdsmi_get_processor_handles() -> "list[int]":
    return [0]


def amdsmi_get_gpu_asic_info(_: int) -> "dict[str, Any]":
    arch = os.environ["ROCBUILD_EMULATOR_ARCH"]
    return {"device_id": "0x0", "market_name": f"Emulated {arch}", "target_graphics_version": arch}


def __getattr__(name: str) -> "Callable[..., NoReturn]":
    """The engines import all that they might need in one statement."""
    if not name.lower().startswith("amdsmi"):
        raise AttributeError(name)

    def refuse(*_: object) -> NoReturn:
        raise AmdSmiException(f"{name} is not emulated")

    return refuse
