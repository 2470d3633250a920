"""`python -m worker REQUEST`: survey the machine, or check some ops.

Facts go to the request's `answer` file as they are learnt, a JSON object a line, so that they survive an
abort and are kept apart from whatever the libraries print.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import pkgutil
import resource
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from . import judge
from .emulated import Emulator

EXTENSIONS = ("_C", "_C_stable_libtorch", "_moe_C", "_moe_C_stable_libtorch", "_rocm_C")


def load(packages: Sequence[str]) -> None:
    """Import the extensions, but not their packages: those take seconds, and need every dependency."""
    sys.dont_write_bytecode = True  # the engine's folder is only read
    for package in packages:
        spec = importlib.util.find_spec(package)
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


def check(request: dict[str, Any], tell: Callable[..., None]) -> None:
    """Stops after an op that does not pass, since it may have damaged the process."""
    load(request["packages"])
    emulator = Emulator() if request["emulated"] else None
    for op in request["ops"]:
        signal.setitimer(signal.ITIMER_REAL, request["timeout"])  # with no handler, it ends even a hung wait
        os.write(1, f"\n{request['mark']}{op}\n".encode())
        if not _passes(op, request["device"], emulator, partial(tell, op=op)):
            return


def _passes(op: str, device: str, emulator: Emulator | None, tell: Callable[..., None]) -> bool:
    tell()
    try:
        error = judge.check(op, device, lambda label: tell(case=label), emulator)
    except judge.FaultError as fault:
        tell(kind=fault.kind, message=str(fault))
        return False
    tell(error=error, launches=emulator.take_launches() if emulator else None)
    return True


def main() -> None:
    request = json.loads(sys.argv[1])
    # An abort is an expected outcome here, and its core file would hold the card's memory.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with Path(request["answer"]).open("w", buffering=1, encoding="utf-8") as answer:

        def tell(**facts: object) -> None:
            answer.write(json.dumps(facts) + "\n")

        (check if "ops" in request else survey)(request, tell)


if __name__ == "__main__":
    main()
