"""Which kernels serve an op? Told from the profile's patterns and the kernels' mangled names."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rocbuild.binary import Library
from rocbuild.binary.names import after_name, dtype_of, qualified

Patterns = Mapping[str, Sequence[str]]
"""The profile's kernel names for each op."""

_WORD = re.compile(r"[A-Z]?[a-z]+")


def kernels_of(op: str, named: Patterns, libraries: Sequence[Library]) -> list[frozenset[str]]:
    """A group for each of the op's patterns that matches; without any, the kernel named after the op."""
    every = frozenset().union(*(each.host_kernels | each.kernels for each in libraries))
    groups = (
        _own_instances(op, [other for other in named if pattern in named[other]], matching(every, pattern))
        for pattern in named.get(op) or [f"{op.partition('::')[2].strip('_')}_kernel"]
    )
    return [group for group in groups if group]


def matching(kernels: Iterable[str], pattern: str) -> list[str]:
    """The kernels whose bare or mangled name the pattern matches."""
    matches = re.compile(fnmatch.translate(pattern)).match
    return [kernel for kernel in kernels if matches(qualified(kernel)[-1]) or matches(kernel)]


def templates(kernels: Iterable[str]) -> Iterable[frozenset[str]]:
    instances = defaultdict(list)
    for kernel in kernels:
        instances[qualified(kernel)].append(kernel)
    return map(frozenset, instances.values())


def by_dtype(kernels: frozenset[str]) -> dict[str, frozenset[str]]:
    """The instances whose first template argument is each of the types that models compute in."""
    dtypes = sorted(set(map(dtype_of, kernels)) - {""}, reverse=True)
    return {dtype: frozenset(kernel for kernel in kernels if dtype_of(kernel) == dtype) for dtype in dtypes}


def _own_instances(op: str, sharers: Sequence[str], instances: Sequence[str]) -> frozenset[str]:
    """Several ops may share a template. Each has the instances that name it best, and no other better."""
    own, others = _words(op), [_words(each) for each in sharers]
    ranks = defaultdict(list)
    for kernel in instances:
        words = _words(after_name(kernel))
        if not any(own & words < other & words for other in others):
            ranks[len(own & words)].append(kernel)
    return frozenset(ranks[max(ranks, default=0)])


def _words(name: str) -> set[str]:
    """Without the namespace, or the stray letters of mangling."""
    return {word.lower() for word in _WORD.findall(name.rpartition("::")[2]) if len(word) > 2}
