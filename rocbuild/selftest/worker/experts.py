"""The ops around a mixture of experts: choosing them, sorting the tokens by them, and adding up."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor

from .cases import TOLERANCES, Case, Target, describe, random

BLOCK_SIZE = 16


def _topk_softmax(target: Target) -> Iterator[Case]:
    # Powers of two have a kernel in which a row takes part of a wave, or all of it. 60 takes the general one.
    for tokens, experts, chosen in ((1, 8, 2), (33, 8, 2), (19, 64, 6), (7, 256, 8), (5, 60, 4)):
        scores = random(torch.float32, tokens, experts)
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
                f"{describe(scores)}, top {chosen}{', renormalised' * renormalize}",
                arguments,
                {"topk_weights": weights / total, "topk_indices": indices},
                TOLERANCES[torch.float32],
            )


def _in_order(sizes: list[int], name: str, value: Tensor) -> Tensor:
    """An expert's tokens may come in any order, and what follows the last expert's is never read."""
    if name == "sorted_token_ids":
        return torch.cat([part.sort().values for part in value[: sum(sizes)].split(sizes)])
    return value[: sum(sizes) // BLOCK_SIZE] if name == "experts_ids" else value


def _align(_: Target) -> Iterator[Case]:
    # Few tokens with few experts take another kernel than many.
    for tokens, experts, chosen in ((3, 8, 2), (70, 60, 4), (300, 8, 4), (40, 128, 8)):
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


def _sum(_: Target) -> Iterator[Case]:
    for (dtype, tolerance), shape in product(TOLERANCES.items(), ((1, 2, 24), (7, 3, 771), (5, 4, 2048))):
        x = random(dtype, *shape)
        out = random(dtype, shape[0], shape[2])
        yield Case(describe(x), {"input": x, "out": out}, {"out": x.double().sum(dim=1)}, tolerance)


CHECKS = {
    "_moe_C::topk_softmax": _topk_softmax,
    "_moe_C::moe_align_block_size": _align,
    "_C::moe_align_block_size": _align,
    "_moe_C::moe_sum": _sum,
}
