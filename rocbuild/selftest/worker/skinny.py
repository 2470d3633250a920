"""ROCm's matrix products for a few rows, in the shapes that the engines send them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import torch

from .cases import RETURNED, TOLERANCES, Case, OpContext, random


def _linear(shapes: Sequence[tuple[int, int, int, bool]], target: OpContext) -> Iterator[Case]:
    for dtype, (rows, inputs, outputs, has_bias) in product((torch.float16, torch.bfloat16), shapes):
        x, weight = random(dtype, rows, inputs), random(dtype, outputs, inputs, scale=inputs**-0.5)
        bias = random(dtype, outputs) if has_bias and "in_bias" in target.parameters else None
        arguments = {"in_a": weight, "in_b": x, "in_bias": bias}
        yield Case(
            f"{str(dtype).split('.')[-1]}, {rows} x {inputs} x {outputs}",
            {**arguments, "rows_per_block": 4, "CuCount": target.compute_units},
            {RETURNED: x.double() @ weight.double().T + (0 if bias is None else bias.double())},
            TOLERANCES[dtype],
        )


CHECKS = {
    # A router's weights. A block has a thread for each 8 inputs, so this spans from 1 wave to 32.
    "_rocm_C::LLMM1": partial(_linear, [(1, inputs, 8, False) for inputs in (256, 776, 4096, 6144, 8192)]),
    # Its three kernels are for inputs that fit in local memory, that nearly do, and that do not.
    "_rocm_C::wvSplitK": partial(
        _linear, [(1, 1024, 512, False), (2, 2056, 62, True), (4, 9216, 64, False), (3, 14336, 64, True)]
    ),
}
