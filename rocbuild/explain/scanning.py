"""Finding where each of many patterns first matches, in one pass and in constant memory."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from rocbuild.base.text import printable, redact
from rocbuild.explain.vocabulary import Vocabulary, needs_of

MARGIN = 4096
"""The text kept on both sides of a block, and so the longest match that is sure to be found."""
MAX_OPS = 10
_QUOTE_BEFORE, _QUOTE_AFTER = 200, 300

_LINE_PREFIX = re.compile(
    r"""^(?: \s | \#\d+\ [\d.]+(?:\ |$) | \d+\.\d+\  | \d{4}-\d\d-\d\dT[\d:.]+Z | \[rank\d+\]: | \[stderr\]
    | \([\w:\ ]+\ pid=\d+[^()]*\) | [\w.-]+-\d+\ +\|
    | (?:ERROR|WARNING|INFO|DEBUG|CRITICAL)\ [\d-]+\ [\d:.]+\ \[?[\w./]+:\d+\] )*""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Hit:
    offset: int
    line: int
    quote: str
    groups: Mapping[str, str]


@dataclass(eq=False)
class Probe:
    """One pattern, and where it matched: once, or once for each op if it captures an `op`."""

    pattern: re.Pattern[str]
    accept: Callable[[re.Match[str]], bool] | None = None
    last: bool = False
    """Keep only the last match in the log."""
    hits: list[Hit] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.needs = needs_of(self.pattern)
        self.wanted = MAX_OPS if "op" in self.pattern.groupindex else 1


@dataclass(frozen=True)
class _Block:
    text: str
    start: int
    end: int
    """Matches that begin between `start` and `end` are this block's; the rest of the text is margin."""
    offset: int
    line: int


def scan(pieces: Iterable[str], probes: Iterable[Probe]) -> None:
    """Fill in the hits of each probe."""
    waiting = list(probes)
    for block in _blocks(pieces):
        vocabulary = Vocabulary(block.text)
        for probe in waiting:
            if probe.needs.met_by(vocabulary):
                (_search_last if probe.last else _search)(probe, block)
        waiting = [probe for probe in waiting if probe.last or len(probe.hits) < probe.wanted]


def earliest(probes: Iterable[Probe]) -> Hit | None:
    return min((hit for probe in probes for hit in probe.hits), key=lambda hit: hit.offset, default=None)


def latest(probes: Iterable[Probe]) -> Hit | None:
    return max((hit for probe in probes for hit in probe.hits), key=lambda hit: hit.offset, default=None)


def _blocks(pieces: Iterable[str]) -> Iterator[_Block]:
    text, start, offset, line = "", 0, 0, 1
    for piece in pieces:
        if len(text) > 2 * MARGIN:
            yield _Block(text, start, len(text) - MARGIN, offset, line)
            done = len(text) - 2 * MARGIN
            text, start, offset, line = text[done:], MARGIN, offset + done, line + text.count("\n", 0, done)
        text += piece
    yield _Block(text, start, len(text), offset, line)


def _search(probe: Probe, block: _Block) -> None:
    ops = {hit.groups.get("op") for hit in probe.hits}
    for match in probe.pattern.finditer(block.text, block.start):
        if match.start() >= block.end or len(probe.hits) == probe.wanted:
            return
        op = match["op"] if probe.wanted > 1 else None
        if op not in ops and (probe.accept is None or probe.accept(match)):
            ops.add(op)
            probe.hits.append(_hit(match, block))


def _search_last(probe: Probe, block: _Block) -> None:
    for match in reversed(list(probe.pattern.finditer(block.text, block.start))):
        if match.start() < block.end and (probe.accept is None or probe.accept(match)):
            probe.hits = [_hit(match, block)]
            return


def _hit(match: re.Match[str], block: _Block) -> Hit:
    line = block.line + block.text.count("\n", 0, match.start())
    groups = {name: printable(value)[:_QUOTE_BEFORE] for name, value in match.groupdict("").items()}
    return Hit(block.offset + match.start(), line, _quote(match), groups)


def _quote(match: re.Match[str]) -> str:
    """The matching lines without their logging prefixes, cut short where line breaks were lost."""
    text, position = match.string, match.start()
    start = text.rfind("\n", 0, position) + 1
    end = text.find("\n", match.end() - 1)
    # Credentials are hidden before cutting, which could leave a URL unrecognisable.
    before = redact(text[start:position][-MARGIN:])
    before = before if len(before) <= _QUOTE_BEFORE else "..." + before[-_QUOTE_BEFORE:]
    after = redact(text[position : end if end >= 0 else None][:MARGIN])
    after = after if len(after) <= _QUOTE_AFTER else after[:_QUOTE_AFTER] + "..."
    lines = (_LINE_PREFIX.sub("", line).rstrip() for line in printable(before + after).split("\n"))
    return "\n".join(filter(None, lines))
