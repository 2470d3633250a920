"""CUDA code of each kind that once failed to port, through whole builds."""

import shutil
from pathlib import Path

import pytest

from rocbuild.compiler.unit import Unit
from rocbuild.driver.flags import mend_flags
from tests.builds import ACTIVATION, Site
from tests.toolchains import EXAMPLES, STORE

NORM = "csrc/layernorm_kernels.cu"
SUMS = "  __shared__ float warp_sums[kThreads / WARP_SIZE];\n"
SHARE = "  if (threadIdx.x % WARP_SIZE == 0) warp_sums[threadIdx.x / WARP_SIZE] = value;\n"
LOOP = """\
  for (int lanes = WARP_SIZE / 2; lanes > 0; lanes /= 2) {
    value += TINY_SHFL_XOR(value, lanes);
  }
"""


def including(*headers):
    lines = "".join(f"#include <{header}>\n" for header in headers)
    return NORM, '#include "cuda_compat.h"\n', f'{lines}#include "cuda_compat.h"\n'


def summing(code):
    """Sums `value` over each warp of 32, for its last lane at least."""
    share = "  if ((threadIdx.x & 31) == 31) warp_sums[threadIdx.x >> 5] = value;\n"
    return NORM, SUMS + LOOP + SHARE, f"  __shared__ float warp_sums[kThreads / 32];\n{code}\n{share}"


def scaling(one):
    return NORM, "rsqrtf(", f"({one}) * rsqrtf("


def flags(*given):
    line = "torch_gpu_flags(TINY_GPU_FLAGS ${TINY_GPU_LANG})\n"
    return "CMakeLists.txt", line, f"{line}list(APPEND TINY_GPU_FLAGS {' '.join(given)})\n"


CUDA_ONLY_FLAG = (
    "CMakeLists.txt",
    "elseif(CUDA_FOUND)\n",
    "elseif(CUDA_FOUND)\n  add_compile_options(-U__CUDA_NO_HALF_CONVERSIONS__)\n",
)
PORTS = {
    "shuffle": [
        summing("float all = 0; for (int i = 32; i--;) all += __shfl_sync(~0u, value, i); value = all;")
    ],
    "vote": [
        (NORM, "threadIdx.x % WARP_SIZE == 0", "__popc(__ballot_sync(-1, 1) >> threadIdx.x % WARP_SIZE) == 1")
    ],
    "cub": [
        including("cub/warp/warp_scan.cuh"),
        summing(
            "__shared__ cub::WarpScan<float>::TempStorage own[8];\n"
            "cub::WarpScan<float>(own[threadIdx.x / 32]).InclusiveSum(value, value);"
        ),
    ],
    "groups": [
        including("cooperative_groups.h", "cooperative_groups/scan.h"),
        summing(
            "using namespace cooperative_groups;\n"
            "value = inclusive_scan(tiled_partition<32>(this_thread_block()), value);"
        ),
    ],
    "guard": [(NORM, "  return total;", "#if CUDART_VERSION >= 11020\n  return total;\n#endif\n  return 0;")],
    "syncwarp": [(NORM, LOOP, f"{LOOP}  __syncwarp();\n")],
    "bfloat16": [including("cuda_bf16.h"), scaling("__bfloat162short_ru(__float2bfloat16_rd(0.3f))")],
    "fp8": [including("cuda_fp8.h"), scaling("__nv_fp8_e4m3(448.0f).__x == 0x7e")],
    "half-casts": [CUDA_ONLY_FLAG, including("cuda_fp16.h"), scaling("float(__half(1))")],
    "half-shuffle": [
        (NORM, "  float squares", "  scalar_t unit = 1;\n  unit = TINY_SHFL_XOR(unit, 1);\n  float squares"),
        scaling("float(unit)"),
    ],
    "launch": [
        including("device_launch_parameters.h"),
        (NORM, "<<<rows", " << < rows"),
        (NORM, ">>>(", " >> > ("),
    ],
    "attribute": [
        (
            NORM,
            "  tiny::rms",
            "cudaFuncSetCacheConfig(tiny::rms_norm_kernel<scalar_t>, cudaFuncCachePreferL1);\ntiny::rms",
        )
    ],
    "dispatch": [(NORM, "input.scalar_type()", "weight.type()")],
    "flags": [flags("--use_fast_math", "--threads 4", "-Xptxas=-v", "--expt-relaxed-constexpr")],
}
# The kinds of one build edit different places, and need different headers.
BUILDS = [
    "shuffle fp8 dispatch flags",
    "vote syncwarp half-casts",
    "cub guard attribute bfloat16",
    "groups half-shuffle launch",
]


@pytest.mark.engine
@pytest.mark.network
@pytest.mark.compiler
@pytest.mark.parametrize("kinds", BUILDS)
@pytest.mark.parametrize(("rocm", "torch"), [("6.3", "2.9.0"), ("7.2", "2.11.0")])
def test_the_example_computes_the_same(tmp_path, kinds, rocm, torch):
    engine = shutil.copytree(EXAMPLES / "tiny-engine", tmp_path / "tiny-engine")
    site = Site(engine, Path(shutil.copy(EXAMPLES / "tiny.toml", tmp_path)), STORE, tmp_path / "dist")
    for kind in kinds.split():
        for edit in PORTS[kind]:
            site.edit(*edit)
    built = site.build("--arch", "gfx906,gfx1100", "--rocm", rocm, "--torch", torch, "--no-debug", "--json")
    assert built.code == 0, built.err
    assert built.json["dropped_ops"] == []
    tested = site.run("selftest", "--emulate", site.dist, "--op", "_C::rms_norm", "--json")
    assert [row["status"] for row in tested.json["ops"]] == ["passed", "passed"], tested.out


@pytest.mark.network
@pytest.mark.compiler
def test_a_build_passes_on_the_headers_and_the_flags(tmp_path):
    """Only the configured build knows of the folder that holds the warp's code."""
    site = Site.create(tmp_path, warm=False, torch_headers=False)
    (site.engine / "lib/own").mkdir(parents=True)
    (site.engine / "lib/own/first.h").write_text(
        "__device__ float first(float x) { return __shfl_sync(0xffffffff, x, 0); }\n"
    )
    site.edit(*CUDA_ONLY_FLAG)
    site.edit(*flags("-I${CMAKE_SOURCE_DIR}/lib", "--use_fast_math", "-Xcompiler=-DONE=1,-Wall", "-lineinfo"))
    site.edit(
        ACTIVATION, '#include "ops.h"', '#include <cuda_fp16.h>\n#include <own/first.h>\n#include "ops.h"'
    )
    site.edit(ACTIVATION, "(1.0f +", "(first(__half(ONE)) +")
    built = site.build("--compile-only", "--json")
    assert built.code == 0, built.err
    assert built.json["patches"] == ["warp-32", "half-conversions"]
    (finding,) = (each for each in built.json["findings"] if each["kind"] == "flag-translated")
    assert "-Xcompiler=-DONE=1,-Wall became -DONE=1 -Wall; -lineinfo was dropped" in finding["message"]


def mended(flags, language="hip"):
    (unit,), _ = mend_flags([Unit("clang++", tuple(flags), "a", "a.o", language, ())], {})
    return list(unit.flags)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["-gencode", "arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=sm_90", "-O3"], ["-O3"]),
        (["--threads", "4", "-t4", "--threads 4", "-Xptxas", "-O3", "--ptxas-options=-v", "-g"], ["-g"]),
        (["--compiler-options", "'-fPIC'", "-Xcompiler", "-O2,-Wall"], ["-fPIC", "-O2", "-Wall"]),
        (
            ["--fmad=false", "--fmad=true", "-ftz", "true"],
            ["-ffp-contract=off", "-fgpu-flush-denormals-to-zero"],
        ),
        (["-maxrregcount"], []),
    ],
)
def test_nvccs_flags(given, expected):
    assert mended(given) == expected


def test_clangs_flags_and_those_of_host_files_stay():
    own = ["-std=c++17", "-mllvm", "-arch=x", "-Xclang", "-keep", "-DA=--threads", "-include", "a.h"]
    assert mended(own) == own
    assert mended(["-arch", "arm64"], "c++") == ["-arch", "arm64"]
