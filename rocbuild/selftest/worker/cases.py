"""What a check is: calls of one op, each with the result that it must give. Everything here is on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

RETURNED = "the result"
"""The key in `Case.expected` for the op's return value."""

# A few roundings of each type: the kernels round their intermediate values too.
TOLERANCES = {torch.float16: 5e-3, torch.bfloat16: 4e-2, torch.float32: 1e-4}


@dataclass(frozen=True)
class Case:
    label: str
    arguments: Mapping[str, Any]
    """By name, for every release at once. Those that the installed schema lacks are left out."""
    expected: Mapping[str, Any]
    """The values of the named arguments after the call. Every other tensor must be left as it was."""
    tolerance: float
    """The error allowed, relative to the size of the expected values."""
    first: str = ""
    """An op to call beforehand, on the same arguments."""
    on_host: tuple[str, ...] = ()
    """The tensors that stay on the CPU."""
    scratch: tuple[str, ...] = ()
    """The tensors that the op may overwrite with anything."""
    by_row: bool = False
    """Whether the rows differ in size, so that each is judged by its own."""
    normalise: Callable[[str, Tensor], Tensor] = lambda _, value: value
    """For an op with several right answers: brings a named result into the form of the expected one."""


@dataclass(frozen=True)
class OpContext:
    """What an op's cases may depend on."""

    parameters: Mapping[str, str]
    """The op's, by name, with their types."""
    device: str = "cpu"
    arch: str = ""
    compute_units: int = 1


def random(dtype: torch.dtype, *shape: int, scale: float = 1.0) -> Tensor:
    return (torch.randn(*shape) * scale).to(dtype)


def magnitudes(dtype: torch.dtype) -> Tensor:
    """A factor for each row. `exp` overflows float32 past 88, and a square overflows float16 past 256."""
    beyond_float16 = () if dtype == torch.float16 else (1e6,)
    return torch.tensor([0, 0.004, 0.05, 8, 30, 100, 1000, *beyond_float16])[:, None]


def describe(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).split('.')[-1]}, {' x '.join(map(str, tensor.shape))}"
