"""Timing commands on a machine whose speed drifts.

A shared machine can be half as fast again ten minutes later, which no ratio of two long runs survives. So the
commands take turns of a few seconds: each has all the cores while the others are suspended, and all meet the
same changes of speed.
"""

import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_POLL_SECONDS = 0.05


class Timed:
    """A command, and what it and the programs that it starts have cost."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], output: Path) -> None:
        self.output = output
        self.log = output.with_suffix(".log")
        self.code: int | None = None
        self.wall = 0.0
        """Its own turns only."""
        self.cpu = 0.0
        self.megabytes = 0.0
        """The peak of its own process, without the programs that it starts."""
        self._command = command
        self._env = env
        self._child: subprocess.Popen[bytes] | None = None

    def run_for(self, seconds: float) -> None:
        started = time.monotonic()
        self.signal(signal.SIGCONT)
        child = self._child = self._child or self._start()
        ending = os.pidfd_open(child.pid)
        while not (ended := select.select([ending], [], [], _POLL_SECONDS)[0]):
            for peak in re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text()):
                self.megabytes = max(self.megabytes, int(peak) / 1024)
            if time.monotonic() - started >= seconds:
                self.signal(signal.SIGSTOP)
                break
        self.wall += time.monotonic() - started
        os.close(ending)
        if ended:
            _, status, usage = os.wait4(child.pid, 0)
            self.code = child.returncode = os.waitstatus_to_exitcode(status)
            self.cpu = usage.ru_utime + usage.ru_stime

    def signal(self, number: signal.Signals) -> None:
        """To each of its processes, those that start meanwhile included."""
        reached: set[int] = set()
        while self._child and self.code is None and (new := _in_session(self._child.pid) - reached):
            for pid in new:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
            reached |= new

    def _start(self) -> subprocess.Popen[bytes]:
        with self.output.open("wb") as out, self.log.open("wb") as log:
            return subprocess.Popen(
                self._command, env=self._env, stdout=out, stderr=log, start_new_session=True
            )


def take_turns(turns: Mapping[Timed, float]) -> None:
    """Run each command for its number of seconds in every round, until all have ended."""
    try:
        while left := [timed for timed in turns if timed.code is None]:
            for timed in left:
                timed.run_for(turns[timed] if left[1:] else float("inf"))
    finally:
        for timed in turns:
            timed.signal(signal.SIGKILL)


def _in_session(leader: int) -> set[int]:
    found = set()
    for pid in (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()):
        with suppress(OSError):
            if os.getsid(pid) == leader:
                found.add(pid)
    return found
