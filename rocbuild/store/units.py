"""Sizes and ages, as people type and read them."""

import re
from collections.abc import Mapping

from rocbuild.errors import InputError

_DAY = 86400
_SECONDS = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_SECONDS |= {"": _DAY, "d": _DAY, "day": _DAY, "w": 7 * _DAY, "week": 7 * _DAY, "month": 30 * _DAY}
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}


def parse_size(text: str) -> int:
    return int(_quantity(text, _BYTES, "a size, such as 500MB, 10GB or 8GiB"))


def parse_age(text: str) -> float:
    """Seconds. A bare number is days."""
    units = _SECONDS | {f"{unit}s": seconds for unit, seconds in _SECONDS.items() if len(unit) > 1}
    return _quantity(text, units, "an age, such as 12h, 30d or 2w")


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95 or unit == "GB":
            break
        size /= 1000
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def format_gb(size: int) -> str:
    """In the binary gigabytes in which memory is sold."""
    return f"{size / (1 << 30):.1f} GB"


def _quantity(text: str, units: Mapping[str, int], example: str) -> float:
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) *([a-z]*)", text.strip().lower())
    if match and float(match[1]) == 0 and not match[2]:
        return 0
    if not match or match[2] not in units:
        raise InputError(f"{text!r} is not {example}.")
    return float(match[1]) * units[match[2]]
