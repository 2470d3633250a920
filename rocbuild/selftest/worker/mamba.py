"""causal-conv1d, mamba-ssm and the engines' own copy of its scan.

Their scans and sums cross lanes and waves, so each block size has a case.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .cases import RETURNED, TOLERANCES, Case, OpContext, describe, random

_WIDTH = 4
_CHUNK = 2048
# The longest is past one chunk, after which a scan carries its prefix on.
_SCAN_LENGTHS = (100, 300, 600, 1100, 2100)
_FOR_PREFIX_CACHING = (
    *("block_idx_first_scheduled_token", "block_idx_last_scheduled_token", "initial_state_idx"),
    *("cu_chunk_seqlen", "last_chunk_indices"),
)


def _convolve(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    padded = functional.pad(x.double(), (_WIDTH - 1, 0))
    return functional.silu(
        functional.conv1d(padded, weight.double()[:, None], bias.double(), groups=len(bias))
    )


def _convolutions() -> Iterator[tuple[str, Tensor, Tensor, Tensor]]:
    for dtype in (torch.float16, torch.float32):
        weight, bias = random(torch.float32, 72, _WIDTH), random(torch.float32, 72)
        x = random(dtype, 2, 8, 1100)
        yield describe(x), x, weight[:8].clone(), bias[:8].clone()
        x = random(dtype, 2, 150, 72).transpose(1, 2)
        yield f"{describe(x)}, channels last", x, weight, bias


def convolution(_: OpContext) -> Iterator[Case]:
    for label, x, weight, bias in _convolutions():
        arguments = {"x": x, "weight": weight, "bias": bias, "seq_idx": None, "initial_states": None}
        arguments |= {"out": torch.zeros_like(x), "final_states": None}
        yield Case(
            label, {**arguments, "silu": True}, {"out": _convolve(x, weight, bias)}, TOLERANCES[x.dtype]
        )


def convolution_backward(_: OpContext) -> Iterator[Case]:
    for label, x, weight, bias in _convolutions():
        dout = torch.randn_like(x)
        gradients = _gradients(_convolve, (x, weight, bias), dout)
        arguments: dict[str, Any] = {"x": x, "weight": weight, "bias": bias, "dout": dout}
        arguments |= dict.fromkeys(("seq_idx", "initial_states", "dfinal_states"))
        written = dict(zip(("dx", "dweight", "dbias"), map(torch.zeros_like, (x, weight, bias))))
        arguments |= {**written, "dinitial_states": None, "silu": True}
        yield Case(label, arguments, dict(zip(written, gradients)), TOLERANCES[x.dtype])


def convolution_step(_: OpContext) -> Iterator[Case]:
    for dtype in (torch.float16, torch.float32):
        x, state = random(dtype, 2, 136, 1), random(dtype, 2, 136, _WIDTH)
        weight, bias = random(torch.float32, 136, _WIDTH), random(torch.float32, 136)
        seen = torch.cat([state, x], dim=2)
        arguments: dict[str, Any] = {"x": x, "state": state, "weight": weight, "bias": bias}
        arguments |= {"out": torch.zeros_like(x), "silu": True, "cache_seqlens": None, "indices": None}
        expected = {"out": _convolve(seen, weight, bias)[..., -1:], "state": seen[..., 1:]}
        yield Case(describe(x), arguments, expected, TOLERANCES[dtype])


def _states(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, first: Tensor | None = None) -> Tensor:
    """The recurrence one step at a time. `b` varies with the position, as it does in Mamba."""
    step = functional.softplus(delta.double())[:, :, None]
    decays, inputs = torch.exp(step * a.double()[:, :, None]), step * u.double()[:, :, None] * b.double()
    states = [torch.zeros_like(decays[..., 0]) if first is None else first.double()]
    for decay, new in zip(decays.unbind(-1), inputs.unbind(-1)):
        states.append(decay * states[-1] + new)
    return torch.stack(states[1:], -1)


def _output(states: Tensor, u: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return (states * c.double()).sum(2) + d.double()[:, None] * u.double()


def _scan(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return _output(_states(u, delta, a, b), u, c, d)


def _scans() -> Iterator[dict[str, Any]]:
    for dtype, length in (*((torch.float32, each) for each in _SCAN_LENGTHS), (torch.float16, 256)):
        # A slow decay, so that what one wave hands to the next still counts far into it.
        yield {
            "u": random(dtype, 1, 2, length),
            "delta": random(dtype, 1, 2, length),
            "A": -0.02 * torch.rand(2, 3) - 0.002,
            "B": random(dtype, 1, 1, 3, length),
            "C": random(dtype, 1, 1, 3, length),
            "D": random(torch.float32, 2),
        }


def selective_scan(_: OpContext) -> Iterator[Case]:
    for inputs in _scans():
        arguments = {**inputs, "z": None, "delta_bias": None, "softplus": True}
        u = inputs["u"]
        yield Case(
            describe(u), arguments, {f"{RETURNED} 0": _scan(*inputs.values())}, 4 * TOLERANCES[u.dtype]
        )


def engines_scan(_: OpContext) -> Iterator[Case]:
    """As a server calls it: on packed sequences, here one that goes on from its state in the cache."""
    for inputs in _scans():
        u, delta, a, b, c, d = inputs.values()
        gate, bias, cache = torch.randn_like(u), random(torch.float32, len(a)), random(u.dtype, 3, *a.shape)
        states = _states(u, delta.double() + bias[:, None], a, b, first=cache[2:])
        arguments = {
            "u": u[0],
            "delta": delta[0],
            "A": a,
            "B": b[0],
            "C": c[0],
            "D_": d,
            "z_": gate[0],
            "delta_bias_": bias,
            "delta_softplus": True,
            "query_start_loc": torch.tensor([0, u.shape[-1]], dtype=torch.int32),
            "cache_indices": torch.tensor([2], dtype=torch.int32),
            "has_initial_state": torch.tensor([True]),
            "ssm_states": cache,
            "pad_slot_id": -1,
            "null_block_id": 0,
            "block_size": _CHUNK,
            **dict.fromkeys(_FOR_PREFIX_CACHING),
        }
        expected = {
            "z_": (_output(states, u, c, d) * functional.silu(gate.double()))[0],
            "ssm_states": torch.cat([cache[:2].double(), states[..., -1]]),
        }
        yield Case(describe(u), arguments, expected, 4 * TOLERANCES[u.dtype], scratch=("delta",))


def selective_scan_backward(_: OpContext) -> Iterator[Case]:
    """Within one chunk, where it needs no states from the forward pass."""
    for inputs in (each for each in _scans() if each["u"].shape[-1] <= _CHUNK):
        u = inputs["u"]
        dout = torch.randn_like(u)
        gradients = _gradients(_scan, tuple(inputs.values()), dout)
        arguments = {
            **inputs,
            "z": None,
            "delta_bias": None,
            "dout": dout,
            "x": None,
            "out": None,
            "dz": None,
        }
        expected = {f"{RETURNED} {number}": each for number, each in enumerate(gradients)}
        yield Case(
            describe(u),
            {**arguments, "softplus": True, "recompute": False},
            expected,
            4 * TOLERANCES[u.dtype],
        )


def _gradients(function: Any, inputs: tuple[Tensor, ...], dout: Tensor) -> Any:
    with torch.enable_grad():
        leaves = [each.double().requires_grad_() for each in inputs]
        return torch.autograd.grad(function(*leaves), leaves, dout.double())


# Functions of pybind11 modules, which have no schemas.
FUNCTIONS = {
    "causal_conv1d_cuda::causal_conv1d_fwd": convolution,
    "causal_conv1d_cuda::causal_conv1d_bwd": convolution_backward,
    "causal_conv1d_cuda::causal_conv1d_update": convolution_step,
    "selective_scan_cuda::fwd": selective_scan,
    "selective_scan_cuda::bwd": selective_scan_backward,
}
CHECKS = {**FUNCTIONS, "_C::selective_scan_fwd": engines_scan}
