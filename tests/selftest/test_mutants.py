"""Faults planted in the example's kernels: selftest catches each one that changes a result.

Whether it does is decided without selftest's cases or references, by running it beside the original on
random inputs. Set ROCBUILD_TEST_MUTANTS to a number to try more of them; there are about 170.
"""

import os
from functools import partial
from random import Random

import pytest
import torch

from rocbuild.selftest.worker import judge
from rocbuild.selftest.worker.emulated import FaultError
from tests.selftest.mutants import OPS, Kernels, dtypes_of, every_mutant, original

pytestmark = [pytest.mark.compiler, pytest.mark.network]

SEED, TRIALS = 0, 60
SAMPLE = int(os.environ.get("ROCBUILD_TEST_MUTANTS", "30"))
# Well past what another order of the same arithmetic does.
NOTICEABLE = {torch.float16: 0.02, torch.bfloat16: 0.15, torch.float32: 5e-4}
ALWAYS = [
    ("_C::rms_norm", "/ width);"),
    ("_moe_C::moe_sum", "min(experts, 4L)"),
    ("_C::silu_and_mul", "exchange(gate"),
    ("_C::silu_and_mul", "x * expf(x)"),
]


def random_arguments(op, random):
    def between(low, high):
        return low * (high / low) ** random.random()

    def tensor(*shape, size=1.0):
        return (torch.randn(*shape) * size).to(dtype)

    dtype, width = random.choice(dtypes_of(op)), int(between(1, 16384))
    rows, size = int(between(1, min(600, 40000 / width))), between(1e-3, 500)
    if op == "_C::soft_cap":
        return tensor(rows, width, size=size), between(1, 50)
    out = tensor(rows, width)
    if op == "_C::rms_norm":
        return out, tensor(rows, width, size=size), tensor(width), between(1e-6, 1e-3)
    if op == "_moe_C::moe_sum":
        return out, tensor(rows, int(between(1, 24)), width, size=size)
    return out, torch.cat(random.sample([tensor(rows, width, size=size), tensor(rows, width)], 2), dim=1)


def changes_a_result(kernels, mutant):
    random = Random(SEED)
    torch.manual_seed(SEED)
    for order in range(TRIALS):
        right = random_arguments(mutant.op, random)
        ours = [each.clone() if isinstance(each, torch.Tensor) else each for each in right]
        kernels.call(original(mutant.op), *right, order=order)
        try:
            kernels.call(mutant, *ours, order=order)
        except FaultError:
            return True
        for one, other in zip(ours, right, strict=True):
            if isinstance(one, torch.Tensor):
                slack = NOTICEABLE[one.dtype] * max(float(other.abs().max()), 1e-4)
                if not torch.allclose(one.double(), other.double(), rtol=0, atol=slack):
                    return True
    return False


def is_caught(kernels, mutant):
    namespace, name = mutant.op.split("::")
    library = torch.library.Library(namespace, "FRAGMENT")
    library.define(f"{name}{OPS[mutant.op].schema} -> ()")
    library.impl(name, partial(kernels.call, mutant), "CPU")
    try:
        judge.check(mutant.op, "cpu", lambda _: None)
    except FaultError:
        return True
    finally:
        library._destroy()
    return False


def test_every_fault_that_changes_a_result_is_caught(tmp_path):
    mutants = list(every_mutant())
    known = [next(each for each in mutants if each.op == op and text in each.change) for op, text in ALWAYS]
    chosen = Random(SEED).sample(mutants, min(SAMPLE, len(mutants)))
    originals = [original(op) for op in OPS]
    kernels = Kernels(dict.fromkeys([*originals, *known, *chosen]), tmp_path)

    assert [each.op for each in originals if is_caught(kernels, each)] == []
    assert [each.change for each in known if not changes_a_result(kernels, each)] == []
    passed = [each for each in (*known, *chosen) if not is_caught(kernels, each)]
    assert [(each.op, each.change) for each in passed if changes_a_result(kernels, each)] == []
