"""How library code tells its caller what it is doing, without printing."""

from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    """Ignores everything. The command line subclasses it for terminals and for CI logs."""

    @contextmanager
    def stage(self, title: str) -> Iterator[None]:
        yield

    def note(self, text: str) -> None:
        pass

    def advance(self, done: int, total: int, label: str, seconds_left: float | None = None) -> None:
        pass


SILENT = Progress()
