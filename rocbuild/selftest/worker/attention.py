"""Attention of one new token for each sequence, over the paged cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from .cache import paged_layout
from .cases import TOLERANCES, Case, OpContext, describe, random

# Within a block, across blocks, and up to and across the partitions that v2 and ROCm's kernel sum separately.
LENGTHS = (1, 5, 70, 512, 600)
KV_HEADS, BLOCKS_SPARE, SMALLEST_PARTITION = 2, 3, 256
_DENSE = {
    "tp_rank": 0,
    "blocksparse_local_blocks": 0,
    "blocksparse_vert_stride": 0,
    "blocksparse_block_size": 64,
    "blocksparse_head_sliding_step": 0,
}


def _attend(query: Tensor, keys: Tensor, values: Tensor, slopes: Tensor | None) -> Tensor:
    """`query` is [head, value], the others [position, shared head, value]."""
    keys, values = (x.double().repeat_interleave(len(query) // KV_HEADS, dim=1) for x in (keys, values))
    scores = torch.einsum("hd,phd->hp", query.double(), keys) / query.shape[1] ** 0.5
    if slopes is not None:
        scores += slopes[:, None] * torch.arange(1 - len(keys), 1)
    return torch.einsum("hp,phd->hd", scores.softmax(dim=1), values)


def _case(target: OpContext, dtype: torch.dtype, size: int, block_size: int, group: int, alibi: bool) -> Case:
    heads, longest = KV_HEADS * group, max(LENGTHS)
    counts = [-(-length // block_size) for length in LENGTHS]
    keys, values = random(dtype, 2, sum(counts) + BLOCKS_SPARE, block_size, KV_HEADS, size)
    tables = torch.randperm(len(keys))[: sum(counts)].split(counts)
    # Sharp scores: an average over hundreds of values would be too small for an error in it to show.
    query = random(dtype, len(LENGTHS), heads, size, scale=2.0)
    slopes = torch.rand(heads) / 50 if alibi else None
    if alibi:
        # All scores of a head move by 128, up or down. `exp` survives that only if the largest is taken off.
        keys[..., 0], query[:, 0::2, 0], query[:, 1::2, 0] = 32, 4 * size**0.5, -4 * size**0.5
    expected = [
        _attend(one, keys[table].flatten(0, 1)[:length], values[table].flatten(0, 1)[:length], slopes)
        for one, table, length in zip(query, tables, LENGTHS)
    ]

    key_cache, value_cache = paged_layout(keys, values)
    partial_results = (len(LENGTHS), heads, -(-longest // SMALLEST_PARTITION))
    unit = torch.ones(1) if target.parameters.get("k_scale") == "Tensor" else 1.0
    arguments = {
        "out": random(dtype, *query.shape),
        "query": query,
        "key_cache": key_cache,
        "value_cache": value_cache,
        "num_kv_heads": KV_HEADS,
        "scale": size**-0.5,
        "block_tables": torch.nn.utils.rnn.pad_sequence(list(tables), batch_first=True).int(),
        "block_size": block_size,
        "alibi_slopes": slopes,
        "kv_cache_dtype": "auto",
        "mfma_type": "f16",
        "exp_sums": random(torch.float32, *partial_results),
        "max_logits": random(torch.float32, *partial_results),
        "tmp_out": random(dtype, *partial_results, size),
        **dict.fromkeys(("seq_lens", "context_lens"), torch.tensor(LENGTHS, dtype=torch.int32)),
        **dict.fromkeys(("max_seq_len", "max_context_len"), longest),
        **dict.fromkeys(("k_scale", "v_scale"), unit),
        **dict.fromkeys(("query_start_loc", "fp8_out_scale")),
        **_DENSE,
    }
    label = f"{describe(query)}, blocks of {block_size}{', ALiBi and extreme scores' if alibi else ''}"
    # The weights are rounded to the type, and so is each partition's result.
    scratch = ("exp_sums", "max_logits", "tmp_out")
    return Case(label, arguments, {"out": torch.stack(expected)}, 2 * TOLERANCES[dtype], scratch=scratch)


def _attention(
    dtypes: Sequence[torch.dtype], shapes: Sequence[tuple[int, int, int, bool]], target: OpContext
) -> Iterator[Case]:
    return (_case(target, dtype, *shape) for dtype in dtypes for shape in shapes)


# The head size, the block size, the heads that share a key, and whether ALiBi applies.
_GENERAL = partial(_attention, tuple(TOLERANCES), ((128, 16, 2, False), (64, 32, 1, True)))
# The shapes that every card's kernel takes. On CDNA, groups of up to 4 heads have a kernel of their own.
_ROCM = partial(_attention, (torch.float16, torch.bfloat16), ((128, 16, 4, False), (128, 16, 7, False)))

CHECKS = {
    "_C::paged_attention_v1": _GENERAL,
    "_C::paged_attention_v2": _GENERAL,
    "_rocm_C::paged_attention": _ROCM,
}
