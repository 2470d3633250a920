"""Text that comes from users: decoding it, and making it safe to show or store."""

import difflib
import logging
import re
from collections.abc import Iterable, Mapping

logging.getLogger("bs4").addHandler(logging.NullHandler())  # it warns of an empty file

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])")
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_URL_USER = re.compile(r"(?<=://)[^/\s]+@")
_URL_SECRET = re.compile(r"(?i)([?&][\w-]*(?:token|sig|signature|key|password|secret|credential)=)[^&\s'\"]+")
_SECRET_VARIABLE = re.compile(
    r"((?:TOKEN|SECRET|PASSWORD|PASSWD|_KEY|CREDENTIALS?)(?:_(?:ID|R[OW]|\d+))?(?::\w+)?=)\S+"
)
_CONDA_TOKEN = re.compile(r"(://[^/\s]+/t/)[\w-]+(?=/)")


def decode(data: bytes) -> str:
    """Decode a file as editors save it: UTF-8, anything with a byte order mark, else Windows-1252."""
    from bs4.dammit import UnicodeDammit  # imported late, to keep --help quick

    return UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""


def printable(text: str) -> str:
    """Remove whatever a terminal would obey instead of show."""
    return _CONTROL_CHARACTER.sub("", _ESCAPE_SEQUENCE.sub("", text))


def redact(text: str) -> str:
    """Hide the credentials of every URL in the text, and the value in such as `HF_TOKEN=value`."""
    text = _SECRET_VARIABLE.sub(r"\1***", text)
    return _CONDA_TOKEN.sub(r"\1***", _URL_SECRET.sub(r"\1***", _URL_USER.sub("***@", text)))


def redact_variables(variables: Mapping[str, str]) -> dict[str, str]:
    secret = {name: "***" for name in variables if _SECRET_VARIABLE.search(f"{name}=x")}
    return {name: redact(value) for name, value in variables.items()} | secret


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or nothing when none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[nearest[0]]}?" if nearest else ""


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
