"""Activations, norms, rotary embedding and penalties, from their definitions and in float64.

The fallbacks are checked by these too, so the two share no code.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor

from .cases import RETURNED, TOLERANCES, Case, OpContext, describe, magnitudes, random

# Less than a wave, a width that no vector load divides, and rows that take a block several passes.
# Then a batch with more rows than a byte counts, for which the engines also choose smaller blocks.
SHAPES = ((1, 24), (7, 771), (9, 4096), (2, 131, 40))
# As in the largest models. The first is past what 16 bits count.
WIDEST_ACTIVATION, WIDEST_NORM = (2, 73728), (5, 18432)
EXTREMES_WIDTH = 136


def _silu(x: Tensor, slope: float = 1.0) -> Tensor:
    return x / (1 + torch.exp(-slope * x))


def _gelu(x: Tensor) -> Tensor:
    return x * (1 + torch.erf(x / math.sqrt(2))) / 2


def _gelu_tanh(x: Tensor) -> Tensor:
    return x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def _swiglu_interleaved(x: Tensor) -> Tensor:
    return _silu(x[..., 0::2].clamp(max=3.0), 1.5) * (x[..., 1::2].clamp(-3.0, 3.0) + 1)


def _gated(formula: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: formula(*x.chunk(2, dim=-1))


def _activation_inputs(dtype: torch.dtype) -> Iterator[tuple[str, Tensor]]:
    for *rows, width in (*SHAPES, WIDEST_ACTIVATION):
        x = random(dtype, *rows, 2 * width, scale=2.0)
        yield describe(x), x
    # One half at a time, so that their product stays within the type.
    factors = magnitudes(dtype).expand(-1, EXTREMES_WIDTH)
    ones = torch.ones_like(factors)
    factors = torch.cat([torch.cat([factors, ones], dim=1), torch.cat([ones, factors], dim=1)])
    x = (torch.randn_like(factors) * factors).to(dtype)
    yield f"{describe(x)}, extreme values", x


def _activation(formula: Callable[[Tensor], Tensor], _: OpContext, **more: float) -> Iterator[Case]:
    for dtype, tolerance in TOLERANCES.items():
        for label, x in _activation_inputs(dtype):
            expected = formula(x.double())
            arguments = {"out": random(dtype, *expected.shape), "input": x, **more}
            yield Case(label, arguments, {"out": expected}, tolerance, by_row=True)


def _soft_cap(_: OpContext) -> Iterator[Case]:
    for cap in (2.0, 30.0):
        for label, x in _activation_inputs(torch.float32):
            expected = {"logits": cap * torch.tanh(x.double() / cap)}
            yield Case(
                f"{label}, cap {cap:g}", {"logits": x, "cap": cap}, expected, TOLERANCES[x.dtype], by_row=True
            )


def _normalised(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    x = x.double()
    return x / torch.sqrt((x * x).mean(dim=-1, keepdim=True) + epsilon) * weight.double()


def _norm_inputs() -> Iterator[tuple[str, Tensor, Tensor, Tensor, float]]:
    for dtype in TOLERANCES:
        for shape in (*SHAPES, WIDEST_NORM):
            # Uneven columns, so that a sum over only some of a row's waves cannot pass for the whole.
            x, other = (torch.randn(2, *shape) * torch.linspace(0.1, 3, shape[-1])).to(dtype)
            yield describe(x), x, other, random(dtype, shape[-1]), 1e-5
        # In the smallest rows, epsilon decides the result.
        for epsilon in (1e-6, 1e-4, 0.01):
            factors = magnitudes(dtype)
            x, other = (torch.randn(2, len(factors), EXTREMES_WIDTH) * factors).to(dtype)
            label = f"{describe(x)}, extreme values, epsilon {epsilon:g}"
            yield label, x, other, random(dtype, EXTREMES_WIDTH), epsilon


def _rms_norm(_: OpContext) -> Iterator[Case]:
    for label, x, out, weight, epsilon in _norm_inputs():
        arguments = {"out": out + 1, "input": x, "weight": weight, "epsilon": epsilon}
        yield Case(
            label, arguments, {"out": _normalised(x, weight, epsilon)}, TOLERANCES[x.dtype], by_row=True
        )


def _fused_add_rms_norm(_: OpContext) -> Iterator[Case]:
    for label, x, residual, weight, epsilon in _norm_inputs():
        total = x.double() + residual.double()
        arguments = {"input": x, "residual": residual, "weight": weight, "epsilon": epsilon}
        expected = {"input": _normalised(total, weight, epsilon), "residual": total}
        yield Case(label, arguments, expected, TOLERANCES[x.dtype], by_row=True)


def _rotated(x: Tensor, cache_rows: Tensor, head_size: int, is_neox: bool) -> Tensor:
    """Each pair of a head's values is a complex number, and is turned by its position's angle."""
    pairs = torch.arange(cache_rows.shape[1] // 2)
    real, imaginary = (pairs, pairs + len(pairs)) if is_neox else (2 * pairs, 2 * pairs + 1)
    heads = x.double().reshape(len(x), -1, head_size)
    turn = torch.complex(*cache_rows.double().chunk(2, dim=1))
    turned = torch.complex(heads[..., real], heads[..., imaginary]) * turn[:, None]
    heads[..., real], heads[..., imaginary] = turned.real, turned.imag
    return heads.flatten(1)


def _rotary(target: OpContext) -> Iterator[Case]:
    # The tokens, their query heads, a head's size and its rotated part, and the positions. The last has more
    # pairs than a block has threads, and the one before has positions past what 16 bits count.
    shapes = ((19, 8, 128, 128, 256), (19, 8, 128, 32, 256), (270, 2, 16, 4, 70000), (3, 40, 80, 80, 256))
    for (dtype, tolerance), is_neox, shape in product(TOLERANCES.items(), (True, False), shapes):
        tokens, heads, head_size, rot_dim, length = shape
        angles = torch.rand(2 * length, rot_dim // 2) * 2 * math.pi
        cache = torch.cat([angles.cos(), angles.sin()], dim=1).to(dtype)
        positions, offsets = torch.randint(length, (2, tokens))
        rows = cache[positions + offsets if "cos_sin_cache_offsets" in target.parameters else positions]
        # Models pass strided views of one fused projection.
        widths = [count * head_size for count in (heads, 2, 2)]
        query, key, _ = random(dtype, tokens, sum(widths)).split(widths, dim=1)
        tensors = {"query": query, "key": key}
        arguments = {"positions": positions, "cos_sin_cache": cache, "cos_sin_cache_offsets": offsets}
        yield Case(
            f"{describe(query)}, {'NeoX' if is_neox else 'GPT-J'} style, {rot_dim} of {head_size} rotated",
            {**tensors, **arguments, "head_size": head_size, "is_neox": is_neox, "rot_dim": rot_dim},
            {name: _rotated(x, rows, head_size, is_neox) for name, x in tensors.items()},
            tolerance,
        )


def _repetition_penalties(_: OpContext) -> Iterator[Case]:
    for rows, vocabulary in ((1, 517), (5, 3000), (270, 40), (2, 70001)):
        logits, penalties = random(torch.float32, rows, vocabulary), 1.5 * torch.rand(rows) + 0.5
        in_prompt, in_output = torch.rand(2, rows, vocabulary) < 0.2
        lowered = torch.where(logits > 0, logits / penalties[:, None], logits * penalties[:, None])
        masks = {"prompt_mask": in_prompt, "output_mask": in_output}
        yield Case(
            describe(logits),
            {"logits": logits, "repetition_penalties": penalties, **masks},
            {"logits": torch.where(in_prompt | in_output, lowered, logits)},
            TOLERANCES[logits.dtype],
        )


def _weak_reference(_: OpContext) -> Iterator[Case]:
    x = random(torch.float16, 7, 24).T
    yield Case(describe(x), {"input": x}, {RETURNED: x}, tolerance=0)


CHECKS: dict[str, Callable[[OpContext], Iterator[Case]]] = {
    "_C::silu_and_mul": partial(_activation, _gated(lambda a, b: _silu(a) * b)),
    "_C::mul_and_silu": partial(_activation, _gated(lambda a, b: a * _silu(b))),
    "_C::gelu_and_mul": partial(_activation, _gated(lambda a, b: _gelu(a) * b)),
    "_C::gelu_tanh_and_mul": partial(_activation, _gated(lambda a, b: _gelu_tanh(a) * b)),
    "_C::fatrelu_and_mul": partial(_activation, _gated(lambda a, b: a * (a > 0.5) * b), threshold=0.5),
    "_C::swigluoai_and_mul": partial(_activation, _swiglu_interleaved, alpha=1.5, limit=3.0),
    "_C::gelu_new": partial(_activation, _gelu_tanh),
    "_C::gelu_fast": partial(_activation, _gelu_tanh),
    "_C::gelu_quick": partial(_activation, partial(_silu, slope=1.702)),
    "_C::soft_cap": _soft_cap,
    "_C::rms_norm": _rms_norm,
    "_C::fused_add_rms_norm": _fused_add_rms_norm,
    "_C::rotary_embedding": _rotary,
    "_C::batched_rotary_embedding": _rotary,
    "_C::apply_repetition_penalties_": _repetition_penalties,
    "_C::weak_ref_tensor": _weak_reference,
}
