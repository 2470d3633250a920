"""The example's kernels, each with one fault planted, compiled together and run in the emulator."""

import re
import struct
from dataclasses import dataclass

import torch

from rocbuild.selftest.worker.emulated import FaultError
from tests.emulator.card import card
from tests.toolchains import EXAMPLES

CSRC = EXAMPLES / "tiny-engine/csrc"
TYPES = {torch.float16: "_Float16", torch.bfloat16: "__bf16", torch.float32: "float"}
THREADS = 256


@dataclass(frozen=True)
class Op:
    file: str
    schema: str
    call: str
    """Of its kernel, on the tensors `a`, `b` and `c`, a `number`, a count of `experts` and a `width`."""
    foreign: str = "$^"
    """The code in its file that it does not run."""


OPS = {
    "_C::silu_and_mul": Op(
        "activation_kernels.cu",
        "(Tensor! out, Tensor input)",
        "gated_activation_kernel<T, Silu>(a, b, width)",
        r"struct Gelu.*?\n};",
    ),
    "_C::gelu_and_mul": Op(
        "activation_kernels.cu",
        "(Tensor! out, Tensor input)",
        "gated_activation_kernel<T, Gelu>(a, b, width)",
        r"struct Silu.*?\n};",
    ),
    "_C::rms_norm": Op(
        "layernorm_kernels.cu",
        "(Tensor! out, Tensor input, Tensor weight, float epsilon)",
        "rms_norm_kernel<T>(a, b, c, number, width)",
    ),
    "_C::soft_cap": Op(
        "soft_cap_kernels.cu", "(Tensor! logits, float cap)", "soft_cap_kernel((float*)a, number, width)"
    ),
    "_moe_C::moe_sum": Op(
        "moe/moe_sum_kernels.cu", "(Tensor! out, Tensor input)", "moe_sum_kernel<T>(a, b, experts, width)"
    ),
}

# Each pattern, with what may stand in its place.
MUTATIONS = {
    r" \+ ": [" - "],
    r" \* ": [" + "],
    r" / (?!WARP_SIZE\];)": [" * "],
    r" \+= ": [" = "],
    r" < ": [" <= "],
    r" == ": [" != "],
    r"(?<=[=>] )0;": ["1;"],
    r"\b0\.0f": ["0.001f"],
    r"\b(?!0\.0f)\d\.\d+f": [r"(\g<0> * 1.01f)"],
    r" \* float\(\w+\[[^\]]*\]\)": [""],
    r"\bblockIdx\.x": ["0", "uint8_t(blockIdx.x)"],
    r"\bthreadIdx\.x": ["threadIdx.x % 64"],
    r"\bblockDim\.x": ["2 * blockDim.x", "64"],
    r"\bint64_t i\b": ["int16_t i"],
    r"__syncthreads\(\);": [""],
    r"(?<=i < )width": ["width / 4 * 4", "min(width, 1024L)", "min(width, 8192L)"],
    r"(?<=< )experts": ["min(experts, 4L)", "min(experts, 16L)", "(experts == 6 ? 5 : experts)"],
    r" \+ epsilon": ["", " + 1e-5f", " + sqrtf(epsilon)"],
    r"\bfloat(?= squares)": ["_Float16"],
    r"total \+= (.*);": [r"total = _Float16(total + \1);"],
    r"float\(\w+\[[^\]]*\]\)": [r"fminf(\g<0>, 50.0f)", r"float(_Float16(\g<0>))"],
    r"x / \(1\.0f \+ expf\(-x\)\)": ["x * expf(x) / (1.0f + expf(x))"],
    r"tanhf\((.*)\)": [r"(expf(2 * \1) - 1) / (expf(2 * \1) + 1)"],
    r"float\((gate|row|token)(\[[^\]]*\])\)(?=\)?;)": [r"exchange(\1\2)"],
}
PRELUDE = f"""
#include <hip/hip_runtime.h>
#define USE_ROCM
#include "{CSRC}/cuda_compat.h"
constexpr int kThreads = {THREADS};
template <class T> __device__ float exchange(const T& from) {{ float x = from; (T&)from = 0; return x; }}
"""
ENTRY = """
extern "C" __global__ void {name}({type}* a, {type}* b, {type}* c, float number, long experts, long width) {{
  using T = {type};
  {call};
}}"""


@dataclass(frozen=True)
class Mutant:
    op: str
    change: str
    code: str


def original(op):
    namespace = re.search(
        r"(?s)namespace tiny {(.*?)(template <typename Activation>|}  // namespace)", source(op)
    )
    return Mutant(op, "", re.sub(f"(?s){OPS[op].foreign}|//[^\n]*", "", namespace[1]))


def source(op):
    return (CSRC / OPS[op].file).read_text()


def every_mutant():
    for op in OPS:
        code = original(op).code
        for pattern, replacements in MUTATIONS.items():
            for found in re.finditer(pattern, code):
                for replacement in replacements:
                    before = code[: found.start()] + found.expand(replacement)
                    line = before.rpartition("\n")[2] + code[found.end() :].partition("\n")[0]
                    yield Mutant(op, line.strip(), before + code[found.end() :])


def dtypes_of(op):
    return [torch.float32] if op == "_C::soft_cap" else list(TYPES)


class Kernels:
    def __init__(self, mutants, folder):
        self._names = {}
        parts = [PRELUDE]
        for number, mutant in enumerate(mutants):
            parts.append(f"namespace m{number} {{ {mutant.code.replace('__global__', 'static __device__')}")
            for dtype in dtypes_of(mutant.op):
                name = self._names[mutant, dtype] = f"m{number}_{TYPES[dtype]}"
                parts.append(ENTRY.format(name=name, type=TYPES[dtype], call=OPS[mutant.op].call))
            parts.append("}")
        (folder / "mutants.hip").write_text("\n".join(parts))
        self._gpu = card().use("gfx906")
        flags = ("-O1", "-w", "--offload-device-only", f"--rocm-path={self._gpu.runtime.rocm_root}")
        self._gpu.clang(*flags, "--offload-arch=gfx906", folder / "mutants.hip", "-o", folder / "mutants.co")
        self._module = self._gpu.load((folder / "mutants.co").read_bytes())

    def call(self, mutant, *arguments, order=0):
        """As the example's host code does, on tensors of the CPU."""
        gpu = self._gpu.use("gfx906", order, budget=500_000)
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        memories = [each.view(-1).view(torch.uint8).numpy() for each in tensors]
        copies = [gpu.copy(each) for each in memories]
        number = arguments[-1] if isinstance(arguments[-1], float) else 0.0
        width = tensors[0].shape[-1]
        experts = tensors[-1].numel() // tensors[0].numel()
        values = (*(*copies, 0, 0)[:3], *struct.unpack("I", struct.pack("f", number)), experts, width)
        name = self._names[mutant, tensors[0].dtype]
        fault = gpu.launch_from(self._module, name, tensors[0].numel() // width, THREADS, *values)
        for memory, copy in zip(memories, copies, strict=True):
            memory[...] = copy
        gpu.free(*copies)
        if fault:
            assert not fault["unchecked"], fault
            raise FaultError(fault["kind"], fault["message"])
