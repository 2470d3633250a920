"""The first real error of a log, whatever it is about."""

import re

from rocbuild.explain.checks import is_aside
from rocbuild.explain.scanning import Hit, Probe, earliest
from rocbuild.explain.signatures import compiled, faults

_DIAGNOSTIC = re.compile(r"(?<!\S)(\S+?):\d+(?::\d+)?: (?:fatal )?error:")
_REACH = 200


class ErrorSearch:
    """Its `probes` go into a scan; `first` is the answer afterwards."""

    def __init__(self) -> None:
        self._harmless = re.compile("|".join(faults().harmless))
        self._consequence = re.compile("|".join(faults().consequences))
        self._own = [Probe(compiled(pattern), self._is_real) for pattern in faults().errors]
        self._passed_on = [Probe(compiled(pattern)) for pattern in faults().consequences]
        self.probes = self._own + self._passed_on

    def first(self) -> Hit | None:
        return earliest(self._own) or earliest(self._passed_on)

    def _is_real(self, match: re.Match[str]) -> bool:
        text, position = match.string, match.start()
        before = text[max(0, position - _REACH) : position].rpartition("\n")[2]
        after = text[position : position + _REACH].partition("\n")[0]
        # Where line breaks were lost, a consequence further along is another line's.
        passed_on = self._consequence.search(before[-20:] + after[:60])
        return not (passed_on or self._harmless.search(before + after) or is_aside(match))


def is_in_own_source(error: Hit, *, instantiated: bool) -> bool:
    """Whether it is a compile error of the project's own. One in a library's template is its user's fault."""
    diagnostic = _DIAGNOSTIC.search(error.quote)
    if diagnostic is None:
        return False
    return instantiated or not any(re.search(path, diagnostic[1]) for path in faults().foreign_paths)


def without_place(error: Hit) -> str:
    """A diagnostic's message alone: a path such as /opt/rocm says nothing about the fault."""
    return _DIAGNOSTIC.sub("error:", error.quote)
