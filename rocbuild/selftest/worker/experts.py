"""The ops around a mixture of experts: choosing them, sorting the tokens by them, and adding up."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from .cases import TOLERANCES, Case, OpContext, describe, magnitudes, random

BLOCK_SIZE = 16


def _topk_softmax(target: OpContext) -> Iterator[Case]:
    # Powers of two have a kernel in which a row takes part of a wave, or all of it. 60 takes the general one.
    shapes = (
        (1, 8, 2),
        (33, 8, 2),
        (270, 16, 1),
        (19, 64, 6),
        (6, 128, 8),
        (7, 256, 8),
        (5, 60, 4),
        (4, 384, 10),
    )
    for tokens, experts, chosen in shapes:
        # A shift changes no softmax, but `exp` survives it only if the largest score is taken off.
        shifts = torch.tensor([0.0, 120.0, -120.0])[torch.arange(tokens) % 3, None]
        scores = random(torch.float32, tokens, experts) + shifts
        weights, indices = scores.double().softmax(dim=1).topk(chosen)
        for renormalize in (False, True) if "renormalize" in target.parameters else (False,):
            arguments = {
                "topk_weights": random(torch.float32, tokens, chosen),
                "topk_indices": torch.full((tokens, chosen), -1, dtype=torch.int32),
                "token_expert_indices": torch.full((tokens, chosen), -1, dtype=torch.int32),
                "gating_output": scores,
                "renormalize": renormalize,
                **dict.fromkeys(("bias", "is_padding")),
            }
            total = weights.sum(dim=1, keepdim=True) if renormalize else 1
            yield Case(
                f"{describe(scores)}, top {chosen}{', renormalised' if renormalize else ''}",
                arguments,
                {"topk_weights": weights / total, "topk_indices": indices},
                TOLERANCES[torch.float32],
                scratch=("token_expert_indices",),
            )


def _in_order(sizes: list[int], name: str, value: Tensor) -> Tensor:
    """An expert's tokens may come in any order, and what follows the last expert's is never read."""
    if name == "sorted_token_ids":
        return torch.cat([part.sort().values for part in value[: sum(sizes)].split(sizes)])
    return value[: sum(sizes) // BLOCK_SIZE] if name == "experts_ids" else value


def _align(_: OpContext) -> Iterator[Case]:
    # Few tokens with few experts take another kernel than many.
    for tokens, experts, chosen in ((3, 8, 2), (70, 60, 4), (300, 8, 4), (40, 128, 8), (1100, 64, 6)):
        ids = torch.rand(tokens, experts).topk(chosen).indices.int()
        padding = ids.numel()
        runs = [(ids.flatten() == expert).nonzero().flatten() for expert in range(experts)]
        runs = [torch.cat([run, torch.full((-len(run) % BLOCK_SIZE,), padding)]) for run in runs]
        sizes = [len(run) for run in runs]
        room = padding + experts * (BLOCK_SIZE - 1)
        arguments = {
            "topk_ids": ids,
            "num_experts": experts,
            "block_size": BLOCK_SIZE,
            "sorted_token_ids": torch.full((room,), padding, dtype=torch.int32),
            "experts_ids": torch.full((-(-room // BLOCK_SIZE),), -1, dtype=torch.int32),
            "num_tokens_post_pad": torch.tensor([-1], dtype=torch.int32),
            "maybe_expert_map": None,
        }
        expected = {
            "num_tokens_post_pad": torch.tensor([sum(sizes)]),
            "sorted_token_ids": torch.cat(runs),
            "experts_ids": torch.arange(experts).repeat_interleave(torch.tensor(sizes) // BLOCK_SIZE),
        }
        label = f"{tokens} tokens, {chosen} of {experts} experts"
        yield Case(label, arguments, expected, tolerance=0, normalise=partial(_in_order, sizes))


def _sum(_: OpContext) -> Iterator[Case]:
    # The engines unroll the loop for a few counts of experts, each with a kernel of its own.
    counts = ((3, experts, 136) for experts in (1, 5, 6, 7, 8, 9, 10, 17, 33))
    shapes = ((1, 2, 24), (7, 3, 771), (5, 4, 2048), (270, 2, 40), (3, 4, 18432), *counts)
    for dtype, tolerance in TOLERANCES.items():
        factors = magnitudes(dtype)[:, None]
        extreme = (torch.randn(len(factors), 4, 136) * factors).to(dtype)
        for x in (*(random(dtype, *shape) for shape in shapes), extreme):
            arguments = {"input": x, "out": random(dtype, len(x), x.shape[2])}
            yield Case(describe(x), arguments, {"out": x.double().sum(dim=1)}, tolerance, by_row=True)


CHECKS = {
    "_moe_C::topk_softmax": _topk_softmax,
    "_moe_C::moe_align_block_size": _align,
    "_C::moe_align_block_size": _align,
    "_moe_C::moe_sum": _sum,
}
