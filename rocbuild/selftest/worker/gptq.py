"""The GPTQ matrix product, on weights packed as checkpoints pack them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .cases import RETURNED, Case, OpContext, random

# A block of the kernel sums 128 inputs, so eight blocks add into each output.
INPUTS, OUTPUTS, GROUP_SIZE = 1024, 512, 128
MAX_ROWS = 64
# The op works in chunks of 8 rows, and hands over to BLAS above 50 rows (24 with 8-bit weights).
BOUNDARY_ROWS = (1, 7, 8, 9, 24, 25, 50, 51, 64)
# BLAS may sum in float16. One block's lost share is about 0.35.
TOLERANCE = 0.05


def pack(values: Tensor, bits: int) -> Tensor:
    """Pack runs of the last dimension into 32-bit words, the first value in the lowest bits."""
    shifts = torch.arange(0, 32, bits)
    return (values.unflatten(-1, (-1, len(shifts))) << shifts).sum(dim=-1).to(torch.int32)


def _layer(bits: int, act_order: bool, row_counts: Sequence[int]) -> Iterator[Case]:
    levels, groups = 1 << bits, INPUTS // GROUP_SIZE
    quantised = torch.randint(levels, (INPUTS, OUTPUTS))
    zeros = torch.randint(1, levels, (groups, OUTPUTS))
    scales = ((torch.rand(groups, OUTPUTS) + 0.5) / (8 * levels)).half()
    group_of = (torch.randperm(INPUTS) if act_order else torch.arange(INPUTS)) // GROUP_SIZE
    order = group_of.argsort().int() if act_order else torch.empty(0, dtype=torch.int32)
    x = random(torch.float16, MAX_ROWS, INPUTS)
    product = x.double() @ ((quantised - zeros[group_of]) * scales[group_of].double())

    weight = pack(quantised.T, bits).T.contiguous()
    shuffle = {"q_weight": weight, "q_perm": order, "bit": bits}
    # Checkpoints of the first format store each zero point less one.
    gemm = {"b_q_weight": weight, "b_gptq_qzeros": pack(zeros - 1, bits), "b_gptq_scales": scales}
    for rows in row_counts:
        yield Case(
            f"{bits}-bit{' act-order' if act_order else ''}, {rows} x {INPUTS}",
            {**shuffle, **gemm, "a": x[:rows], "b_g_idx": order, "use_exllama": True, "use_v2_format": False},
            {RETURNED: product[:rows]},
            TOLERANCE,
            first="_C::gptq_shuffle",
        )


def _gptq_gemm(target: OpContext) -> Iterator[Case]:
    yield from _layer(4, False, range(1, MAX_ROWS + 1))
    yield from _layer(8, False, BOUNDARY_ROWS)
    if "b_g_idx" in target.parameters:
        yield from _layer(4, True, BOUNDARY_ROWS)


CHECKS = {"_C::gptq_gemm": _gptq_gemm}
