"""Quantising activations to FP8 and INT8.

Each input lies just off a value of the narrow type, times a scale that is a power of two. So there is one
right answer, which a kernel misses if it truncates or finds the wrong maximum.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor

from .cases import TOLERANCES, Case, OpContext, describe

SHAPES = ((1, 24), (7, 771), (5, 4096), (4, 18432))
# The scale is a quotient, and may be off in its last bit.
TOLERANCE = 1e-6
# The engines leave out the largest value of the FNUZ type, 240.
FP8_LIMITS = {torch.float8_e4m3fn: 448.0, torch.float8_e4m3fnuz: 224.0}


def _fp8_type(target: OpContext) -> torch.dtype:
    """The card's own, unless the release knows only the FNUZ type. No schema tells."""
    if target.arch.startswith("gfx94"):
        return torch.float8_e4m3fnuz
    one = torch.ones(1, 16, device=target.device)
    try:
        torch.ops._C.static_scaled_fp8_quant(
            torch.empty_like(one, dtype=torch.float8_e4m3fn), one, one[0, :1]
        )
    except RuntimeError as error:
        if "e4m3fnuz" in str(error):
            return torch.float8_e4m3fnuz
    return torch.float8_e4m3fn


def _scales(count: int) -> Tensor:
    return 2.0 ** torch.randint(-6, 0, (count, 1))


def _plant(value: float, columns: Tensor, *tensors: Tensor) -> None:
    """Put an extreme value into each of the first rows. The last columns belong to the last wave."""
    for tensor in tensors:
        tensor[torch.arange(len(columns)), columns] = value


def _fp8(scaling: str, target: OpContext) -> Iterator[Case]:
    narrow = _fp8_type(target)
    limit = FP8_LIMITS[narrow]
    for dtype, (rows, width) in product(TOLERANCES, SHAPES):
        codes = (torch.randn(rows, width) * limit / 8).clamp(-limit / 2, limit / 2).to(narrow).float()
        x = codes * (1 + (torch.rand(rows, width) - 0.5) / 32)
        scale = _scales(rows if scaling == "each row" else 1)
        _plant(-limit, width - 1 - torch.arange(len(scale)) * 101, codes, x)
        if scaling == "static":
            x[0, 0], codes[0, 0] = 2 * limit, limit
        arguments = {
            "out": torch.zeros(rows, width).to(narrow),
            "input": (x * scale).to(dtype),
            "scale": scale.flatten() if scaling == "static" else torch.zeros_like(scale),
            "scale_ub": None,
        }
        expected = {"out": codes} if scaling == "static" else {"scale": scale, "out": codes}
        yield Case(describe(arguments["input"]), arguments, expected, TOLERANCE)


def _int8(dynamic: bool, _: OpContext) -> Iterator[Case]:
    for dtype, (rows, width), asymmetric in product(TOLERANCES, SHAPES, (False, True)):
        scale = _scales(rows if dynamic else 1)
        zero = torch.randint(1, 20, scale.shape, dtype=torch.int32) * asymmetric
        codes = torch.randint(-100, 100, (rows, width)).float()
        x = codes + (torch.rand(rows, width) - 0.5) * 0.4
        _plant(127, width - 1 - torch.arange(rows) * 101, codes, x)
        if asymmetric:
            _plant(-128, torch.arange(rows) * 67, codes, x)
        if not dynamic:
            x[0, 1], codes[0, 1] = 300, 127
        given = {"scale": scale, **({"azp": zero} if asymmetric else {})}
        arguments = {
            "out": torch.zeros(rows, width, dtype=torch.int8),
            "input": ((x - zero) * scale).to(dtype),
            "azp": None,
            **{name: torch.zeros_like(value) if dynamic else value for name, value in given.items()},
        }
        label = f"{describe(arguments['input'])}{', with a zero point' if asymmetric else ''}"
        yield Case(label, arguments, {**(given if dynamic else {}), "out": codes}, TOLERANCE)


CHECKS = {
    "_C::static_scaled_fp8_quant": partial(_fp8, "static"),
    "_C::dynamic_scaled_fp8_quant": partial(_fp8, "whole tensor"),
    "_C::dynamic_per_token_scaled_fp8_quant": partial(_fp8, "each row"),
    "_C::static_scaled_int8_quant": partial(_int8, False),
    "_C::dynamic_scaled_int8_quant": partial(_int8, True),
}
