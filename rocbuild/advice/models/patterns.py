"""Matching layers against the names and regular expressions in a model's config."""

import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from rocbuild.base.errors import InputError

MAX_SECONDS = 5
_WRAPPERS = re.compile(r"^(?:(?:model|language_model|thinker)\.)+")


def bare(name: str) -> str:
    """A layer's name without the wrappers on which configs, checkpoints and engines disagree."""
    return _WRAPPERS.sub("", name)


@lru_cache(maxsize=4096)
def compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError, FutureWarning) as error:
        raise InputError(f"The quantization config's pattern `{pattern}` is not valid: {error}.") from error


@contextmanager
def bounded_matching() -> Iterator[None]:
    """Stop a stranger's pattern that would backtrack for ever. Only a signal can interrupt `re`."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def give_up(*_: object) -> None:
        raise InputError(f"The quantization config's layer patterns take over {MAX_SECONDS} s to match.")

    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
