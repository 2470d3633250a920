"""Finding where each of many patterns first matches, in one pass and in constant memory."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from rocbuild.base.text import printable, redact
from rocbuild.explain.lines import split_lines
from rocbuild.explain.vocabulary import Vocabulary, needs_of

MARGIN = 1 << 15
"""The text kept on both sides of a block, and so the longest traceback that is sure to be read whole."""
MAX_OPS = 10
_QUOTE_BEFORE, _QUOTE_AFTER, _LONGEST_LINE, _LONGEST_URL = 200, 300, 1000, 4096


@dataclass(frozen=True)
class Hit:
    offset: int
    line: int
    quote: str
    groups: Mapping[str, str]
    in_warning: bool = False


@dataclass(eq=False)
class Probe:
    """One pattern, and where it matched: once, or once for each op if it captures an `op`."""

    pattern: re.Pattern[str]
    accept: Callable[[re.Match[str]], bool]
    last: bool
    """Keep only the last match in the log."""
    hits: list[Hit] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.needs = needs_of(self.pattern)
        self.wanted = MAX_OPS if "op" in self.pattern.groupindex else 1


@dataclass(frozen=True)
class LogBlock:
    text: str
    start: int
    end: int
    """Matches that begin between `start` and `end` are this block's; the rest of the text is margin."""
    offset: int
    line: int

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.text)

    def line_at(self, position: int) -> int:
        return self.line + self.text.count("\n", 0, position)


def scan(block: LogBlock, probes: Iterable[Probe]) -> None:
    """Add the block's hits to each probe."""
    for probe in probes:
        if (probe.last or len(probe.hits) < probe.wanted) and probe.needs.met_by(block.vocabulary):
            search = _search_last if probe.last else _search
            search(probe, block)


def shown(text: str) -> str:
    """Text from the log, fit to quote."""
    text = printable(redact(text[: _LONGEST_LINE + _LONGEST_URL])).strip()
    return text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "..."


def blocks(pieces: Iterable[str]) -> Iterator[LogBlock]:
    text, start, offset, line = "", 0, 0, 1
    for piece in pieces:
        if len(text) > 2 * MARGIN:
            yield LogBlock(text, start, len(text) - MARGIN, offset, line)
            done = len(text) - 2 * MARGIN
            text, start, offset, line = text[done:], MARGIN, offset + done, line + text.count("\n", 0, done)
        text += piece
    yield LogBlock(text, start, len(text), offset, line)


def _search(probe: Probe, block: LogBlock) -> None:
    ops = {hit.groups.get("op") for hit in probe.hits}
    for match in probe.pattern.finditer(block.text, block.start):
        if match.start() >= block.end or len(probe.hits) == probe.wanted:
            return
        op = match["op"] if probe.wanted > 1 else None
        if op not in ops and probe.accept(match):
            ops.add(op)
            probe.hits.append(_hit(match, block))


def _search_last(probe: Probe, block: LogBlock) -> None:
    for match in reversed(list(probe.pattern.finditer(block.text, block.start))):
        if match.start() < block.end and probe.accept(match):
            probe.hits = [_hit(match, block)]
            return


def _hit(match: re.Match[str], block: LogBlock) -> Hit:
    position = match.start()
    start = max(block.text.rfind("\n", 0, position) + 1, position - _LONGEST_LINE)
    in_warning = split_lines(block.text, start, position + 1)[-1].only_warns(position)
    groups = {name: printable(value)[:_QUOTE_BEFORE] for name, value in match.groupdict("").items()}
    return Hit(block.offset + position, block.line_at(position), _quote(match), groups, in_warning)


def _quote(match: re.Match[str]) -> str:
    """The matching lines without their logging prefixes, cut short where line breaks were lost."""
    text, position = match.string, match.start()
    start = text.rfind("\n", 0, position) + 1
    end = text.find("\n", match.end() - 1)
    # Credentials are hidden before cutting, which could leave a URL unrecognisable.
    before = redact(text[start:position][-_LONGEST_URL:])
    before = before if len(before) <= _QUOTE_BEFORE else "..." + before[-_QUOTE_BEFORE:]
    after = redact(text[position : end if end >= 0 else None][:_LONGEST_URL])
    after = after if len(after) <= _QUOTE_AFTER else after[:_QUOTE_AFTER] + "..."
    return "\n".join(line.text for line in split_lines(printable(before + after)) if line.text)
