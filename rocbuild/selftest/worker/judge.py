"""Run one op's cases on a device, and compare what comes back."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from . import attention, cache, experts, gguf, gptq, layers, mamba, quantisers, skinny
from .cases import RETURNED, Case, OpContext
from .emulated import ORDERS, Emulator, FaultError, WrongOutputError

CHECKS: dict[str, Callable[[OpContext], Iterator[Case]]] = {
    op: cases
    for module in (layers, cache, attention, experts, quantisers, gptq, gguf, skinny, mamba)
    for op, cases in module.CHECKS.items()
}

_NEGLIGIBLE = 1e-20
_SYNONYMS = {"result": "out", "output": "out", "eps": "epsilon"}
# What the emulator's stub of a missing import throws.
_REFUSAL = re.compile(r"\S+ is not emulated")


def find(op: str) -> Any:
    """The registered op of that `namespace::name`, or the function of a pybind11 module, or None."""
    namespace, name = op.split("::")
    if op in mamba.FUNCTIONS:
        return getattr(sys.modules.get(namespace), name, None)
    return getattr(getattr(getattr(torch.ops, namespace), name, None), "default", None)


def check(op: str, device: str, on_case: Callable[[str], None], emulator: Emulator | None = None) -> float:
    """Return the largest error seen, or raise at the first case that fails."""
    torch.manual_seed(0)
    worst = 0.0
    with torch.no_grad():
        for case in CHECKS[op](context_of(op, device)):
            for order in ORDERS if emulator else ("",):
                on_case(f"{case.label}; {order}" if order else case.label)
                results = _emulate(op, case, device, emulator, order) if emulator else _run(op, case, device)
                for name, expected in case.expected.items():
                    worst = max(worst, _compare(name, results[name], expected, case))
    return worst


def settle(device: str) -> None:
    """Raise the error of an earlier launch. Engines do not check theirs, but torch checks after its own."""
    torch.ones(1, device=device).add_(1).item()


def context_of(op: str, device: str) -> OpContext:
    arguments = () if op in mamba.FUNCTIONS else find(op)._schema.arguments
    parameters = {argument.name: str(argument.type) for argument in arguments}
    if device == "cpu":
        return OpContext(parameters)
    card = torch.cuda.get_device_properties(device)
    return OpContext(parameters, device, card.gcnArchName, card.multi_processor_count)


def _emulate(op: str, case: Case, device: str, emulator: Emulator, order: str) -> Mapping[str, Any]:
    emulator.set_order(order)
    try:
        return _run(op, case, device)
    except RuntimeError as error:
        if refusal := _REFUSAL.search(str(error)):
            raise FaultError("op-unchecked", refusal[0]) from error
        raise
    finally:
        # It says more than whatever the op made of the failed launch.
        if fault := emulator.take_fault():
            raise FaultError(*fault)


def _run(op: str, case: Case, device: str) -> Mapping[str, Any]:
    # An argument that goes by two names must stay one tensor.
    copies = {
        id(value): _copy(value, "cpu" if name in case.on_host else device)
        for name, value in case.arguments.items()
    }
    arguments = {name: copies[id(value)] for name, value in case.arguments.items()}
    if case.first:
        _call(case.first, arguments)
    watched = [
        (name, tensor, _memory(tensor).to("cpu", copy=True))
        for name, tensor in arguments.items()
        if isinstance(tensor, Tensor) and name not in case.scratch
    ]
    if RETURNED in case.expected:
        # Freed at once, so that an op which trusts its fresh output to be zero gets this memory.
        torch.full(case.expected[RETURNED].shape, torch.nan, dtype=torch.float16, device=device)
    returned = _call(op, arguments)
    settle(device)
    for name, tensor, before in watched:
        _check_kept(name, tensor, before, is_result=name in case.expected)
    several = enumerate(returned) if isinstance(returned, list) else ()
    return {**arguments, RETURNED: returned, **{f"{RETURNED} {number}": each for number, each in several}}


def _copy(value: Any, device: str) -> Any:
    if isinstance(value, list):
        return [_copy(item, device) for item in value]
    if isinstance(value, Tensor):
        memory = _memory(value)
        copy = torch.empty(memory.shape, dtype=value.dtype, device=device).copy_(memory)
        return copy.as_strided(value.shape, value.stride())
    return value


def _memory(tensor: Tensor) -> Tensor:
    """From its first element to its last, with what lies between those of a strided view."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return tensor.as_strided((last + 1 if tensor.numel() else 0,), (1,))


def _check_kept(name: str, tensor: Tensor, before: Tensor, is_result: bool) -> None:
    """An op may change nothing but the elements of its results."""
    if is_result and before.numel() == tensor.numel():
        return
    after = _memory(tensor).cpu()
    if is_result:
        before.as_strided(tensor.shape, tensor.stride()).copy_(tensor.cpu())
    if not torch.equal(after.view(torch.uint8), before.view(torch.uint8)):
        what = f"the memory between the rows of {name}" if is_result else f"its input {name}"
        raise WrongOutputError("wrong-result", f"the op overwrote {what}")


def bind(op: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a case's arguments that this release's op takes, under its names."""
    function = find(op)
    if function is None:
        raise FaultError("op-missing", f"{op} is not registered")
    bound = {}
    for parameter in function._schema.arguments:
        name = _SYNONYMS.get(parameter.name, parameter.name)
        if name in arguments:
            bound[parameter.name] = arguments[name]
        elif not parameter.has_default_value():
            raise FaultError("op-unchecked", f"selftest does not know the argument `{name}` of {op}")
    return bound


def _call(op: str, arguments: Mapping[str, Any]) -> Any:
    if op in mamba.FUNCTIONS:  # pybind11 has no schema, so the case gives the arguments in order
        return find(op)(*arguments.values())
    bound = bind(op, arguments)
    return find(op)(**bound)


def _gather(value: Any) -> Tensor:
    return (torch.stack(value) if isinstance(value, list) else value).cpu().double()


def _compare(name: str, result: Any, reference: Any, case: Case) -> float:
    actual, expected = case.normalise(name, _gather(result)), _gather(reference)
    if actual.shape != expected.shape:
        raise WrongOutputError("wrong-result", f"{name} has shape {[*actual.shape]}, not {[*expected.shape]}")
    untouched = torch.zeros_like(actual) if name.startswith(RETURNED) else _gather(case.arguments[name])
    if torch.equal(_gather(result), untouched):
        raise WrongOutputError("kernel-stub", f"the op returned without writing to {name}")
    if not actual.isfinite().all():
        raise WrongOutputError(
            "nan-output", f"{_share(~actual.isfinite())} values of {name} are NaN or infinite"
        )
    # The typical size joins each value's own, since a result near zero is often a difference of large terms.
    squares = expected.square()
    typical = (squares.mean(dim=-1, keepdim=True) if case.by_row else squares.mean()).sqrt()
    errors = (actual - expected).abs() / (expected.abs() + typical).clamp(min=_NEGLIGIBLE)
    worst = int(errors.argmax())
    if errors.max() > case.tolerance:
        example = f"{actual.flatten()[worst]:.5g} for {expected.flatten()[worst]:.5g}"
        wrong = _share(errors > case.tolerance)
        raise WrongOutputError("wrong-result", f"{wrong} values of {name} are wrong, such as {example}")
    return float(errors.max())


def _share(mask: Tensor) -> str:
    return f"{int(mask.sum())} of {mask.numel()}"
