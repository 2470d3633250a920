"""A log's lines: who wrote each, at what level, and what it says once the prefixes are off."""

import re
from dataclasses import dataclass

_PROCESS = r"[(\[][\w:=\ .-]{1,60}\ pid=\d+[^()\[\]\n]{0,40}[)\]] | \[rank\ ?\d+\]:"
_LEVEL = r"(?:ERROR|WARNING|WARN|INFO|DEBUG|CRITICAL)"
_STAMP = rf"{_LEVEL}\ [\d-]+\ [\d:.,]+\ \[?[\w./-]+:\d+\]"
_TIME = r"\d{4}[-/]\d\d[-/]\d\d[T\ ]\d\d:[\d:.,]+(?:Z|[+-]\d\d:?\d\d)?"
_PREFIX = rf"""
    {_PROCESS} | {_STAMP}
  | \[{_TIME}[^\]\n]{{0,40}}\] | {_TIME}
  | \[?[EWIF]\d{{3,4}}\ [\d:.]+\ (?:\d+\ )?[\w./-]+:\d+\]                    # torch's C++ logger
  | \#\d+\ [\d.]+(?=\s) | \d+\.\d+(?=\ ) | \[\ *\d+\.\d+\]                   # Docker, dmesg
  | [A-Z][a-z]{{2}}\ [\ \d]\d\ \d\d:\d\d:\d\d\ \S+\ [\w.-]+(?:\[\d+\])?:     # the journal
  | (?:\[[\w.-]+\]|[A-Za-z][\w.-]*)\ +\|(?=\s)                               # Compose
  | \[(?i:std(?:err|out)|info|debug|error|warn(?:ing)?)\] | \(Process\) | std(?:out|err)\ F(?=\s)
  | -->(?:\[History\]:)?                                                   # AITER
  | [>|│](?=\s) | E(?=\ {{3}}) | \d{{1,3}}:(?=\ )                            # quotes, pytest, srun
"""
# Where a paste lost its line breaks, the start of a line still shows.
_LINE = re.compile(
    rf"""(?P<prefix>(?:[\ \t]*+(?:{_PREFIX}))*+) (?P<indent>[\ \t]*+)
    (?P<text>(?: [^\ \n\\]++ | \\(?!n\ |n[\w.]*(?:Error|Traceback))
        | \ (?!{_PROCESS} | {_STAMP} | Traceback\ \(most | File\ "[^"\n]+",\ line) )*+)
    (?:\\n|[\n\ ]|\Z)""",
    re.VERBOSE,
)
_WRITER = re.compile(r"pid=\d+|rank ?\d+")
_LEVELS = re.compile(rf"(?i:\b{_LEVEL}\b)|\b[EWIF](?=\d{{3,4}} )|pid=")
_WARNS = re.compile(r"(?:\b(?:(?<!NCCL )WARN(?:ING)?|INFO)\b|[Ww]arning\]?: )(?!.*(?:ERROR|Traceback))")
# An exception's name after a full stop begins a line whose break was lost.
_NEW_LINE = re.compile(r"\. (?:\w+\.)*[A-Z][a-z]\w+$")


@dataclass(frozen=True)
class LogLine:
    start: int
    end: int
    prefix: str
    indent: int
    text: str

    @property
    def process(self) -> str:
        """The process or rank that wrote it; empty where the log does not say."""
        return "".join(_WRITER.findall(self.prefix)[-1:])

    @property
    def level(self) -> str:
        """The first letter of its level. A wrapper's level, which precedes the process, does not count."""
        last = "".join(_LEVELS.findall(self.prefix)[-1:])
        return "" if last == "pid=" else last[:1].upper()

    def lead(self, position: int) -> str:
        """Its text up to a position in the log."""
        return self.text[: max(0, position - self.start - len(self.prefix) - self.indent)]

    def only_warns(self, position: int) -> bool:
        """Whether what stands at the position is said in a warning, or at a lower level."""
        lead = self.lead(position)[-300:]
        return (self.level in ("W", "I", "D") or bool(_WARNS.search(lead))) and not _NEW_LINE.search(lead)


def split_lines(text: str, start: int = 0, end: int | None = None) -> list[LogLine]:
    return [
        LogLine(found.start(), found.end(), found["prefix"], len(found["indent"]), found["text"].rstrip())
        for found in _LINE.finditer(text, start, len(text) if end is None else end)
        if found[0]
    ]
