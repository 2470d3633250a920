"""What each job cost and what it waited for, from which the longest chain of a build can be worked out."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")

_awaited: ContextVar[frozenset[int]] = ContextVar("awaited", default=frozenset())
"""The jobs that the current task has last waited for."""


@dataclass(frozen=True)
class TimedJob:
    kind: str
    name: str
    cpu_seconds: float
    priority: float
    after: tuple[int, ...]
    """The places in the timeline of the jobs that had to end first."""


@dataclass
class Timeline:
    jobs: list[TimedJob] = field(default_factory=list)

    def add(self, kind: str, name: str, cpu_seconds: float, priority: float) -> None:
        """A job that the current task has just waited for."""
        self.jobs.append(TimedJob(kind, name, round(cpu_seconds, 3), priority, tuple(sorted(_awaited.get()))))
        _awaited.set(frozenset([len(self.jobs) - 1]))

    def follow_all(self) -> None:
        """The current task starts after every job so far."""
        _awaited.set(frozenset(range(len(self.jobs))))


def fork(work: Coroutine[Any, Any, T]) -> Callable[[], Awaitable[T]]:
    """Start work at once. Whoever awaits the function that is returned has waited for that work's jobs."""
    context = copy_context()
    task = asyncio.create_task(work, context=context)

    async def join() -> T:
        result = await task
        _awaited.set(_awaited.get() | context.get(_awaited, frozenset()))
        return result

    return join


async def together(works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    return [await join() for join in list(map(fork, works))]
