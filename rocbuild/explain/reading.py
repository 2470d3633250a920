"""Logs as people save and paste them, turned into plain text a piece at a time."""

import bz2
import gzip
import html
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import IO, cast

from rocbuild.errors import InputError

MAX_LOG_BYTES = 1 << 30
PIECE = 1 << 20
_SAMPLE = 4096
_TERMINAL_WIDTHS = range(80, 301)

_WEB_PAGE = re.compile(r"(?i)<!doctype html|<html[\s>]|<(?:pre|code|br|span|div)(?: [^<>]*|/)?>")
_INVISIBLE = re.compile(r"(?is)<(style|script)\b(?![^<>]*json)[^<>]*>(?:(?!<\1).)*?</\1>")
_LINE_TAG = re.compile(r"(?i)<(?:br|/?(?:p|div|pre|li|tr|h\d))(?:[\s/][^<>]*)?>")
_TAG = re.compile(r"</?[a-zA-Z][\w-]*(?:[\s/][^<>]*)?>|<!(?i:doctype)[^<>]*>")
_ENTITIES = ("&quot;", "&#39;", "&#x27;", "&lt;", "&gt;", "&nbsp;")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_COLOUR_WITHOUT_ESCAPE = re.compile(r"\[(?:\d\d?(?:;\d+)*m(?:\[K)?|m\[K)")
_PREFIX = re.compile(r"\n(?:#\d+ [\d.]+|\([\w: ]{1,40} pid=\d+\)|\d{4}-\d\d-\d\dT[\d:.]+Z|\d+\.\d+)(?= |\n)")
# A line's prefix can fall inside these messages. Removing prefixes everywhere would be slow.
_SPANS_LINES = ("CMake Error", "undefined \n", "undefined\n", "!!!!\n")
# How JSON, terminals, editors and GCC's locale respell the characters that signatures rely on.
_RESPELLINGS = {
    "\\": {"\\u001b": "\x1b", "\\x1b": "\x1b", "\\033": "\x1b", "\\u003c": "<", "\\u003e": ">"}
    | {"\\u0027": "'", "\\'": "'", '\\"': '"'},
    "^": {"^[[": "\x1b["},
    "\u241b": {"\u241b": "\x1b"},
    "\ufffd": {"\ufffd[": "\x1b["},
    "\u2018": {"\u2018": "'"},
    "\u2019": {"\u2019": "'"},
    "\u201c": {"\u201c": '"'},
    "\u201d": {"\u201d": '"'},
    "\xa0": {"\xa0": " "},
}


def read_log(stream: IO[bytes], name: str) -> Iterator[str]:
    """The plain text of a log file, whatever its compression."""
    try:
        with _decoded(_decompressed(stream)) as text:
            pieces = plain_pieces(text, name)
            for first in islice(pieces, 1):
                _require_text(first, name)
                yield first
            yield from pieces
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or f"its compressed data is damaged ({error})"
        raise InputError(f"Cannot read {name}: {reason}.") from error


def plain_pieces(text: IO[str], name: str) -> Iterator[str]:
    size, web_page = 0, False
    while piece := text.read(PIECE):
        piece += text.readline(PIECE)
        if size == 0:
            web_page = bool(_WEB_PAGE.search(piece, 0, 16 * _SAMPLE))
        size += len(piece)
        check_size(size, name)
        yield _plain(_without_tags(piece) if web_page else piece)


def check_size(size: int, name: str) -> None:
    if size > MAX_LOG_BYTES:
        raise InputError(
            f"{name} is larger than the limit of {MAX_LOG_BYTES >> 20} MB.",
            fix="Explain its end: tail -c 100M LOG | rocbuild explain -",
        )


def _without_tags(page: str) -> str:
    return _TAG.sub("", _LINE_TAG.sub("\n", _INVISIBLE.sub("", page)))


def _plain(text: str) -> str:
    if "&" in text and any(entity in text for entity in _ENTITIES):
        text = html.unescape(text)
    for sign, spellings in _RESPELLINGS.items():
        if sign in text:
            for spelling, character in spellings.items():
                text = text.replace(spelling, character)
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if "[0m" in text or "[m[K" in text:
        text = _COLOUR_WITHOUT_ESCAPE.sub("", text)
    if any(start in text for start in _SPANS_LINES):
        text = _PREFIX.sub("\n", text)
    return _unwrapped(text)


def _unwrapped(text: str) -> str:
    """Join what a terminal broke at its edge. The breaks move to the line's end, so line numbers hold."""
    lines = text[: 4 * _SAMPLE].split("\n")
    width = max(map(len, lines))
    # Repeats of one message are equally long too, and so are some lines that were wrapped between words.
    endings = {re.sub(r"\d", "", line[-8:]) for line in lines if len(line) == width}
    nearly_full = sum(width - 4 <= len(line) < width for line in lines)
    if width not in _TERMINAL_WIDTHS or len(endings) < 3 + nearly_full:
        return text
    broken = re.compile(rf"(?m)^(?:.{{{width}}}\n)+.*")
    return broken.sub(lambda found: found[0].replace("\n", "") + "\n" * found[0].count("\n"), text)


def _decompressed(stream: IO[bytes]) -> IO[bytes]:
    head = stream.read(_SAMPLE)
    stream = io.BufferedReader(_Rewound(head, stream))
    if head.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.GzipFile(fileobj=stream))
    if head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        return bz2.BZ2File(stream)
    if head.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(stream)
    return stream


def _decoded(stream: IO[bytes]) -> IO[str]:
    """UTF-8, or what a byte order mark says. Processes that write at once leave stray bytes in a log."""
    from bs4.dammit import EncodingDetector  # imported late, to keep --help quick

    head, encoding = EncodingDetector.strip_byte_order_mark(stream.read(_SAMPLE))
    return io.TextIOWrapper(io.BufferedReader(_Rewound(head, stream)), encoding or "utf-8", errors="replace")


def _require_text(piece: str, name: str) -> None:
    if piece.count("\0") + piece.count("\ufffd") > len(piece) // 5:
        raise InputError(
            f"{name} is not text, or is in an encoding that it does not declare.",
            fix="Give the log itself, in UTF-8, plain or as .gz, .bz2 or .xz.",
        )


class _Rewound(io.RawIOBase):
    """A stream whose head has been read, from its start again. A pipe cannot seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
