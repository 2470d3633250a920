"""Which files get a compatibility header, and which spellings are mended."""

from pathlib import Path

import pytest

from rocbuild.errors import PatchError
from rocbuild.patching.compatibility import HIP_FLAGS
from tests.patching.engines import Engine

SOURCE = "csrc/kernels.cu"
KNOWS_ROCM = "#ifdef USE_ROCM\n#endif\n"
STORED = Path(__file__).parents[1] / "data/format-1/patches"


def patched(folder, code, files=None, **options):
    overlay = Engine.for_cuda(folder, code, files).select(**options).overlay
    return {path: data.decode() for path, data in overlay.items()}


@pytest.mark.parametrize(
    ("code", "header"),
    [
        ("__device__ void f() { __syncwarp(); }", "intrinsics.h"),
        ("__device__ int f(int x) { return __vcmpeq4(x, 0); }", "intrinsics.h"),
        ("nv_half2 pair;", "halves.h"),
        ("__device__ auto x = __ushort2bfloat16_rd(1);", "halves.h"),
        ("void f(__nv_fp8x4_e5m2* x);", "fp8.h"),
        ("cub::BlockExchange<int, 1, 1> exchange;", "cub.h"),
        ("void f() { cudaFuncGetAttributes(&attributes, kernel<1, 2>); }", "runtime.h"),
        ("__global__ void k(half* sums, half x) { atomicAdd(&sums[1], x); }", "overloads.h"),
        ("__device__ void f(unsigned short* to) { atomicCAS(to, *to, *to); }", "short_cas.h"),
        ("__global__ void k(at::Half* x) { at::Half own = *x; *x = __shfl_xor(own, 1); }", "shuffles.h"),
    ],
)
def test_a_name_that_hip_lacks_brings_its_header(tmp_path, code, header):
    overlay = patched(tmp_path, KNOWS_ROCM + code)
    assert overlay[SOURCE] == f"{KNOWS_ROCM}#include <rocbuild/{header}>\n{code}"
    assert f".rocbuild/rocbuild/{header}" in overlay


@pytest.mark.parametrize(
    "code",
    [
        "__device__ void f() { __syncwarp(); }",
        "__device__ int __dp4a(int a, int b, int c);\n__device__ int f() { return __dp4a(1, 2, 3); }",
        "#define __trap() abort()\n__device__ void f() { __trap(); }",
        "// __trap()\n#ifndef USE_ROCM\n#include <cuda_fp8.h>\nnv_half x;\n#endif",
        "#include <cub/cub.cuh>\ncub::BlockReduce<int, 1> sum;",
        "void f() { cudaFuncSetAttribute((const void*)kernel, attribute, 1); }",
        "__global__ void k(float* x) { atomicAdd(x, __shfl_xor(__ldg(x), 1)); }",
        "void f() { k<A<B<int>>><<<1, 1>>>(); DISPATCH(x.device().type(), 1); x.type().is_cuda(); }",
        "__device__ void atomicAdd(half* to, half x) { atomicCAS((unsigned*)to, 0, 1); }",
        "struct S { friend O& operator<< <A<B<int> > >(O&, S); };",
    ],
)
def test_what_compiles_for_rocm_is_left_alone(tmp_path, code):
    assert patched(tmp_path, KNOWS_ROCM + code, rocm="7.2") == {}


def test_a_header_comes_after_hips_settings_and_before_the_projects_macros(tmp_path):
    before, after = "#undef __HIP_NO_HALF_OPERATORS__\n#include <cuda.h>\n", "#define T 1\nnv_half x;\n"
    assert patched(tmp_path, before + after)[SOURCE] == f"{before}#include <rocbuild/halves.h>\n{after}"


def test_an_overload_may_be_needed_by_way_of_a_macro(tmp_path):
    code = '#include "port.h"\n__device__ void f(at::Half x) { x = SHFL(x, 1); }'
    files = {"csrc/port.h": f"{KNOWS_ROCM}#define SHFL(x, bits) __shfl_xor(x, bits)\n"}
    assert "<rocbuild/shuffles.h>" in patched(tmp_path, code, files)["csrc/port.h"]


def test_a_header_stays_out_of_the_projects_namespaces(tmp_path):
    code = 'namespace own {\n#include "part.inc"\n}\n'
    overlay = patched(tmp_path, code, {"csrc/part.inc": "nv_half x;\n"})
    assert overlay[SOURCE] == f"#include <rocbuild/halves.h>\n{code}"
    assert "csrc/part.inc" not in overlay


def test_the_projects_own_header_of_a_cuda_name_stays(tmp_path):
    assert patched(tmp_path, '#include "math_constants.h"\n', {"csrc/math_constants.h": ""}) == {}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("k<T> << < f(1, 'a'), 2 >> > (x);", "k<T> <<< f(1, 'a'), 2 >>> (x);"),
        ('AT_DISPATCH_ALL_TYPES(x[0].type(), "k", f);', 'AT_DISPATCH_ALL_TYPES(x[0].scalar_type(), "k", f);'),
        (
            'DISPATCH_AND(\nat::kHalf, x->type(), "k", f);',
            'DISPATCH_AND(\nat::kHalf, x->scalar_type(), "k", f);',
        ),
        (
            "\n#include <cuda/std/limits>\ncuda::std::is_same_v<A, B>;",
            "\n#include <limits>\nstd::is_same_v<A, B>;",
        ),
        ("auto& t = x.type(); MY_DISPATCH(t, f);", "auto& t = x.scalar_type(); MY_DISPATCH(t, f);"),
        ("\n#undef __CUDA_NO_HALF_OPERATORS__\n", "\n#undef __HIP_NO_HALF_OPERATORS__\n"),
    ],
)
def test_spellings(tmp_path, old, new):
    assert patched(tmp_path, f"void f() {{ {old} }}") == {SOURCE: f"void f() {{ {new} }}"}


@pytest.mark.parametrize(
    ("script", "flags"),
    [
        ('flags = ["-U__CUDA_NO_HALF_CONVERSIONS__"]', "-U__HIP_NO_HALF_CONVERSIONS__\n"),
        ('COMMON_NVCC_FLAGS.remove("-D__CUDA_NO_HALF2_OPERATORS__")', "-U__HIP_NO_HALF_OPERATORS__\n"),
        ('flags = ["-U__HIP_NO_HALF_CONVERSIONS__" if hip else "-U__CUDA_NO_HALF_CONVERSIONS__"]', None),
        ('flags = ["-D__CUDA_NO_HALF_CONVERSIONS__"]', None),
    ],
)
def test_the_projects_wish_for_half_conversions_is_passed_on(tmp_path, script, flags):
    assert patched(tmp_path, "", {"setup.py": script}).get(HIP_FLAGS) == flags


def test_stored_patch_files_still_do_their_jobs(tmp_path):
    code = "__global__ void k(nv_half* x) { *x = __shfl_sync(-1, *x, 0); }"
    files = [STORED / "warp-mask.toml", STORED / "cuda-type-names.toml"]
    patches = Engine.for_cuda(tmp_path, code).select(files=files)
    assert patches.ids == ("warp-mask", "cuda-type-names")
    assert "typedef __half nv_half;" in patches.overlay[SOURCE].decode()
    assert "warp32::shfl_sync" in patches.overlay[SOURCE].decode()


def test_an_unknown_header_is_named(tmp_path):
    patch = 'id = "mine"\nreason = "r"\n[[edits]]\nkind = "supply-header"\nheader = "fp9.h"\n'
    with pytest.raises(PatchError, match=r"no compatibility header is named fp9\.h") as error:
        Engine.for_cuda(tmp_path, "").only(patch)
    assert "fp8.h" in error.value.fix
