"""Which kernels keep warps of 32, which are left alone, and which stop the build."""

import re

import pytest

from rocbuild.errors import PatchError
from tests.patching.engines import Engine

PORTED = """\
#ifdef USE_ROCM
#define WARP_SIZE 64
#define SHFL(value, lane) __shfl(value, lane)
constexpr int kWarpSize = 64;
#else
#define WARP_SIZE 32
#define SHFL(value, lane) __shfl_sync(0xffffffff, value, lane)
constexpr int kWarpSize = 32;
#endif
"""
PERMUTE = "__builtin_amdgcn_ds_bpermute(4, *x)"


def kernel(body, name="k"):
    return f"__global__ void {name}(int* x) {{ {body} }}\n"


def select(folder, code, ported=True, **options):
    engine = Engine.for_cuda(folder, f'#include "port.h"\n{code}', {"csrc/port.h": PORTED if ported else ""})
    return engine.select(names=["warp-32"], **options)


def patched(patches):
    return "".join(data.decode() for path, data in patches.overlay.items() if path.startswith("csrc/"))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (kernel("*x = __shfl_sync(~0u, *x, WARP_SIZE - 1);"), "warp32::shfl_sync(~0u, *x, 32 - 1)"),
        (
            kernel("*x = __shfl_sync(~0u, *x, kWarpSize - 1);"),
            "(value, lane)\nconstexpr int kWarpSize = 32;\n#else",
        ),
        (
            kernel("*x = __any_sync(-1, *x);") + "void f() { k<<<1, at::cuda::warp_size()>>>(0); }",
            "<<<1, 32>>>",
        ),
        (kernel("*x = __any_sync(-1, *x);") + "void f() { k<<<1, props()->warpSize>>>(0); }", "<<<1, 32>>>"),
        (kernel("*x = SHFL(*x, 0);"), "lane) rocbuild::warp32::shfl(value, lane)"),
        (kernel("*x = SHFL(*x, warpSize - 1) + threadIdx.x % 32;"), "SHFL(*x, 32 - 1)"),
        (kernel("*x = __shfl_sync(~0ull, *x, 0) + (threadIdx.x & 31);"), "warp32::shfl_sync(~0ull"),
        (
            kernel("unsigned votes = __ballot(*x); *x = votes % warpSize;"),
            "warp32::ballot(*x); *x = votes % 32",
        ),
        (
            "#define LANES 32\n"
            + kernel("*x = __shfl_xor_sync(~0ull, *x, warpSize / 2) + threadIdx.x / LANES;"),
            "*x, 32 / 2)",
        ),
        (kernel("*x = __popc(__activemask());"), "warp32::activemask()"),
        (kernel("*x = WARP_SHFL(*x, 0);"), "warp32::shfl(*x, 0)"),
        (
            kernel("cub::WarpReduce<Pair<int, int>> r; *x = cub::LaneId();"),
            "Pair<int, int>, 32> r; *x = rocbuild",
        ),
        (
            "using namespace cub;\n" + kernel("WarpStore<int, 4> s;"),
            "<int, 4, hipcub::WARP_STORE_DIRECT, 32>",
        ),
        (
            kernel("auto m = __ballot_sync(0xffffffff, *x); *x = __shfl_sync(m, *x, 0);"),
            "warp32::shfl_sync(m",
        ),
        (
            "__device__ H __shfl_up_sync(const unsigned m, H h, int d) { return __shfl_up_sync(m, h.x, d); }",
            "H __shfl_up_sync(const unsigned m, H h, int d) { return rocbuild",
        ),
    ],
)
def test_code_for_32_lanes_keeps_them(tmp_path, code, expected):
    patches = select(tmp_path, code)
    assert expected in patched(patches)
    assert (patches.findings, patches.needing_selftest) == ((), ("warp-32",))


@pytest.mark.parametrize(
    "code",
    [
        kernel(f"{body} x[threadIdx.x / WARP_SIZE] = 1;")
        for body in (
            "*x = __popc(__ballot_sync(__activemask(), *x));",
            "*x = __ffs((__ballot(*x) & *x));",
            "*x = static_cast<uint32_t>(__ballot(*x));",
            "unsigned votes; votes = __ballot(*x);",
            "const unsigned votes{__ballot_sync(~0ull, *x)};",
            "auto votes = __ballot(*x); *x = __popc(votes);",
            "unsigned votes = cg::tiled_partition<WARP_SIZE>(block).ballot(*x);",
            "*x = votes(*x);",
            "*x = __shfl_sync(kAll, *x, 0);",
            "*x = __shfl_sync(Masks::all, *x, 0);",
            "for (int i = 16; i > 0; i >>= 1) *x += SHFL(*x, threadIdx.x ^ i);",
            "*x = cg::reduce(cg::tiled_partition<32>(block), *x, cg::plus<int>());",
            "*x = cub::WarpReduce<int, 32>(storage).Sum(*x);",
            "constexpr int W = 32; *x = SHFL(*x, threadIdx.x % W);",
        )
    ],
)
def test_a_kernel_that_counts_on_32_lanes_is_told_that_the_size_is_32(tmp_path, code):
    shared = """
    enum { kAll = 0xffffffff };
    struct Masks { static constexpr unsigned all = ~0u; };
    __device__ unsigned votes(int x) { return __ballot(x); }
    """
    uses_shared = re.search(r"kAll|Masks|votes\(", code)
    assert "x[threadIdx.x / 32]" in patched(select(tmp_path, shared + code if uses_shared else code))


@pytest.mark.parametrize(
    "code",
    [
        kernel("*x = SHFL(*x, WARP_SIZE - 1);"),
        kernel("*x = SHFL(*x, 0) + threadIdx.x % 64;"),
        kernel("*x = __shfl_down(*x, 40);"),
        kernel("*x = __shfl_xor(*x, 16) + __shfl(*x, 0, 32) + threadIdx.x % 32;"),
        kernel("*x = __popcll(__ballot_sync(~0ull, *x)) % warpSize;"),
        kernel("auto m = __activemask(); *x = __shfl_sync(m, *x, warpSize - 1);"),
        "using Mask = uint64_t;\n"
        + kernel("Mask m = *x & 0xffffffff; *x = __shfl_sync(m, *x, WARP_SIZE - 1);"),
        kernel("cub::WarpReduce<int> r; *x = threadIdx.x / WARP_SIZE;"),
        kernel("cub::WarpReduce<int, 16> r;"),
        kernel("unsigned long long votes = __ballot(*x); *x = __popc(votes >> 32) + WARP_SIZE;"),
        kernel("*x += SHFL(*x, *x ^ 32); for (int i = 16; i; i /= 2) *x += SHFL(*x, i % WARP_SIZE);"),
        "template <int N>" + kernel("*x = SHFL(*x, N - 1);") + "void f() { k<WARP_SIZE><<<1, 1>>>(0); }",
        "#define __shfl_xor_sync(m, v, l) __shfl_xor(v, l)\n"
        + kernel("*x = __shfl_xor_sync(~0u, *x, WARP_SIZE / 2);"),
        "template <class T> __device__ T unused(T x) { return __shfl_sync(-1, x, 0); }",
        "#ifndef USE_ROCM\n" + kernel("*x = __shfl_sync(-1, *x, 0);") + "#endif",
    ],
)
def test_code_that_knows_the_wave_is_left_alone(tmp_path, code):
    patches = select(tmp_path, code)
    assert (patches.overlay, patches.findings) == ({}, ())


def test_an_edit_reaches_only_the_kernels_that_share_the_edited_code(tmp_path):
    apart = kernel(f"*x = {PERMUTE} + WARP_SIZE;", "apart")
    sharing = kernel("*x = last() + WARP_SIZE;", "sharing")
    helper = "__device__ int last() { return WARP_SIZE - 1; }\n"
    code = patched(select(tmp_path, helper + kernel("*x = __shfl_sync(-1, *x, last());") + apart + sharing))
    assert apart in code
    assert "return 32 - 1;" in code
    assert "last() + 32;" in code


def test_without_a_rocm_build_the_warp_is_always_32(tmp_path):
    code = kernel("*x = threadIdx.x / warpSize + __shfl_down(*x, 1);")
    assert "/ 32 + rocbuild::warp32::shfl_down(*x, 1)" in patched(select(tmp_path, code, ported=False))
    aware = kernel("*x = __popcll(__ballot_sync(~0ull, *x)) + C10_WARP_SIZE;")
    assert select(tmp_path, aware, ported=False).overlay == {}


@pytest.mark.parametrize(
    "other",
    [
        PERMUTE,
        "__shfl(*x, 0, 64)",
        "at::native::cuda_utils::WarpReduceSum(*x)",
        "__lane_id()",
        "__shfl_xor_sync(-1, *x, 32)",
    ],
)
def test_a_mixture_is_refused_unless_the_project_knows_rocm(tmp_path, other):
    code = kernel(f"*x = __shfl_sync(0xffffffff, *x, warpSize - 1);\n*x += {other};")
    with pytest.raises(PatchError, match=r"kernels\.cu:2 is written for warps of 32, .* csrc/kernels\.cu:3"):
        select(tmp_path, code, ported=False)
    assert select(tmp_path, code, ported=False, archs=("gfx1100",)).ids == ("warp-32",)

    patches = select(tmp_path, code)
    assert "__shfl(*x, warpSize - 1)" in patched(patches)
    assert [(finding.kind, finding.line) for finding in patches.findings] == [("warp-mask", 2)]


def test_a_rocm_build_is_refused_too_where_neither_width_can_be_right(tmp_path):
    code = kernel(f"x[threadIdx.x / 32] = __shfl_sync(0xffffffff, {PERMUTE}, WARP_SIZE - 1);")
    with pytest.raises(PatchError, match=r"kernels\.cu:2 is written for warps of 32"):
        select(tmp_path, code)


@pytest.mark.parametrize(("names", "ids"), [(["warp-mask"], ("warp-32",)), (["*", "!warp-mask"], ())])
def test_a_stored_profile_may_name_the_patch_by_its_earlier_id(tmp_path, names, ids):
    assert Engine.for_cuda(tmp_path, kernel("*x = __any_sync(-1, *x);")).select(names=names).ids == ids
