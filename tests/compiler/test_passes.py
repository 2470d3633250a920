"""Host and device passes as separate cached jobs."""

import pytest

from benchmarks.comparison import device_code, host_code
from rocbuild.binary.bundles import COMPRESSED
from tests.compiler.bench import ALL, Bench

pytestmark = pytest.mark.compiler

KERNEL = """#include <hip/hip_runtime.h>
#include <torch/all.h>
#include "step.h"
static __global__ void add(int* out) { *out += STEP; }
void launch(int* out) { add<<<1, 1>>>(out); }
"""
STEP = '#ifdef __HIP_DEVICE_COMPILE__\n#include "device.h"\n#else\n#define STEP 0\n#endif\n'


def add_kernel(bench, *archs, step=1, flags=()):
    bench.file("step.h", STEP)
    bench.file("device.h", f"#define STEP {step}\n")
    bench.unit("add.hip", KERNEL, *flags, archs=archs)


def code(bench):
    return device_code(bench.build / "add.hip.o")


def test_an_added_arch_compiles_alone_and_the_object_is_that_of_an_ordinary_compile(bench, tmp_path):
    add_kernel(bench, "gfx906:xnack-")
    assert bench.compile().device == {"gfx906:xnack-": 1}
    add_kernel(bench, "gfx1100", "gfx906:xnack-")
    assert bench.compile().device == {"gfx1100": 1}

    ordinary = Bench(tmp_path, folder="elsewhere")
    add_kernel(ordinary, "gfx1100", "gfx906:xnack-")
    assert ordinary.compile(plain=True).whole == 1
    assert len(code(bench)) == 2
    assert code(bench) == code(ordinary)
    fast, plain = (host_code(each.build / "add.hip.o") for each in (bench, ordinary))
    assert (fast, bool(fast[".text"])) == (plain, True)


@pytest.mark.parametrize("rocm", [(), ("7.2", "2.13.0")], ids=["ROCm 6", "ROCm 7"])
def test_an_edit_that_only_the_device_pass_sees_reaches_the_object(tmp_path, rocm):
    bench = Bench(tmp_path, rocm=rocm)
    bench.header("torch/all.h", "#pragma once\n#include <hip/hip_runtime.h>\n")  # with its device constants
    add_kernel(bench, "gfx906")
    bench.unit("other.hip", ALL, archs=["gfx906"])
    tally = bench.compile()
    assert (tally.precompiled_headers, tally.without_header) == (2, [])
    assert bench.compile().cached == 4
    before = code(bench)
    add_kernel(bench, "gfx906", step=77)
    tally = bench.compile()
    assert (tally.device.total(), tally.host) == (1, 1)
    assert code(bench)[0][".text"] != before[0][".text"]


def test_compressed_gpu_code_is_that_of_an_ordinary_compile(tmp_path):
    fast, ordinary = Bench(tmp_path), Bench(tmp_path, folder="elsewhere")
    for bench in (fast, ordinary):
        add_kernel(bench, "gfx906", flags=["--offload-compress"])
    assert (fast.compile().whole, ordinary.compile(plain=True).whole) == (0, 1)
    assert COMPRESSED in fast.object("add.hip")
    assert len(code(fast)) == 1
    assert code(fast) == code(ordinary)


def test_two_folders_with_separate_caches_give_the_same_bytes(tmp_path):
    benches = [Bench(tmp_path / "a"), Bench(tmp_path / "b" / "deeper", folder="other")]
    for bench in benches:
        add_kernel(bench, "gfx906")
        assert bench.compile().cached == 0
    assert benches[0].object("add.hip") == benches[1].object("add.hip")
