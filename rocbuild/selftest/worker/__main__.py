"""`python -m worker REQUEST`: survey the machine, or check some ops.

Facts go to the request's `answer` file as they are learnt, a JSON object a line, so that they survive an
abort and are kept apart from whatever the libraries print.
"""

from __future__ import annotations

import importlib
import json
import os
import resource
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from .emulated import Emulator, FaultError, WrongOutputError


def check(suite: Any, request: dict[str, Any], tell: Callable[..., None]) -> None:
    """Stops after an op that does not pass, since it may have damaged the process."""
    suite.load(request["packages"])
    for op in request["ops"]:
        signal.setitimer(signal.ITIMER_REAL, request["timeout"])  # with no handler, it ends even a hung wait
        os.write(1, f"\n{request['mark']}{op}\n".encode())
        if not _passes(suite, op, request, partial(tell, op=op)):
            return


def _passes(suite: Any, op: str, request: dict[str, Any], tell: Callable[..., None]) -> bool:
    tell()
    emulator = Emulator(tell) if request["emulated"] else None
    try:
        error = suite.check(op, request["device"], lambda label: tell(case=label), emulator)
    except FaultError as fault:
        tell(kind=fault.kind, message=str(fault), wrong=isinstance(fault, WrongOutputError))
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

        suite = importlib.import_module(f"{__package__}.{request['suite']}")
        (partial(check, suite) if "ops" in request else suite.survey)(request, tell)


if __name__ == "__main__":
    main()
