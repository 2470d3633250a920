"""Editing a precompiled header saves time, and changes neither the object nor the source's errors."""

import pytest

from rocbuild.compiler.bitstream import BitstreamError, plain_records
from rocbuild.compiler.deferred_checks import forget_deferred_checks
from tests.compiler.bench import ALL, Bench
from tests.toolchains import clang, managed

pytestmark = pytest.mark.compiler

FUNCTIONS = 500
HEADER = "".join(f"inline int step{n}(int x) {{ return x + {n}; }}\n" for n in range(FUNCTIONS))
SOURCE = "int use(int x) { return step7(x); }\n"


def compile_host(toolchain, source, output, *flags):
    options = ("-O2", "--offload-host-only", "-nogpulib", "-nogpuinc", "-cuid=fixed", "-x", "hip")
    result = clang(*options, *flags, source, "-o", output, toolchain=toolchain)
    assert result.ok, result.output
    return result.output


def precompile(toolchain, folder):
    (folder / "steps.h").write_text(HEADER)
    compile_host(toolchain, folder / "steps.h", folder / "steps.pch", "-S", "-Xclang", "-emit-pch")
    return folder / "steps.pch"


@pytest.mark.parametrize("rocm", [(), ("7.2", "2.13.0")], ids=["ROCm 6", "ROCm 7"])
def test_unused_functions_are_no_longer_loaded_and_the_object_is_the_same(tmp_path, rocm):
    toolchain = managed(*rocm)
    header = precompile(toolchain, tmp_path)
    (tmp_path / "use.hip").write_text(SOURCE)

    def loaded_functions(output):
        flags = ("-c", "-include-pch", header, "-Xclang", "-dump-deserialized-decls")
        return compile_host(toolchain, tmp_path / "use.hip", tmp_path / output, *flags).count("Function - ")

    assert loaded_functions("before.o") == FUNCTIONS
    forget_deferred_checks(header, clang("--version", toolchain=toolchain).output)
    assert loaded_functions("after.o") == 1
    assert (tmp_path / "after.o").read_bytes() == (tmp_path / "before.o").read_bytes()


def test_a_wrong_side_call_through_the_headers_template_is_still_an_error(tmp_path):
    bench = Bench(tmp_path)
    relay = "template <class T> __host__ __device__ int relay(T value) { return value.get(); }\n"
    bench.header("torch/all.h", f"#pragma once\n#include <hip/hip_runtime.h>\n{relay}")
    kernel = "__global__ void run(int* out) { *out = relay(Value{}); }\n"
    for name, side in (("right.hip", "__device__"), ("wrong.hip", "__host__")):
        value = f"struct Value {{ {side} int get() {{ return 1; }} }};\n"
        bench.unit(name, ALL + value + kernel, archs=["gfx906"])
    tally, (failure,) = bench.try_compile()
    assert tally.precompiled_headers
    assert failure.unit.name == "wrong.hip"
    assert "reference to __host__ function 'get'" in failure.result.output


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b"no bitstream"])
def test_a_file_that_does_not_read_cleanly_is_left_alone(tmp_path, damage):
    header = precompile(managed(), tmp_path)
    header.write_bytes(damaged := damage(header.read_bytes()))
    with pytest.raises(BitstreamError):
        plain_records(damaged, block=8)
    forget_deferred_checks(header, clang("--version").output)
    assert header.read_bytes() == damaged


def test_the_header_of_an_untested_clang_is_left_alone(tmp_path):
    header = precompile(managed(), tmp_path)
    before = header.read_bytes()
    for banner in ("AMD clang version 19.0.0git (", "clang version 20.1.8 (", "clang version 22.1.0git ", ""):
        forget_deferred_checks(header, banner)
        assert header.read_bytes() == before, banner
