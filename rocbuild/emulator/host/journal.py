"""What the processes of an emulated server launched. Each appends to one file, a JSON object a line."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from rocbuild.binary.names import readable
from rocbuild.findings import Finding

VARIABLE = "ROCBUILD_EMULATOR_JOURNAL"
"""Names the file."""


@dataclass(frozen=True)
class Journal:
    launches: Counter[str]
    """Of each kernel, over all its template arguments."""
    faults: list[Finding]


def read_journal(path: Path) -> Journal:
    journal = Journal(Counter(), [])
    # A last line without its end was cut short by a kill.
    for entry in map(json.loads, path.read_text(encoding="utf-8").split("\n")[:-1]):
        for symbol, kernel in entry.get("launches", {}).items():
            journal.launches[readable(symbol)] += kernel["launches"]
        if fault := entry.get("fault"):
            message = ": ".join(filter(None, (fault["kernel"], fault["message"])))
            if fault["unchecked"]:
                journal.faults.append(Finding("op-unchecked", "warning", message))
            else:
                journal.faults.append(Finding("op-crashed", "error", message))
    return journal
