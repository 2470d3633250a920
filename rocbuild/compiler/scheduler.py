"""One job limit for every compiler process: the longest job first, and never more than fit in memory."""

import asyncio
import heapq
import itertools
import re
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from rocbuild.base import process
from rocbuild.host.machine import JOB_BYTES, probe_machine

Job = Callable[[], process.Result]

_KILLED = re.compile(r"(?m)(?:command|signal|error): Killed$|^LLVM ERROR: out of memory|std::bad_alloc'")


def ran_out_of_memory(result: process.Result) -> bool:
    killed = result.code in (-signal.SIGKILL, 128 + signal.SIGKILL)
    return killed or (not result.ok and bool(_KILLED.search(result.output)))


class Slots:
    def __init__(self, jobs: int, pool: ThreadPoolExecutor, note: Callable[[str], None]) -> None:
        self._jobs = jobs
        self._pool = pool
        self._note = note
        self._taken = 0
        self._arrivals = itertools.count()
        self._waiting: list[tuple[float, int, int, asyncio.Future[None]]] = []

    async def run(self, job: Job, name: str, priority: float) -> process.Result:
        result = await self._run(job, priority, width=1)
        if ran_out_of_memory(result):
            self._note(f"The compiler was killed on {name}, most likely for memory. Running it again alone.")
            result = await self._run(job, float("inf"), width=self._jobs)
        return result

    async def _run(self, job: Job, priority: float, width: int) -> process.Result:
        loop = asyncio.get_running_loop()
        turn = loop.create_future()
        heapq.heappush(self._waiting, (-priority, next(self._arrivals), width, turn))
        loop.call_soon(self._admit)
        await turn
        running = loop.run_in_executor(self._pool, job)
        try:
            return await asyncio.shield(running)
        finally:
            while not running.done():  # cancelled, perhaps before the thread has started its process
                process.kill_all()
                await asyncio.wait([running], timeout=0.1)
            self._taken -= width
            # After a pause, so that a job which this one unblocks can claim the slot.
            loop.call_later(0.005, self._admit)

    def _admit(self) -> None:
        while self._waiting:
            *_, width, turn = self._waiting[0]
            if not turn.cancelled():
                if self._taken and (self._taken + width > self._jobs or _memory_is_short()):
                    return
                self._taken += width
                turn.set_result(None)
            heapq.heappop(self._waiting)


def _memory_is_short() -> bool:
    free = probe_machine().free_bytes
    return free is not None and free < JOB_BYTES
