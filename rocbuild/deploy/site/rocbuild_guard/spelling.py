"""The engines' options as they are typed."""

from __future__ import annotations

from collections.abc import Sequence

from .policy import HIDDEN, SECRET_OPTIONS

_SHORT_OPTION = len("-asc")  # A longer word may be a key that begins with a dash.


def option_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def abbreviates(flag: str, option: str) -> bool:
    return len(flag) >= len("--ho") and option.startswith(flag)


def without_secrets(command: Sequence[str]) -> list[str]:
    """To show. The guard refuses what stands in a key's place, so a copy of it starts no server."""
    shown, is_secret = [], False
    for word in command:
        if word.startswith("--"):
            flag, equals, _ = word.partition("=")
            is_secret = any(abbreviates(flag.replace("_", "-"), option_of(name)) for name in SECRET_OPTIONS)
            shown.append(f"{flag}={HIDDEN}" if is_secret and equals else word)
        elif word.startswith("-") and len(word) <= _SHORT_OPTION:
            shown.append(word)
            is_secret = False
        else:
            shown.append(HIDDEN if is_secret else word)
    return shown
