"""Makes the CPU torch of this process pass for a ROCm one with a card, from the moment that it is imported.

Python imports a package of this name as it starts, in an engine's subprocesses too. That is the engine's
Python (3.8 or newer), so nothing here imports the rest of rocbuild.
"""

from __future__ import annotations

import ctypes
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType


class _AfterImport:
    """Has `load` run one module's code, so that a process which never imports it pays nothing."""

    def __init__(self, name: str, load: Callable[[ModuleType, Callable[[ModuleType], None]], None]) -> None:
        self.name, self.load, self.searching = name, load, False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self.load(module, execute)  # type: ignore[method-assign]
        return spec


def _load_torch(torch: ModuleType, execute: Callable[[ModuleType], None]) -> None:
    # torch asks only once whether it has a GPU back end, so the stand-ins come first.
    runtime, stand_ins, *stubs = json.loads(os.environ["ROCBUILD_EMULATOR_LIBRARIES"])
    hip = ctypes.CDLL(runtime, ctypes.RTLD_GLOBAL)
    ctypes.CDLL(str(Path(torch.__path__[0], "lib/libtorch_cpu.so")))
    describe_card = ctypes.CDLL(stand_ins).rocbuild_describe_card
    describe_card.restype = ctypes.c_char_p
    for stub in stubs:
        ctypes.CDLL(stub)
    execute(torch)

    from .cuda import replace_cuda

    replace_cuda(hip, json.loads(describe_card()))


def _load_triton(interpreter: ModuleType, execute: Callable[[ModuleType], None]) -> None:
    execute(interpreter)
    launch = interpreter.GridExecutor.__call__

    def counted(executor: object, *arguments: object, **keywords: object) -> object:
        with Path(os.environ.get("ROCBUILD_EMULATOR_JOURNAL", os.devnull)).open(
            "a", encoding="utf-8"
        ) as journal:
            journal.write(json.dumps({"triton": executor.fn.__name__}) + "\n")  # type: ignore[attr-defined]
        return launch(executor, *arguments, **keywords)

    interpreter.GridExecutor.__call__ = counted


sys.meta_path[:0] = [
    _AfterImport("torch", _load_torch),
    _AfterImport("triton.runtime.interpreter", _load_triton),
]
