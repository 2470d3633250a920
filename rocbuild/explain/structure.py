"""The failures in a log, each read whole: a traceback with its chain, a diagnostic with its notes."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile

from rocbuild.explain.checks import is_aside
from rocbuild.explain.grammar import Shape, Standing, grammar
from rocbuild.explain.lines import LogLine, split_lines
from rocbuild.explain.scanning import MARGIN, LogBlock, shown
from rocbuild.explain.signatures import any_of, compiled
from rocbuild.explain.vocabulary import needs_of

MAX_FAILURES, MAX_REPEATS = 500, 20
_MAX_LINES, _MAX_SOURCE_LINES, _LONG_LINE = 12, 15, 2000

_HEADING = re.compile(r"Traceback \(most recent call last\)")
_FRAME = re.compile(r"""File "?(?P<path>[^"\s]+)"?, line (?P<line>\d+),? in\b ?(?P<function>\S*)""")
_EXCEPTION = re.compile(r"(?:[a-z_][\w.]*\.)?[A-Z][a-zA-Z]*[a-z]\w*(?:\(\w+\))?(?::\s|:?$)")
_LINK = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_DIAGNOSTIC = re.compile(r"(?P<path>\S+?):\d+(?::\d+)?: +(?P<sort>(?:fatal )?error|warning|note|required)")
_NOT_MESSAGE = re.compile(rf"{_HEADING.pattern}|{_FRAME.pattern}|{_LINK.pattern}|```|</|Call Stack|-- ")
_BARE = re.compile(r"[\w.]+:?")
_UNFINISHED = re.compile(r"(?::|validation errors? for \w+)$")
_CARETS = re.compile(r"[\^~]+")


@dataclass
class Failure:
    shape: Shape
    standing: Standing
    start: int
    end: int
    """It takes up the log from `start` to `end`."""
    said: list[str]
    """Its message, line by line."""
    notes: list[str] = field(default_factory=list)
    """The compiler's notes, or the statement that raised an exception which says nothing."""
    frames: list[str] = field(default_factory=list)
    """Where it happened, innermost first."""
    nearby: list[str] = field(default_factory=list)
    """The lines around it, for when it has no frames."""
    line: int = 0
    process: str = ""
    level: str = ""
    link: str = ""
    """The words that chain an exception to the one before it."""

    @property
    def message(self) -> str:
        return "\n".join(self.said)


class FailureReader:
    """Parses only the lines around the words that announce a failure, which keeps a large log fast."""

    def __init__(self) -> None:
        self._found: dict[int, Failure] = {}
        self._repeats = Counter[str]()

    def failures(self) -> list[Failure]:
        return [self._found[start] for start in sorted(self._found)]

    def read(self, block: LogBlock) -> None:
        lines: list[LogLine] = []
        parsed_until = -1
        for position, _, shape, match in sorted(self._announcements(block), key=lambda each: each[:2]):
            if position > parsed_until:
                lines = split_lines(block.text, max(0, position - MARGIN), position + 2 * MARGIN)
                parsed_until = position + MARGIN
            index = bisect_right(lines, position, key=lambda line: line.start) - 1
            if shape.form == "traceback":
                index = _end_of_traceback(lines, index)
                position = max(position, lines[index].end - len(lines[index].text) - 1)
            # A line holds one failure, unless it is so long that it must have lost its breaks.
            key = block.offset + (lines[index].start if len(lines[index].text) < _LONG_LINE else position)
            if (key in self._found and _precedes(self._found[key].shape, shape)) or is_aside(match):
                continue
            if failure := _failure(shape, lines, index, position):
                failure.line = block.line_at(position)
                failure.start += block.offset
                failure.end += block.offset
                self._found[key] = failure

    def _announcements(self, block: LogBlock) -> Iterator[tuple[int, int, Shape, re.Match[str]]]:
        for order, shape in enumerate(grammar().shapes):
            for pattern in shape.match:
                # The words that follow tell a repeat from a new failure.
                with_words = compiled(rf"(?:{pattern})[^\d\n]{{0,60}}")
                if len(self._found) < MAX_FAILURES and needs_of(compiled(pattern)).met_by(block.vocabulary):
                    for match in islice(self._new(with_words, block), MAX_FAILURES):
                        yield match.start(), order, shape, match

    def _new(self, pattern: re.Pattern[str], block: LogBlock) -> Iterator[re.Match[str]]:
        for match in pattern.finditer(block.text, block.start):
            if self._repeats[match[0]] < MAX_REPEATS and match.start() < block.end:
                self._repeats[match[0]] += 1
                yield match


def _precedes(one: Shape, other: Shape) -> bool:
    return grammar().shapes.index(one) <= grammar().shapes.index(other)


def _failure(shape: Shape, lines: Sequence[LogLine], index: int, position: int) -> Failure | None:
    line = lines[index]
    lead = line.lead(position)
    # What precedes it on a line that lost its breaks is another line's.
    skip = len(lead.rpartition(" ")[0]) if _FRAME.search(lead) else max(0, len(lead) - 200)
    text, column = line.text[skip:].strip(), len(lead) - skip
    if any_of(grammar().harmless).search(text[: column + 200]) or (shape.standing == "told" and line.level):
        return None
    start = max(line.start, position - 50)
    failure = Failure(shape, shape.standing, start, line.end, [text], process=line.process, level=line.level)
    before = _same_process(line, reversed(lines[: index + bool(skip)]))
    after = _same_process(line, lines[index + 1 :])
    if shape.form in ("exception", "traceback"):
        _exception(failure, line, before, after)
    elif shape.form == "diagnostic":
        _diagnostic(failure, line, before, after)
    elif shape.form == "crash":
        _crash(failure, line, after)
    elif shape.form == "message":
        _message(failure, line, after)
    if not failure.frames:
        around = (*before[:5], *takewhile(lambda each: not _HEADING.search(each.text), after[:8]))
        failure.nearby = [each.text[:_LONG_LINE] for each in around]

    if not shape.in_warnings and line.only_warns(position):
        if not failure.frames:
            return None
        failure.standing = "minor"
    elif any_of(grammar().minor).search(f"{line.prefix} {text}"):
        failure.standing = "minor"
    elif any_of(grammar().consequences).search(text[max(0, column - 60) : column + 90]):
        failure.standing = "passed-on" if failure.standing in ("fatal", "error") else failure.standing
    said = [shown(any_of(grammar().boilerplate).sub("", each)) for each in failure.said]
    failure.said = [each for each in said if each] or [shown(text)]
    failure.notes = [shown(note) for note in failure.notes]
    return failure


def _same_process(line: LogLine, others: Iterable[LogLine]) -> list[LogLine]:
    """Ranks write at once, so their lines are interleaved."""
    writers = (line.process, "")
    return [other for other in others if other.process in writers]


def _end_of_traceback(lines: Sequence[LogLine], heading: int) -> int:
    """The line of its exception, or its last frame if it was cut short."""
    last, process = heading, lines[heading].process
    own = (index for index in range(heading + 1, len(lines)) if lines[index].process == process)
    since_frame = 0
    for index in own:
        line = lines[index]
        if _FRAME.match(line.text):
            last, since_frame = index, 0
        elif line.indent <= lines[heading].indent and _EXCEPTION.match(line.text):
            return index
        elif (since_frame := since_frame + 1) > _MAX_SOURCE_LINES or _HEADING.search(line.text):
            break
    return last


def _exception(failure: Failure, line: LogLine, before: Sequence[LogLine], after: Sequence[LogLine]) -> None:
    _message(failure, line, after)
    source: list[str] = []
    for number, earlier in enumerate(before):
        if frame := _FRAME.match(earlier.text):
            if not failure.frames and _BARE.fullmatch(failure.message):
                failure.notes = source[::-1][:3]
            failure.frames.append(_place(frame))
            failure.start, source = earlier.start, []
        elif _HEADING.search(earlier.text):
            above = next((each.text for each in before[number + 1 :] if each.text), "")
            failure.start, failure.link = earlier.start, "".join(_LINK.findall(above))
            if any_of(grammar().minor).search(above):
                failure.standing = "minor"
            break
        elif len(source) > _MAX_SOURCE_LINES or (
            earlier.indent <= line.indent and _EXCEPTION.match(earlier.text)
        ):
            break
        elif not _CARETS.fullmatch(earlier.text):
            source.append(earlier.text)
    if not _EXCEPTION.match(failure.said[0]) and failure.shape.form == "traceback":
        failure.standing = "cut-short"
        failure.frames[:0] = map(_place, _FRAME.finditer(line.text))


def _message(failure: Failure, line: LogLine, after: Sequence[LogLine]) -> None:
    """The further lines of a message: those indented under it, in its log record, or after a bare heading."""
    following = list(takewhile(lambda each: not _NOT_MESSAGE.match(each.text), after[:60]))
    carets = [number for number, each in enumerate(following) if each.text == "^"]
    if carets and re.search(r"at \d+:\d+:$", line.text):
        # Triton shows the kernel's source, and gives its reason under the caret.
        reason = following[carets[0] + 1 :][:1]
        failure.said += [each.text for each in reason]
        failure.end = following[carets[0] + len(reason)].end
        return
    # pydantic's reason may have paragraphs, and ends with its type.
    typed = (number for number, each in enumerate(following[:_MAX_LINES]) if "[type=" in each.text)
    reason_ends = max(typed, default=-1)
    for number, each in enumerate(following):
        bare = bool(_UNFINISHED.search(failure.said[-1])) or number <= reason_ends
        same_record = bool(line.level) and each.prefix == line.prefix
        under = each.indent > line.indent and each.level in ("", line.level)
        under = under or bool(any_of(grammar().continuations + grammar().remedies).match(each.text))
        if len(failure.said) == _MAX_LINES or (each.text and not (bare or same_record or under)):
            break
        if each.text:
            failure.said.append(each.text)
            failure.end = each.end


def _diagnostic(failure: Failure, line: LogLine, before: Sequence[LogLine], after: Sequence[LogLine]) -> None:
    if place := _DIAGNOSTIC.search(line.text):
        failure.frames = [place["path"]]
    # GCC says what it was instantiating before the error, and clang after it.
    failure.notes = [each.text for each in before[:3] if "required from" in each.text]
    for each in after[:60]:
        if found := _DIAGNOSTIC.match(each.text):
            if found["sort"] != "note":
                break
            failure.notes.append(each.text)
            failure.frames.append(found["path"])
            failure.end = each.end


def _crash(failure: Failure, line: LogLine, after: Sequence[LogLine]) -> None:
    """A signal or a GPU fault. Its backtrace follows, innermost first."""
    backtrace = takewhile(lambda each: not _HEADING.search(each.text), after[:40])
    for each in backtrace:
        frame = _FRAME.match(each.text)
        if frame and frame["line"] != "0":
            failure.frames.append(_place(frame))
        elif frame or re.match(r"(?:frame )?#\d+|@ |\w+::|\S+ \(\S+\)$", each.text):
            failure.frames.append(each.text.partition(", in ")[2] or each.text)
    if place := re.search(r"/\S+:\d+(?=: .*Assertion)", line.text):
        failure.frames.insert(0, place[0])
    if "terminate called" in line.text:
        _message(failure, line, after)


def _place(frame: re.Match[str]) -> str:
    return f"{frame['path']}:{frame['line']} in {frame['function']}"
