"""Which sources have which headers in common, so that precompiling those pays."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rocbuild.base import schema
from rocbuild.base.resources import data_file
from rocbuild.compiler.preamble import Outline, Preamble
from rocbuild.compiler.unit import Unit

_USERS_OF_A_BASE = 2
_USERS_OF_A_LAYER = 3


class Candidate(schema.Model):
    name: str
    through: tuple[str, ...] = ()

    def preamble(self, outline: Outline) -> Preamble | None:
        ways = (self.name, *self.through)
        return next((preamble for name, preamble in outline.preambles.items() if name in ways), None)


class _Candidates(schema.Model):
    bases: tuple[Candidate, ...]
    layers: tuple[Candidate, ...]


@dataclass(frozen=True)
class SharedHeaders:
    """The headers that one source shares with others."""

    chain: tuple[tuple[str, Preamble], ...]
    """A base and the layers on it, each with what precedes it in the source."""
    own_macros: frozenset[str]
    """Those of the source's `-D` options that not all users of the base have."""


def defined_by(flag: str) -> str | None:
    return re.split("[=(]", flag[2:])[0] if flag.startswith("-D") else None


def assign_headers(outlines: Mapping[Unit, Outline]) -> Iterator[tuple[Unit, SharedHeaders]]:
    """Give each unit the costliest base that another includes too, with the same flags but for macros."""
    candidates = schema.load(_Candidates, data_file("precompile.toml"))
    left = dict(outlines)
    for base in candidates.bases:
        groups: dict[object, dict[Unit, Outline]] = {}
        for unit, outline in left.items():
            if base.preamble(outline):
                options = tuple(flag for flag in unit.flags if not defined_by(flag))
                groups.setdefault((unit.language, options), {})[unit] = outline
        for group in (group for group in groups.values() if len(group) >= _USERS_OF_A_BASE):
            shared = set.intersection(*(set(unit.flags) for unit in group))
            for unit, headers in _stack(group, base, candidates.layers).items():
                chain = ((each.name, found) for each in headers if (found := each.preamble(group[unit])))
                own = filter(None, map(defined_by, set(unit.flags) - shared))
                yield unit, SharedHeaders(tuple(chain), frozenset(own))
                del left[unit]


def _stack(
    group: Mapping[Unit, Outline], base: Candidate, layers: Sequence[Candidate]
) -> dict[Unit, tuple[Candidate, ...]]:
    stacks: dict[Unit, tuple[Candidate, ...]] = dict.fromkeys(group, (base,))
    for layer in (layer for layer in layers if layer.name != base.name):
        wanted = {unit: stack for unit, stack in stacks.items() if layer.preamble(group[unit])}
        for unit, stack in wanted.items():
            if list(wanted.values()).count(stack) >= _USERS_OF_A_LAYER:
                stacks[unit] = (*stack, layer)
    return stacks
