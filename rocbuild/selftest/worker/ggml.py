"""The suite for llama.cpp: its quantised matrix products on the card, against its own CPU back end."""

from __future__ import annotations

import ctypes
import importlib.util
import math
import os
import random
import re
from collections.abc import Callable, Sequence
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from .emulated import ORDERS, Emulator, FaultError, WrongOutputError

# The numbers in ggml.h, which GGUF files fix.
_FLOAT = 0
CHECKS = {
    "ggml::mul_mat_q4_0": 2,
    "ggml::mul_mat_q8_0": 8,
    "ggml::mul_mat_q4_K": 12,
    "ggml::mul_mat_q6_K": 14,
}
_ROWS, _INNER = 160, 512
# One token and a few take the vector kernel, and a prompt the tiled one.
_TOKENS = (1, 3, 40)
# The two back ends round the activations to eight bits, in blocks of different sizes.
_TOLERANCE = 4e-2


class _Settings(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


_P = c_void_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "init": (_P, _Settings),
    "free": (None, _P),
    "set_abort_callback": (_P, _P),
    "new_tensor_2d": (_P, _P, c_int, c_int64, c_int64),
    "mul_mat": (_P, _P, _P, _P),
    "new_graph": (_P, _P),
    "build_forward_expand": (None, _P, _P),
    "row_size": (c_size_t, c_int, c_int64),
    "quantize_chunk": (c_size_t, c_int, _P, _P, c_int64, c_int64, c_int64, _P),
    "backend_cpu_init": (_P,),
    "backend_cuda_init": (_P, c_int),
    "backend_cuda_get_device_count": (c_int,),
    "backend_cuda_get_device_description": (None, c_int, c_char_p, c_size_t),
    "backend_free": (None, _P),
    "backend_alloc_ctx_tensors": (_P, _P, _P),
    "backend_buffer_free": (None, _P),
    "backend_tensor_set": (None, _P, _P, c_size_t, c_size_t),
    "backend_tensor_get": (None, _P, _P, c_size_t, c_size_t),
    "backend_graph_compute": (c_int, _P, _P),
}


class _Ggml:
    library: ctypes.CDLL | None = None

    def __getattr__(self, name: str) -> Any:
        function = getattr(self.library, f"ggml_{name}")
        function.restype, *function.argtypes = _SIGNATURES[name]
        return function


ggml = _Ggml()


def load(packages: Sequence[str]) -> None:
    os.environ["GGML_CUDA_DISABLE_GRAPHS"] = "1"
    specs = filter(None, map(importlib.util.find_spec, packages))
    folders = (Path(folder) for spec in specs for folder in spec.submodule_search_locations or ())
    for path in (path for folder in folders for path in folder.rglob("libggml.so")):
        ggml.library = ctypes.CDLL(str(path))


def survey(request: dict[str, Any], tell: Callable[..., None]) -> None:
    tell(checks=list(CHECKS), stage="import")
    load(request["packages"])
    if ggml.library:
        tell(stage="card")
        number, name = _number(request["device"]), ctypes.create_string_buffer(256)
        if number >= ggml.backend_cuda_get_device_count():
            return
        ggml.backend_cuda_get_device_description(number, name, len(name))
        card = name.value.decode(errors="replace")
        tell(card=card, arch="".join(re.findall(r"gfx\w+", card)))
    tell(present=list(CHECKS) if ggml.library else [], fallbacks=[], stage="done")


def check(op: str, device: str, on_case: Callable[[str], None], emulator: Emulator | None = None) -> float:
    """Return the largest error seen, or raise at the first case that fails."""

    def before_abort(message: bytes) -> None:
        os.write(2, message + b"\n")  # in place of ggml's backtrace
        if emulator:
            emulator.tell_fault()

    callback = ctypes.CFUNCTYPE(None, c_char_p)(before_abort)  # named, so that it stays alive
    ggml.set_abort_callback(callback)
    random.seed(0)
    kind, worst = CHECKS[op], 0.0
    weights = ctypes.create_string_buffer(ggml.row_size(kind, _INNER) * _ROWS)
    ggml.quantize_chunk(kind, _numbers(_ROWS * _INNER), weights, 0, _ROWS, _INNER, None)
    for tokens in _TOKENS:
        x = _numbers(tokens * _INNER)
        expected = _multiply(ggml.backend_cpu_init(), kind, weights, x)
        typical = math.sqrt(sum(value * value for value in expected) / len(expected))
        for order in ORDERS if emulator else ("",):
            on_case(f"{tokens} x {_INNER} x {_ROWS}; {order}".removesuffix("; "))
            if emulator:
                emulator.set_order(order)
            actual = _multiply(ggml.backend_cuda_init(_number(device)), kind, weights, x)
            if fault := emulator and emulator.take_fault():
                raise FaultError(*fault)
            errors = [abs(ours - right) / (abs(right) + typical) for ours, right in zip(actual, expected)]
            if wrong := sum(not error <= _TOLERANCE for error in errors):  # NaN too
                raise WrongOutputError(
                    "wrong-result", f"{wrong} of {len(errors)} values differ from ggml's CPU result"
                )
            worst = max(worst, *errors)
    return worst


def _multiply(backend: int, kind: int, weights: Any, x: Any) -> list[float]:
    context, tokens = ggml.init(_Settings(1 << 20, None, True)), len(x) // _INNER
    left = ggml.new_tensor_2d(context, kind, _INNER, _ROWS)
    right = ggml.new_tensor_2d(context, _FLOAT, _INNER, tokens)
    product, graph = ggml.mul_mat(context, left, right), ggml.new_graph(context)
    ggml.build_forward_expand(graph, product)
    buffer = ggml.backend_alloc_ctx_tensors(context, backend)
    result = (c_float * (_ROWS * tokens))(*[math.nan] * (_ROWS * tokens))
    for tensor, data in ((left, weights), (right, x), (product, result)):
        ggml.backend_tensor_set(tensor, data, 0, ctypes.sizeof(data))
    if status := ggml.backend_graph_compute(backend, graph):
        raise FaultError("op-crashed", f"ggml ended the graph with status {status}")
    ggml.backend_tensor_get(product, result, 0, ctypes.sizeof(result))
    ggml.backend_buffer_free(buffer)
    ggml.free(context)
    ggml.backend_free(backend)
    return list(result)


def _numbers(count: int) -> Any:
    return (c_float * count)(*(random.gauss(0, 1) for _ in range(count)))


def _number(device: str) -> int:
    return int(device.partition(":")[2] or 0)
