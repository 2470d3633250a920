"""GGUF weights in the formats of the usual Q4_0, Q8_0 and Q4_K_M files, decoded here from random blocks."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from .cases import RETURNED, TOLERANCES, Case, OpContext, random

INPUTS = 1024
# The products first round their input to 8 bits.
PRODUCT_TOLERANCE = 0.05


def _bytes(blocks: int, count: int) -> Tensor:
    return torch.randint(256, (blocks, count), dtype=torch.uint8)


def _factor(blocks: int, size: float) -> Tensor:
    return ((torch.rand(blocks, 1) + 0.5) * size).half()


def _nibbles(octets: Tensor, run: int) -> Tensor:
    """Each run of bytes holds that many values in its low halves, and the next as many in its high halves."""
    runs = octets.unflatten(1, (-1, run))
    return torch.cat([runs & 15, runs >> 4], dim=2).flatten(1).double()


def _q4_0(blocks: int) -> tuple[list[Tensor], Tensor]:
    factor, values = _factor(blocks, 1 / 64), _bytes(blocks, 16)
    return [factor, values], factor * (_nibbles(values, 16) - 8)


def _q8_0(blocks: int) -> tuple[list[Tensor], Tensor]:
    factor, values = _factor(blocks, 1 / 1024), _bytes(blocks, 32)
    return [factor, values], factor * values.view(torch.int8).double()


def _q4_k(blocks: int) -> tuple[list[Tensor], Tensor]:
    factor, floor_factor = _factor(blocks, 1 / 4096), _factor(blocks, 1 / 512)
    packed, values = _bytes(blocks, 12), _bytes(blocks, 128)
    # Eight scales and eight floors of 6 bits. The last four of each borrow the top bits of the first four.
    first_scales, first_floors, rest = packed.split(4, dim=1)
    scales = torch.cat([first_scales & 63, rest & 15 | first_scales >> 6 << 4], dim=1).double()
    floors = torch.cat([first_floors & 63, rest >> 4 | first_floors >> 6 << 4], dim=1).double()
    weights = (factor * scales)[..., None] * _nibbles(values, 32).unflatten(1, (8, 32))
    return [factor, floor_factor, packed, values], weights - (floor_factor * floors)[..., None]


def _q6_k(blocks: int) -> tuple[list[Tensor], Tensor]:
    low, high, scales = _bytes(blocks, 128), _bytes(blocks, 64), _bytes(blocks, 16)
    factor = _factor(blocks, 2**-13)
    top_bits = torch.cat([high.unflatten(1, (2, 32)) >> shift & 3 for shift in (0, 2, 4, 6)], dim=2)
    values = (_nibbles(low, 64) + 16 * top_bits.flatten(1) - 32).unflatten(1, (16, 16))
    return [low, high, scales, factor], (factor * scales.view(torch.int8).double())[..., None] * values


# Each with ggml's number for it, and the weights in a block.
FORMATS = {"Q4_0": (2, 32, _q4_0), "Q8_0": (8, 32, _q8_0), "Q4_K": (12, 256, _q4_k), "Q6_K": (14, 256, _q6_k)}


def _layers(outputs: int) -> Iterator[tuple[str, dict[str, object], Tensor]]:
    for name, (number, block_size, make) in FORMATS.items():
        fields, weights = make(outputs * INPUTS // block_size)
        packed = torch.cat([field.view(torch.uint8) for field in fields], dim=1).reshape(outputs, -1)
        yield name, {"W": packed, "type": number}, weights.reshape(outputs, INPUTS)


def _dequantize(_: OpContext) -> Iterator[Case]:
    for name, layer, weights in _layers(12):
        arguments = {**layer, "m": len(weights), "n": INPUTS, "dtype": torch.float16}
        yield Case(name, arguments, {RETURNED: weights}, TOLERANCES[torch.float16])


def _product(rows: int, _: OpContext) -> Iterator[Case]:
    # The matrix kernel has a variant for a last tile that is not full.
    for outputs in (128, 72):
        for name, layer, weights in _layers(outputs):
            x = random(torch.float16, rows, INPUTS)
            label = f"{name}, {rows} x {INPUTS} x {outputs}"
            yield Case(
                label,
                {**layer, "X": x, "row": outputs},
                {RETURNED: x.double() @ weights.T},
                PRODUCT_TOLERANCE,
            )


CHECKS = {
    "_C::ggml_dequantize": _dequantize,
    "_C::ggml_mul_mat_vec_a8": partial(_product, 1),
    "_C::ggml_mul_mat_a8": partial(_product, 11),
}
