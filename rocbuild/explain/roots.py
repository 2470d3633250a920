"""Which of a log's failures is the root of the others, and whose it is."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from rocbuild.explain.grammar import Standing, grammar
from rocbuild.explain.signatures import any_of
from rocbuild.explain.structure import Failure

_LAST_WORDS, _TRACEBACK = 5, 150
_PLACE = re.compile(r"(?m)^.*?\S:\d+(?::\d+)?: (?=(?:fatal )?error:)")
_SOURCE_LINE = re.compile(r'\.py(?:", line |:)\d+,? in ')


@dataclass(frozen=True)
class Root:
    failure: Failure
    chain: Sequence[Failure]
    """The exceptions that it is chained with, itself among them."""

    def holds(self, offset: int) -> bool:
        return any(each.start <= offset < each.end for each in self.chain)

    @property
    def outcome(self) -> list[Failure]:
        """The last exception of its chain, if that has something of its own to say."""
        later = [each for each in self.chain if each.end > self.failure.end and each.standing == "fatal"]
        return [each for each in later[-1:] if self.failure.said[0].partition(": ")[2] not in each.message]

    @property
    def text(self) -> str:
        """All that it says. A diagnostic's place is left out: a path such as /opt/rocm is no symptom."""
        said = (each.message for each in self.outcome)
        return "\n".join([_PLACE.sub("", self.failure.message), *self.failure.notes, *said])

    @property
    def quote(self) -> str:
        outcome = (f"which led to {each.message}" for each in self.outcome)
        return "\n".join([self.failure.message, *self.failure.notes[:3], *outcome])

    @property
    def remedy(self) -> str:
        """The sentences in which it says what to do."""
        sentences = re.split(r"(?<=[.!:])\s+(?=[A-Z])|(?<=,)\s+(?=please)|\n", self.text)
        return " ".join(dict.fromkeys(filter(any_of(grammar().remedies).match, sentences)))


def root_of(failures: Sequence[Failure], begins_at: int = -1) -> Root | None:
    """The first failure of the highest standing. Those before `begins_at` yield to later ones."""
    chains: list[list[Failure]] = []
    latest: dict[str, list[Failure]] = {}
    for failure in _promoted(failures):
        if failure.link and failure.process in latest:
            latest[failure.process].append(failure)
        else:
            chains.append([failure])
            if failure.shape.form in ("exception", "traceback"):
                latest[failure.process] = chains[-1]
    roots = [Root(min(chain, key=lambda each: _rank_in(chain, each)), chain) for chain in chains]

    def rank(root: Root) -> tuple[bool, bool, int]:
        standing = root.failure.standing
        return standing not in ("fatal", "error"), root.failure.end < begins_at, _rank(standing)

    return min(roots, key=rank, default=None)


def _promoted(failures: Sequence[Failure]) -> Iterator[Failure]:
    """A complaint is the reason for a crash, a bare failure or its own library's exception soon after it."""
    for failure in failures:
        soon = [each for each in failures if 0 < each.line - failure.line <= _LAST_WORDS]
        crashes = any(each.shape.form == "crash" and each.standing == "fatal" for each in soon)
        ends = any(each.standing in ("cut-short", "passed-on") for each in soon)
        is_part = any(each.start <= failure.start < each.end for each in failures if each is not failure)
        is_logged = failure.standing == "hint" and failure.level == "E" and not is_part
        complains = is_logged or (failure.standing == "error" and not is_part)
        if (failure.standing == "error" and crashes) or (complains and _is_raised_later(failure, failures)):
            yield replace(failure, standing="fatal")
        elif is_logged and ends:
            yield replace(failure, standing="error")
        else:
            yield failure


def _is_raised_later(complaint: Failure, failures: Sequence[Failure]) -> bool:
    later = [each for each in failures if 0 < each.line - complaint.line <= _TRACEBACK]
    raised = [each for each in later if each.shape.form in ("exception", "traceback")]
    named = {key for each in raised for key in (*_named_in(each.message), *map(_owner, each.notes))}
    return not named.isdisjoint(_named_in(complaint.message))


def _named_in(message: str) -> list[str]:
    return [key for key, each in grammar().components.items() if any_of(each.says).search(message)]


def _rank(standing: Standing) -> int:
    return get_args(Standing).index(standing)


def _rank_in(chain: Sequence[Failure], failure: Failure) -> tuple[int, bool]:
    is_handled = failure is not chain[-1] and any_of(grammar().handled).match(failure.message)
    return _rank(failure.standing), bool(is_handled)


def frames_of(failure: Failure) -> list[str]:
    """Its frames, innermost first, without those that only pass a call on."""
    return [frame for frame in failure.frames if not any_of(grammar().conduits).search(frame)]


def components_of(failure: Failure) -> list[str]:
    """The components that have a part in it: the one that raised it, then its callers."""
    named = _named_in(failure.message)
    callers = [key for key in named if grammar().components[key].avoid]
    owners = [_owner(frame) for frame in frames_of(failure)]
    return list(dict.fromkeys([*named[:1], *filter(None, owners), *callers]))


def suspects_of(failure: Failure) -> list[str]:
    """Its components, and after them those that the lines around it name."""
    around = "\n".join(failure.nearby)
    distinctive = {key: each for key, each in grammar().components.items() if each.says}
    named = [key for key, each in distinctive.items() if any_of(each.says + each.frames).search(around)]
    owners = filter(None, map(_owner, (line for line in failure.nearby if _SOURCE_LINE.search(line))))
    return list(dict.fromkeys([*components_of(failure), *named, *owners]))


def _owner(place: str) -> str | None:
    owners = (key for key, each in grammar().components.items() if any_of(each.frames).search(place))
    return next(owners, None)


def is_in_own_source(failure: Failure) -> bool:
    """Whether it is a compile error of the project's own. One in a library's template is its user's fault."""
    if failure.shape.form != "diagnostic" or not failure.frames:
        return False
    instantiated = any("in instantiation of" in note or "required from" in note for note in failure.notes)
    return instantiated or not any_of(grammar().foreign_paths).search(failure.frames[0])
