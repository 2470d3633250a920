"""Keeps a server private from inside its own processes, whatever the engine's release.

The engines have no option for most of this. They all parse with argparse, answer through uvicorn and meet
through torch and ZeroMQ, so the guard attaches to those and to no code of an engine's.

It runs on the engine's Python (3.8 or newer), also in images, and imports nothing else of rocbuild.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import options, requests, sockets
from .policy import Policy


def install(prefix: str) -> None:
    """`prefix` is that of the engine's variables."""
    if any(isinstance(finder, _AfterImport) for finder in sys.meta_path):
        return
    policy = Policy(prefix, os.environ)
    hooks: dict[str, Callable[[Any], None]] = {
        "argparse": lambda module: options.watch(module.ArgumentParser, policy),
        "psutil": lambda module: options.hide_command_lines(module.Process),
        "uvicorn.config": lambda module: requests.watch(module.Config, policy),
    }
    if not policy.spans_machines:
        os.environ.update(policy.loopback_variables)
        hooks["socket"] = lambda module: sockets.confine_python(module, policy)
        hooks["torch.distributed"] = sockets.confine_torch
        hooks["zmq"] = sockets.confine_zmq
    for name in hooks.keys() & sys.modules.keys():
        hooks[name](sys.modules[name])
    sys.meta_path.insert(0, _AfterImport(hooks))


class _AfterImport:
    """Waits for each import, so that a process pays only for the modules that it uses."""

    def __init__(self, hooks: Mapping[str, Callable[[Any], None]]) -> None:
        self._hooks = hooks

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._hooks:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # An archive has one loader for all its modules.
                    self._hooks[name](module)

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec
