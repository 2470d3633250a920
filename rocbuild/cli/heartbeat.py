"""A sign of life on standard error whenever a command has been silent for two seconds."""

import itertools
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rocbuild.base.text import printable, redact

SILENCE_SECONDS = 2.0
_LOG_SECONDS = 30
"""Between two lines in a log, once one has been written for a step."""
_TICK_SECONDS = 0.25
_CLEAR = "\r\x1b[K"


class _Heartbeat:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._title, self._since, self._due = "", 0.0, 0.0
        self._said = self._drawn = False

    def name(self, title: str) -> str:
        """Start a step, and return the title of the one before. With no title there is no sign."""
        with self.writing():
            before, self._title, self._since, self._said = self._title, title, time.monotonic(), False
            self._due = self._since + SILENCE_SECONDS
            return before

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Other output takes the spinner's line, and counts as a sign of life."""
        with self._lock:
            if self._drawn:
                self._write(_CLEAR)
            is_log = self._said and not sys.stderr.isatty()
            self._drawn, self._due = False, time.monotonic() + (_LOG_SECONDS if is_log else SILENCE_SECONDS)
            yield

    @contextmanager
    def beating(self) -> Iterator[None]:
        stop = threading.Event()
        thread = threading.Thread(target=self._beat, args=(stop,), daemon=True)
        if not os.environ.get("ROCBUILD_NO_HEARTBEAT"):
            thread.start()
        try:
            yield
        finally:
            stop.set()
            with self.writing():
                self._title = ""

    def _beat(self, stop: threading.Event) -> None:
        spinner = itertools.cycle("-\\|/")
        while not stop.wait(_TICK_SECONDS):
            with self._lock:
                now = time.monotonic()
                if not self._title or now < self._due or stop.is_set():
                    continue
                text = f"{redact(printable(self._title))} ({now - self._since:.0f} s)"
                if sys.stderr.isatty():
                    self._drawn = True
                    self._write(f"{_CLEAR}{next(spinner)} {text[:70]}")
                else:
                    self._said, self._due = True, now + _LOG_SECONDS
                    self._write(f"  ... {text}\n")

    @staticmethod
    def _write(text: str) -> None:
        sys.stderr.write(text)
        sys.stderr.flush()


heartbeat = _Heartbeat()
