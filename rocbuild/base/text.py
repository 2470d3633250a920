"""Text that comes from users: decoding it, and making it safe to show or store."""

import codecs
import difflib
import re
from collections.abc import Iterable

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])")
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_URL_USER = re.compile(r"(?<=://)[^/\s]+@")
_URL_SECRET = re.compile(r"(?i)([?&][\w-]*(?:token|sig|signature|key|password|secret|credential)=)[^&\s'\"]+")
_CONDA_TOKEN = re.compile(r"(://[^/\s]+/t/)[\w-]+(?=/)")


def decode(data: bytes) -> str:
    """Decode a file as editors save it: UTF-8, anything with a byte order mark, else Windows-1252."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return data.decode(encoding, errors="replace")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def printable(text: str) -> str:
    """Remove whatever a terminal would obey instead of show."""
    return _CONTROL_CHARACTER.sub("", _ESCAPE_SEQUENCE.sub("", text))


def redact(text: str) -> str:
    """Hide the credentials of every URL in the text."""
    return _CONDA_TOKEN.sub(r"\1***", _URL_SECRET.sub(r"\1***", _URL_USER.sub("***@", text)))


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or nothing when none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[nearest[0]]}?" if nearest else ""


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
