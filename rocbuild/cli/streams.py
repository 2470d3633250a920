"""The standard streams when they are closed, full or no longer read."""

import errno
import io
import os
import sys
from typing import Any, TextIO

from rocbuild.errors import InputError, ReaderGoneError, UnavailableError


def guard() -> None:
    """Make each failure of a standard stream one of rocbuild's own errors, which nothing else mistakes."""
    # A closed stream's number must not pass to the next file that is opened. Output to these two still fails.
    for stream, mode in ((sys.stdin, os.O_RDONLY), (sys.stdout, os.O_RDONLY), (sys.stderr, os.O_WRONLY)):
        if stream is None:
            os.set_inheritable(os.open(os.devnull, mode), True)
    if sys.stdin is None:
        sys.stdin = io.TextIOWrapper(io.BufferedReader(_ClosedInput()), encoding="utf-8")
    if sys.stdout is sys.__stdout__:
        sys.stdout = _as_text(_Results(1, "w", closefd=False), like=sys.stdout)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _as_text(_Messages(2, "w", closefd=False), like=sys.stderr)


def _as_text(raw: io.FileIO, like: TextIO | None) -> TextIO:
    encoding, errors = (like.encoding, like.errors) if like else ("utf-8", "backslashreplace")
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, errors, line_buffering=True)


class _ClosedInput(io.RawIOBase):
    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        raise InputError("Cannot read standard input: it is closed.", fix="Pipe the text in, or name a file.")


class _Messages(io.FileIO):
    """A build goes on, and keeps its exit code, when nobody can see its progress."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


class _Results(io.FileIO):
    """It fails once. What follows is dropped, so that the failure can be reported and Python can exit."""

    _failed = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self._failed else super().write(data)
        except OSError as error:
            self._failed = True
            if isinstance(error, BrokenPipeError):
                raise ReaderGoneError("Standard output is no longer read.") from error
            if error.errno == errno.EBADF:
                raise UnavailableError(
                    "Cannot write to standard output: it is closed.", fix="To discard it, use >/dev/null."
                ) from error
            raise UnavailableError(
                f"Cannot write to standard output ({os.path.realpath('/proc/self/fd/1')}): {error.strerror}.",
                fix="Make room there, or send the output elsewhere.",
            ) from error
