"""The engines' options as they are typed."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .policy import HIDDEN, SECRET_OPTIONS

_SHORT_OPTION = len("-asc")  # A longer word may be a key that begins with a dash.
_SECRET_NAME = (
    r"[\w.-]*(?:secret[\w-]*|password|credentials?|[_-]key(?:[_-]id)?"
    r"|(?:auth|access|api|hf|session)[_-]token)"
)
# A URL's login, a secret in its query, and one in a JSON value.
_EMBEDDED = re.compile(
    rf"""(?i)(://)[^/\s]+(?=@)|([?&](?:token|key|sig|signature|{_SECRET_NAME})=)[^&\s"']+"""
    rf"""|("(?:token|{_SECRET_NAME})"\s*:\s*")(?:[^"\\]|\\.)*"""
)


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
            is_secret = is_secret or ("." in flag and bool(re.fullmatch(_SECRET_NAME, flag, re.IGNORECASE)))
            shown.append(f"{flag}={HIDDEN}" if is_secret and equals else word)
        elif word.startswith("-") and len(word) <= _SHORT_OPTION:
            shown.append(word)
            is_secret = False
        else:
            shown.append(HIDDEN if is_secret else word)
    return [_EMBEDDED.sub(lambda found: "".join(found.groups("")) + HIDDEN, word) for word in shown]
