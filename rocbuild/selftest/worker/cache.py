"""The ops that fill and move the paged key-value cache. They only copy, so results must be exact."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from .cases import TOLERANCES, Case, OpContext, describe, random

# A token has more values than a block of threads takes in one pass.
BLOCKS, BLOCK_SIZE, HEADS, HEAD_SIZE = 6, 16, 9, 128
MOVES = ((0, 3), (4, 1), (0, 5))


def paged_layout(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """From [block, slot, head, value] to paged attention's order, with the keys in runs of 16 bytes."""
    runs = keys.unflatten(-1, (-1, 16 // keys.element_size()))
    return runs.permute(0, 2, 3, 1, 4).contiguous(), values.permute(0, 2, 3, 1).contiguous()


def _flash_layout(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    return keys, values


def _store(layout: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]], target: OpContext) -> Iterator[Case]:
    scale = torch.ones(1) if target.parameters.get("k_scale") == "Tensor" else 1.0
    for dtype in TOLERANCES:
        slots = torch.randperm(BLOCKS * BLOCK_SIZE)[:21]
        slots[5] = -1  # A padding token, which must not be stored.
        _, key, value = random(dtype, len(slots), 3, HEADS, HEAD_SIZE).unbind(1)
        before = random(dtype, 2, BLOCKS, BLOCK_SIZE, HEADS, HEAD_SIZE)
        after = before.clone()
        after.flatten(1, 2)[:, slots[slots >= 0]] = torch.stack([key, value])[:, slots >= 0]
        arguments = {"key": key, "value": value, "slot_mapping": slots, "kv_cache_dtype": "auto"}
        yield Case(
            describe(key),
            {**arguments, **_caches(*layout(*before)), "k_scale": scale, "v_scale": scale},
            _caches(*layout(*after)),
            tolerance=0,
        )


def _caches(keys: Tensor, values: Tensor) -> dict[str, Tensor]:
    return {"key_cache": keys, "value_cache": values}


def _moved(source: Tensor, destination: Tensor) -> Tensor:
    result = destination.clone()
    for origin, target in MOVES:
        result[target] = source[origin]
    return result


def _copy_blocks(_: OpContext) -> Iterator[Case]:
    for dtype in TOLERANCES:
        caches = {
            name: [random(dtype, BLOCKS, HEADS, HEAD_SIZE, BLOCK_SIZE) for _ in range(2)]
            for name in ("key_caches", "value_caches")
        }
        expected = {name: [_moved(layer, layer) for layer in layers] for name, layers in caches.items()}
        arguments = {**caches, "block_mapping": torch.tensor(MOVES)}
        yield Case(describe(caches["key_caches"][0]), arguments, expected, tolerance=0)


def _swap_blocks(_: OpContext) -> Iterator[Case]:
    for direction, on_host in (("to the card", ("src",)), ("from the card", ("dst",)), ("on the card", ())):
        source, destination = random(torch.float16, 2, BLOCKS, HEADS, HEAD_SIZE, BLOCK_SIZE)
        arguments = {"src": source, "dst": destination, "block_mapping": torch.tensor(MOVES)}
        yield Case(
            f"{describe(source)}, {direction}",
            {**arguments, "block_size_in_bytes": source.stride(0) * source.element_size()},
            {"dst": _moved(source, destination)},
            tolerance=0,
            on_host=(*on_host, "block_mapping"),
        )


CHECKS: dict[str, Callable[[OpContext], Iterator[Case]]] = {
    "_C_cache_ops::reshape_and_cache": partial(_store, paged_layout),
    "_C_cache_ops::reshape_and_cache_flash": partial(_store, _flash_layout),
    "_C_cache_ops::copy_blocks": _copy_blocks,
    "_C_cache_ops::swap_blocks": _swap_blocks,
}
