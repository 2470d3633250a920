"""Ops as torch's dispatcher would hold them, from the calls that registered them."""

import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache

from rocbuild.base.resources import data_file

CATCH_ALL = "CompositeImplicitAutograd"
_NAME = re.compile(r"\s*(?:(\w+)\s*::\s*)?([^\s.(]*)(?:\.(\w*))?")


@dataclass(frozen=True, order=True)
class Op:
    name: str
    """`namespace::name`."""
    overload: str = ""
    defined: bool = True
    """False when this library only implements it."""
    schema: str = ""
    """As the library spells it. Empty when it leaves torch to infer one from the C++ signature."""
    keys: tuple[str, ...] = ()
    """The dispatch keys that have a kernel here. One that cannot be named is shown as `#50`."""


def collect_ops(
    schemas: Iterable[tuple[str, str]],
    implementations: Collection[tuple[str, str, int | str | None]],
    *,
    torch: str,
    has_gpu_code: bool,
) -> tuple[Op, ...]:
    names = _key_names([key for _, _, key in implementations if isinstance(key, int)], torch, has_gpu_code)
    defined = {
        _identify(namespace, text): "" if _NAME.fullmatch(text) else text.strip()
        for namespace, text in schemas
    }
    keys = defaultdict(set)
    for namespace, text, key in implementations:
        keys[_identify(namespace, text)].add(names[key] if isinstance(key, int) else key or CATCH_ALL)
    return tuple(
        Op(*op, op in defined, defined.get(op, ""), tuple(sorted(keys[op])))
        for op in sorted({*defined, *keys})
    )


def redefined_ops(schemas: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    counts = Counter(_identify(namespace, text) for namespace, text in schemas)
    return tuple(sorted(name for (name, _), count in counts.items() if count > 1))


def _identify(namespace: str, text: str) -> tuple[str, str]:
    own_namespace, name, overload = next(_NAME.finditer(text)).groups("")
    return f"{own_namespace or namespace}::{name}", overload


def _key_names(numbers: list[int], torch: str, has_gpu_code: bool) -> dict[int, str]:
    """Name keys by torch's numbering; without its version, by those under which they make most sense."""
    version = tuple(int(part) for part in re.findall(r"\d+", torch)[:2])
    candidates = [names for since, names in _numberings() if version and since <= version][-1:]
    if not candidates:
        likely = {"CUDA": 3 if has_gpu_code else 1, "CPU": 2, "HIP": 0}
        scores = [
            (sum(likely.get(names[number], 2) for number in numbers if number in names), names)
            for _, names in _numberings()
        ]
        best = max(score for score, _ in scores)
        candidates = [names for score, names in scores if score == best]
    agreed = {number: {names.get(number, f"#{number}") for names in candidates} for number in numbers}
    return {number: names.pop() if len(names) == 1 else f"#{number}" for number, names in agreed.items()}


@cache
def _numberings() -> list[tuple[tuple[int, ...], dict[int, str]]]:
    table = tomllib.loads(data_file("dispatch-keys.toml").read_text(encoding="utf-8"))
    return sorted(
        (tuple(map(int, since.split("."))), {number: name for name, number in keys.items()})
        for since, keys in table.items()
    )
