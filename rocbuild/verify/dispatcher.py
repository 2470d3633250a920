"""Loads libraries into the target's own torch, in a subprocess, and takes its dispatcher's word."""

import json
import os
import re
import signal
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rocbuild.base import process
from rocbuild.binary import Library, Op
from rocbuild.findings import Finding

IMPORT_SECONDS = 120
LOAD_SECONDS = 30
_PROBE = Path(__file__).with_name("dispatcher_probe.py")
_KEY = re.compile(r"^(\w+)(?:\[alias\])?: ", re.MULTILINE)
_NOT_KEYS = {"name", "schema", "debug"}


@dataclass(frozen=True)
class Loaded:
    libraries: dict[Path, Library]
    """Those that loaded, with the ops that the dispatcher saw."""
    findings: tuple[Finding, ...]


def ask_dispatcher(python: Path, libraries: Mapping[Path, Library]) -> Loaded:
    with tempfile.TemporaryDirectory(prefix="rocbuild-probe-") as folder:
        answers = Path(folder, "answers.json")
        paths = [str(path.absolute()) for path in libraries]
        command = [str(python), "-B", "-c", _PROBE.read_text(), str(answers), str(LOAD_SECONDS), *paths]
        timeout = IMPORT_SECONDS + LOAD_SECONDS * len(libraries)
        result = process.run(command, env=os.environ, cwd=Path(folder), timeout=timeout)
        if not result.ok or not answers.exists():
            said = "it timed out" if result.timed_out else _last_line(result.output) or f"exit {result.code}"
            message = f"torch cannot be imported by {python}, so its dispatcher was not asked: {said}"
            return Loaded({}, (Finding("load-failed", "error", message, "Reinstall torch there."),))
        outcomes = dict(zip(libraries, json.loads(answers.read_text()), strict=True))
    return Loaded(
        {path: _confirmed(libraries[path], each["ops"]) for path, each in outcomes.items() if "ops" in each},
        tuple(_failure(libraries[path], each) for path, each in outcomes.items() if "ops" not in each),
    )


def parse_dump(name: str, dump: str) -> Op:
    """An op from the text of `torch._C._dispatch_dump`."""
    schema = re.search(r"^schema: (\w+::.*)", dump, re.MULTILINE)
    op, _, overload = name.partition(".")
    keys = tuple(sorted(set(_KEY.findall(dump)) - _NOT_KEYS))
    return Op(op, overload, schema is not None, schema[1] if schema else "", keys)


def _confirmed(library: Library, dumps: Mapping[str, str]) -> Library:
    """torch respells schemas. The library's spelling is kept, so that reports can be compared."""
    spelled = {(op.name, op.overload): op.schema for op in library.ops}
    seen = sorted(parse_dump(*item) for item in dumps.items())
    ops = tuple(replace(op, schema=spelled.get((op.name, op.overload)) or op.schema) for op in seen)
    return replace(library, ops=ops, op_gaps=())


def _failure(library: Library, outcome: Mapping[str, Any]) -> Finding:
    number = outcome["signal"]
    if number == signal.SIGALRM:
        what = f"did not finish loading within {LOAD_SECONDS} seconds"
    else:
        what = f"crashed while loading ({signal.strsignal(number)})" if number else "failed to load"
    lines = outcome["output"].strip().splitlines()
    quote = next((line for line in lines if "what():" in line), _last_line(outcome["output"])).strip()[:400]
    message = f"{library.name} {what} in the target's Python."
    return Finding("load-failed", "error", message, file=library.name, quote=quote or None)


def _last_line(output: str) -> str:
    return "".join(output.strip().splitlines()[-1:])
