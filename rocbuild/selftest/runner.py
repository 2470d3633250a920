"""Start the worker on the engine's Python, and say why one died."""

import json
import re
import shutil
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rocbuild.base import process
from rocbuild.explain import known_faults
from rocbuild.findings import Finding

_PACKAGE = "rocbuild_selftest"
_MARK = "rocbuild-selftest: "
_ASSERTION = re.compile(r"(?im)^.*(?:assertion [`'].*' failed|device-side assert).*$")
_NO_KERNEL = re.compile(r"(?m)^.*Could not run '[\w:]+' with arguments from the '\w+' backend")
_QUOTE_LENGTH = 300


@dataclass(frozen=True)
class WorkerReply:
    facts: dict[str, Any]
    """What the worker told before it ended."""
    result: process.Result


@dataclass(frozen=True)
class Worker:
    python: Path
    folder: Path
    timeout: float
    """For each op."""
    env: Mapping[str, str] = field(default_factory=dict)
    device: str = "cuda:0"
    packages: Sequence[str] = ()
    emulated: bool = False
    suite: str = "torch_ops"
    """The worker's module that has the checks."""

    def survey(self, **request: object) -> WorkerReply:
        facts, result = self._ask(request, self.timeout, lambda _: None)
        return WorkerReply({key: value for told in facts for key, value in told.items()}, result)

    def check(self, ops: Sequence[str], on_op: Callable[[str], None]) -> list[WorkerReply]:
        """The answers for the first of the ops, and for as many more as one fresh process got through."""
        facts, result = self._ask({"ops": ops}, self.timeout * (len(ops) + 1), on_op)
        by_op: dict[str, dict[str, Any]] = {ops[0]: {}}
        for told in facts:
            by_op.setdefault(told["op"], {}).update(told)
        timed_out = result.timed_out or result.code == -signal.SIGALRM
        result = replace(result, output=result.output.rpartition(_MARK)[2], timed_out=timed_out)
        return [WorkerReply(each, result) for each in by_op.values()]

    def _ask(
        self, request: Mapping[str, object], timeout: float, on_op: Callable[[str], None]
    ) -> tuple[list[dict[str, Any]], process.Result]:
        def on_line(line: str) -> None:
            if line.startswith(_MARK):
                on_op(line.removeprefix(_MARK).strip())

        answer = self.folder / "answer.jsonl"
        answer.write_bytes(b"")
        setting = {
            "device": self.device,
            "packages": self.packages,
            "emulated": self.emulated,
            "suite": self.suite,
        }
        request = {**request, **setting, "timeout": self.timeout, "mark": _MARK, "answer": str(answer)}
        command = [str(self.python), "-m", _PACKAGE, json.dumps(request)]
        result = process.run(command, env=self.env, cwd=self.folder, timeout=timeout, on_line=on_line)
        # A last line without its end was cut short by the kill.
        return [json.loads(line) for line in answer.read_text(encoding="utf-8").split("\n")[:-1]], result

    def diagnose(self, result: process.Result, subject: str) -> Finding:
        """The finding for a worker that did not end well. `subject` names what it was doing."""
        if result.timed_out:
            message = f"{subject} did not finish within {self.timeout:g} s."
            return Finding("op-timeout", "error", message, "On a slow or busy machine, raise --timeout.")
        if match := _ASSERTION.search(result.output):
            message = f"{subject} hit an assertion: on this card the kernel is probably a stub."
            fix = "Avoid the feature that calls this op, or drop its source so that a fallback takes over."
            return Finding("kernel-stub", "error", message, fix, quote=_shorten(match[0]))
        if match := _NO_KERNEL.search(result.output):
            message = f"{subject} is defined, but has no implementation for the card."
            return Finding("op-unimplemented", "error", message, "Rebuild it.", quote=_shorten(match[0]))
        for known in known_faults(result.output):
            return replace(known, message=f"{subject} failed. {known.message}", line=None)
        last = result.output.strip().rpartition("\n")[2]
        return Finding("op-crashed", "error", f"{subject} {_ending(result)}.", quote=_shorten(last) or None)


@contextmanager
def start_worker(python: Path, env: Mapping[str, str], timeout: float, **setting: Any) -> Iterator[Worker]:
    # The folder is also the working directory, so a source checkout in the user's cannot shadow the install.
    with TemporaryDirectory(prefix="rocbuild-selftest-") as folder:
        Path(folder, _PACKAGE).mkdir()
        for file in Path(__file__).with_name("worker").glob("*.py"):
            shutil.copyfile(file, Path(folder, _PACKAGE, file.name))
        yield Worker(python, Path(folder), timeout, env, **setting)


def _ending(result: process.Result) -> str:
    if result.code < 0:
        return f"was killed by a signal ({signal.strsignal(-result.code)})"
    return f"ended with status {result.code} and no result"


def _shorten(line: str) -> str:
    return line.strip()[:_QUOTE_LENGTH]
