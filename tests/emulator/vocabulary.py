"""The types and the built-in words of AMD's pseudocode, in arithmetic that owes nothing to the emulator.

Floats are computed in double precision, and rounded when they are assigned to a typed place.
"""

import bisect
import math
import re
import struct
from fractions import Fraction
from functools import cache

import numpy as np

FORMATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
"""The bits of the exponent and of the fraction."""


class Integer(int):
    def __new__(cls, value, width, signed=False):
        value &= (1 << width) - 1
        self = int.__new__(cls, value - (signed and value >> (width - 1) << width))
        self.width = width
        return self


class Real(float):
    def __new__(cls, bits, form):
        code = {"f16": "e", "f64": "d"}.get(form, "f")
        stored = (bits << 16 if form == "bf16" else bits).to_bytes(struct.calcsize(code), "little")
        self = super().__new__(cls, struct.unpack(code, stored)[0])
        self.bits, self.form = bits, form
        return self


@cache
def width_of(form):
    return int(re.sub(r"\D", "", form))


def raw(value):
    return value.bits if isinstance(value, Real) else value


def rounded(value, form, towards_zero=False):
    """To nearest, and then to even. `value` may be an exact fraction."""
    exponent_bits, fraction_bits = FORMATS[form]
    infinity = (1 << exponent_bits) - 1 << fraction_bits
    if isinstance(value, float) and not math.isfinite(value):
        size = infinity | math.isnan(value) << fraction_bits - 1
    else:
        # Every value here is a whole number over a power of two.
        (whole, denominator), lowest = abs(value).as_integer_ratio(), 2 - (1 << exponent_bits - 1)
        power = max(whole.bit_length() - denominator.bit_length(), lowest) if whole else lowest
        shift = power - fraction_bits
        unit = denominator << max(shift, 0)
        digits, rest = divmod(whole << max(-shift, 0), unit)
        digits += not towards_zero and 2 * rest + digits % 2 > unit
        size = min((power - lowest << fraction_bits) + digits, infinity - towards_zero)
    return Real(size | sign(value) << exponent_bits + fraction_bits, form)


def sign(value):
    return math.copysign(1, value) < 0 if isinstance(value, float) else value < 0


def part(value, step):
    """`value.f32`, `value[7 : 0]` or `value[3]`."""
    if type(step) is tuple:
        if isinstance(value, list):
            return value[step[0]]
        high, low = step[0], step[-1]
        if high < low:
            return int(f"{part(value, (low, high)):0{low - high + 1}b}"[::-1], 2)
        return Integer(raw(value) >> low, high - low + 1)
    if step in FORMATS:
        if isinstance(value, float):
            return value if getattr(value, "form", "") == step else rounded(value, step)
        return Real(value % (1 << width_of(step)), step)
    return Integer(raw(value), width_of(step), step[0] == "i")


def cast(value, form):
    return float(value) if isinstance(value, float) and form == "f64" else part(value, form)


def assign(state, name, steps, value):
    if isinstance(state.get(name), list):
        state[name][steps[0][0]] = value
    elif not steps:
        state[name] = value
    else:
        offset, width = 0, None
        for step in steps:
            if isinstance(step, tuple):
                offset, width = offset + step[-1], step[0] - step[-1] + 1
            else:
                width = width_of(step)
        if steps[-1] in FORMATS:
            value = part(value, steps[-1]) if isinstance(value, float) else rounded(value, steps[-1])
        mask = (1 << width) - 1 << offset
        state[name] = raw(state.get(name, 0)) & ~mask | raw(value) << offset & mask


def joined(*parts):
    result = 0
    for value in parts:
        result = result << value.width | value % (1 << value.width)
    return Integer(result, sum(value.width for value in parts))


def function(state, name, parameters):
    def define(body):
        names = parameters.split(", ")
        state[name] = lambda *values: body(type(state)(state.isa, zip(names, values, strict=True)))

    return define


def ieee(operation):
    """A numpy function that answers with an infinity or a NaN where Python would raise."""

    def apply(*values):
        with np.errstate(all="ignore"):
            return float(operation(*map(float, values)))

    return apply


def fma(a, b, c):
    if not all(map(math.isfinite, (a, b, c))):
        return a * b + c if not (math.isfinite(a) and math.isfinite(b)) else c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    return rounded(exact or a * b + c, c.form)


def exponent(value):
    exponent_bits, fraction_bits = FORMATS[value.form]
    return value.bits >> fraction_bits & (1 << exponent_bits) - 1


@cache
def eight_bit_values(form, fnuz):
    """Those of the codes 0 to 128, as if the exponent had no end."""
    fraction_bits = {"fp8": 3, "bf8": 2}[form]
    bias = (1 << 6 - fraction_bits) - 1 + fnuz
    codes = (divmod(code, 1 << fraction_bits) for code in range(129))
    return [
        (bool(power) + digits / 2**fraction_bits) * 2.0 ** (max(power, 1) - bias) for power, digits in codes
    ]


def from_eight_bits(code, form, fnuz):
    size = code & 127
    if code == 128 if fnuz else size > {"fp8": 126, "bf8": 124}[form]:
        return math.nan
    value = math.inf if (form, fnuz, size) == ("bf8", False, 124) else eight_bit_values(form, fnuz)[size]
    return -value if code & 128 else value


def to_eight_bits(value, form, fnuz):
    values = eight_bit_values(form, fnuz)
    above = min(bisect.bisect_left(values, abs(value)), 128)
    size = min({max(above - 1, 0), above}, key=lambda code: (abs(values[code] - abs(value)), code % 2))
    size = 128 if abs(value) > values[-1] else size
    if fnuz:
        return Integer(128 if size == 128 or math.isnan(value) else size and size | sign(value) << 7, 8)
    size = 127 if math.isnan(value) else min(size, {"fp8": 127, "bf8": 124}[form])
    return Integer(size | sign(value) << 7, 8)


def convert(value, source, target, state):
    if source in ("fp8", "bf8"):
        return from_eight_bits(value, source, fnuz=state.isa == "cdna")
    if target in ("fp8", "bf8"):
        return to_eight_bits(value, target, fnuz=state.isa == "cdna")
    if target in FORMATS:
        return rounded(value, target, state["ROUND_MODE"] == "ROUND_TOWARD_ZERO")
    limit = 1 << width_of(target) - (target[0] == "i")
    return 0 if value != value else int(min(max(value, -limit * (target[0] == "i")), limit - 1))


OPERATORS = {
    **{each.__name__: each for each in (part, cast, assign, joined, function)},
    "differ": lambda a, b: a < b or a > b,
    "divide": ieee(np.divide),
}

WORDS = {
    **{name: ieee(getattr(np, name)) for name in ("floor", "trunc", "sqrt", "log2", "sin", "cos")},
    **{each.__name__: each for each in (abs, sign, fma, exponent)},
    "pow": ieee(np.power),
    "fract": ieee(lambda x: x - np.floor(x)),
    "mantissa": lambda x: math.frexp(x)[0],
    "isEven": lambda x: x % 2 == 0,
    "isNAN": math.isnan,
    "isSignalNAN": lambda x: isinstance(x, Real) and x != x and not x.bits >> FORMATS[x.form][1] - 1 & 1,
    "isQuietNAN": math.isnan,
    "cvtToQuietNAN": lambda x: math.nan,
    "signext": lambda x: Integer(x, x.width, signed=True),
    "signext_from_bit": lambda x, width: width and Integer(x, width, signed=True),
    "SAT8": lambda x: Integer(min(max(x, 0), 255), 8),
    "INF": math.inf,
    "NAN": math.nan,
    "PI": math.pi,
    **{f"UNDERFLOW_F{width}": 0.0 for width in (32, 64)},
    **{f"OVERFLOW_F{width}": math.inf for width in (32, 64)},
    **{name: name for name in ("ROUND_MODE", "ROUND_TOWARD_ZERO", "ROUND_NEAREST_EVEN")},
    "IEEE": 1,
    "BYTE1": 1,
    "BYTE2": 2,
    "BYTE3": 3,
    "WORD1": 1,
}


def word(name, state):
    if name in WORDS:
        return WORDS[name]
    if not (found := re.fullmatch(r"(\w+)_to_(\w+)", name)):
        raise KeyError(name)
    return lambda value: convert(value, found[1], found[2], state)
