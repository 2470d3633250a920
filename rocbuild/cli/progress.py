"""Progress on standard error: a bar on a terminal, plain lines elsewhere, folded stages on GitHub."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TYPE_CHECKING

from rocbuild.base.progress import Progress
from rocbuild.base.text import printable
from rocbuild.cli import output
from rocbuild.cli.heartbeat import heartbeat

if TYPE_CHECKING:
    import rich.progress


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def reporting() -> AbstractContextManager[Progress]:
    return closing(_Bar() if sys.stderr.isatty() else _LogLines())


class _LogLines(Progress):
    @contextmanager
    def stage(self, title: str) -> Iterator[None]:
        self.close()
        output.line(f"::group::{title}" if on_github() else title, err=True, bold=True)
        outer = heartbeat.name(title)
        try:
            yield
        finally:
            self.close()
            heartbeat.name(outer)
            if on_github():
                output.line("::endgroup::", err=True)

    def note(self, text: str) -> None:
        output.line(f"  {text}", err=True)

    def advance(self, done: int, total: int, label: str, seconds_left: float | None = None) -> None:
        # Downloads give no estimate, and would fill a log with a line for each megabyte.
        if seconds_left is not None:
            self.note(f"[{done}/{total}] {label}")

    def close(self) -> None:
        pass


class _Bar(_LogLines):
    def __init__(self) -> None:
        self._bar: rich.progress.Progress | None = None
        self._step = ""

    def note(self, text: str) -> None:
        self.close()
        super().note(text)

    def advance(self, done: int, total: int, label: str, seconds_left: float | None = None) -> None:
        bar = self._bar or self._open()
        left = f"about {duration(seconds_left)} left" if seconds_left else ""
        bar.update(bar.task_ids[0], completed=done, total=total, description=printable(label), left=left)
        if done == total:
            self.close()

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
            heartbeat.name(self._step)

    def _open(self) -> "rich.progress.Progress":
        from rich import console, progress

        self._step = heartbeat.name("")  # The bar has a spinner of its own.
        self._bar = progress.Progress(
            progress.SpinnerColumn("line"),
            progress.BarColumn(bar_width=24),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[left]}"),
            progress.TextColumn("{task.description}", markup=False, style="dim"),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._bar.add_task("", left="")
        self._bar.start()
        return self._bar
