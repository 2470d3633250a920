"""The suite for engines that are built against torch."""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import judge

check = judge.check

EXTENSIONS = ("_C", "_C_stable_libtorch", "_moe_C", "_moe_C_stable_libtorch", "_rocm_C")


def load(packages: Sequence[str]) -> None:
    """Import the extensions, but not their packages: those take seconds, and need every dependency."""
    sys.dont_write_bytecode = True  # the engine's folder is only read
    for package in packages:
        spec = importlib.util.find_spec(package)
        if spec and any(op.startswith(f"{package}::") for op in judge.CHECKS):
            importlib.import_module(package)
        if spec is None or spec.submodule_search_locations is None:
            continue
        sys.modules.setdefault(package, importlib.util.module_from_spec(spec))
        for module in pkgutil.iter_modules(spec.submodule_search_locations):
            if module.name in EXTENSIONS:
                importlib.import_module(f"{package}.{module.name}")


def survey(request: dict[str, Any], tell: Callable[..., None]) -> None:
    device = request["device"]
    tell(checks=list(judge.CHECKS), stage="card")
    if device != "cpu":
        index = torch.device(device).index
        if not torch.version.hip or index >= torch.cuda.device_count() or not torch.cuda.is_available():
            return
        card = torch.cuda.get_device_properties(index)
        tell(card=card.name, arch=getattr(card, "gcnArchName", ""))
    tell(stage="torch")
    judge.settle(device)
    tell(stage="import")
    load(request["packages"])
    shipped = [module for name, module in list(sys.modules.items()) if name.endswith(request["fallbacks"])]
    tell(
        present=[op for op in judge.CHECKS if judge.find(op) is not None],
        fallbacks=[op for module in shipped for op in module.REGISTERED],
        stage="done",
    )
