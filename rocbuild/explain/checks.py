"""Tests of a match that a pattern cannot make: against the table of GPUs, or of what precedes it."""

import re
from collections.abc import Callable
from functools import lru_cache

from rocbuild.base.arch import Arch
from rocbuild.catalog.arches import known_gpus, product
from rocbuild.explain.signatures import Check, compiled, faults

_OPEN_PROMPT = re.compile(r"""(?i)(?:prompt|"user", ?"content)["']?[:=] ?["'][^"'\n]*\Z""")
_REACH = 500


@lru_cache(maxsize=256)
def real_arch(name: str) -> str | None:
    """The arch of a product as drivers name it: `AMD Instinct MI50/MI60`, `Radeon PRO W7900 Dual Slot`."""
    words = name.partition("/")[0].split()
    named = (product(" ".join(words[:length])) for length in range(len(words), 1, -1))
    return next((found.arch for found in named if found), None)


def _is_integrated(match: re.Match[str], wanted: bool) -> bool:
    """A pattern that captures no arch has told by the product's name."""
    if "arch" not in match.re.groupindex:
        return True
    gpu = known_gpus().get(match["arch"])
    return gpu is not None and gpu.integrated == wanted


def _suits_product(match: re.Match[str], wanted: bool) -> bool:
    real = real_arch(match["product"])
    return real is not None and (_claimed_arch(match) in (real, known_gpus()[real].runs_as)) == wanted


def _claimed_arch(match: re.Match[str]) -> str:
    """The arch that the log gives the product, by name or as an override's version: 9.0.10 is gfx90a."""
    if "arch" in match.re.groupindex:
        return match["arch"]
    return Arch.of_version(*map(int, match["version"].split(".")))


def is_aside(match: re.Match[str]) -> bool:
    """Whether it only says why an optional part is left out. A library's path may stand in between."""
    return any(_comes_before(compiled(rf"{aside}\S*\s*\Z"), match) for aside in faults().asides)


def _comes_before(pattern: re.Pattern[str], match: re.Match[str]) -> bool:
    return bool(pattern.search(match.string, max(0, match.start() - _REACH), match.start()))


CHECKS: dict[Check, Callable[[re.Match[str]], bool]] = {
    "integrated": lambda match: _is_integrated(match, True),
    "discrete": lambda match: _is_integrated(match, False),
    "right-product": lambda match: _suits_product(match, True),
    "wrong-product": lambda match: _suits_product(match, False),
    "outside-prompt": lambda match: not _comes_before(_OPEN_PROMPT, match),
}
