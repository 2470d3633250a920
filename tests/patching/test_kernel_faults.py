"""Faults in kernels, planted in the example and in a real release, before the real compiler."""

import re

import pytest

from rocbuild.base import process
from rocbuild.binary import read_library
from rocbuild.errors import PatchError
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import blank
from rocbuild.project.cpp.macros import Macros
from tests.patching.compiling import compile_kernel
from tests.patching.engines import Engine

pytestmark = [pytest.mark.network, pytest.mark.compiler]

PLANTED = "csrc/planted.cu"
BOTH_WAVES = ("gfx1100", "gfx906")
CHECK = ("-fsyntax-only", "--offload-device-only")
LISTING = ("-S", "-emit-llvm", "-O1", "-o", "-")
USES_MACRO = """#include <cuda_runtime.h>
#include "cuda_compat.h"
extern "C" __launch_bounds__(4 * WARP_SIZE) __global__ void planted(int* out) {
  static constexpr int kWarps = 256 / WARP_SIZE;
  __shared__ int sums[kWarps];
  *out = 1000 + sizeof(sums) / sizeof(int);
}
void launch(int* out) {
  constexpr int kLanes = WARP_SIZE;
  static constexpr int kThreads = 4 * kLanes;
  static_assert(kThreads <= 256);
  [&] { planted<<<1, kThreads>>>(out); }();
}
"""


@pytest.fixture(params=["tiny", "vllm-0.7.3"])
def engine(request, tmp_path):
    return Engine.named(request.param, tmp_path)


@pytest.fixture
def tiny(tmp_path):
    return Engine.named("tiny", tmp_path)


def passes(engine, rocm, archs=BOTH_WAVES):
    """The LLVM code of the host and of each arch, from one run of the compiler."""
    folder = engine.root / "passes"
    folder.mkdir()
    options = ("-c", "-O1", "-save-temps=obj", "-o", folder / "planted.o")
    result = compile_kernel(engine, PLANTED, *options, archs=archs, rocm=rocm)
    assert result.ok, result.output
    return {name: next(folder.glob(f"*{name}*.s")).read_text() for name in ("host", *archs)}


def stored(assembly):
    return {int(number, 16) for number in re.findall(r"v_\w*mov_b32\w* v\d+, (0x3[ef]\w)\b", assembly)}


def test_both_wave_sizes_in_one_build(engine):
    """The example's macro gives the host 32; the release's gives it 64, and is no constant on ROCm 7."""
    engine.add_source(PLANTED, USES_MACRO)
    patched = engine.patched(engine.select(archs=BOTH_WAVES, rocm="7.2"))
    before = compile_kernel(engine, PLANTED, *LISTING, "--offload-host-only", archs=BOTH_WAVES, rocm="7.2")
    assert "hipDeviceGetAttribute" not in before.output
    after = passes(patched, "7.2")
    assert stored(after["gfx906"]) == {1004}
    assert stored(after["gfx1100"]) == {1008}
    assert ".max_flat_workgroup_size: 256" in after["gfx906"]
    assert ".max_flat_workgroup_size: 128" in after["gfx1100"]
    assert "hipDeviceGetAttribute" in after["host"]


def test_a_hosts_assertion_on_the_wave_size_becomes_a_check_at_run_time(tiny):
    """The program's own stand-ins for two HIP calls play a card of either wave size."""
    card = """
    static int lanes;
    hipError_t hipGetDevice(int*) { return hipSuccess; }
    hipError_t hipDeviceGetAttribute(int* n, hipDeviceAttribute_t, int) { *n = lanes; return hipSuccess; }
    int main(int, char** words) { lanes = atoi(words[1]); launch(); }
    """
    launch = 'void launch() {\n  static_assert(WARP_SIZE == 64, "It sums 64 lanes.");\n}'
    tiny.add_source(PLANTED, f'#include <hip/hip_runtime.h>\n#include "cuda_compat.h"\n{launch}\n{card}')
    patched, program = tiny.patched(tiny.select(archs=BOTH_WAVES)), tiny.root / "program"
    compiled = compile_kernel(patched, PLANTED, "--offload-host-only", "-no-hip-rt", "-o", program)
    assert compiled.ok, compiled.output
    assert process.run([program, "64"], env={}).ok
    refused = process.run([program, "32"], env={})
    assert f"{PLANTED} does not support this card's wave size. It sums 64 lanes." in refused.output


def test_on_rocm_6_the_host_launches_for_the_wrong_wave_until_patched(tmp_path):
    engine = Engine.named("vllm-0.7.3", tmp_path)
    engine.add_source(PLANTED, '#include "cuda_compat.h"\nint lanes() { return WARP_SIZE; }\n')
    patched = engine.patched(engine.select(archs=("gfx1100",)))
    for tree, lanes in ((engine, 64), (patched, 32)):
        host = compile_kernel(tree, PLANTED, *LISTING, "--offload-host-only", archs=("gfx1100",))
        assert f"ret i32 {lanes}\n" in host.output


@pytest.mark.parametrize("builtin", ["warpSize", "__AMDGCN_WAVEFRONT_SIZE"])
def test_a_named_constant_from_a_builtin(tiny, builtin):
    constant = f"namespace tiny {{ constexpr int kWave = {builtin}; }}"
    tiny.add_source(
        PLANTED, USES_MACRO.replace('#include "cuda_compat.h"', constant).replace("WARP_SIZE", "tiny::kWave")
    )
    patched = tiny.patched(tiny.select(archs=BOTH_WAVES, rocm="7.2"))
    assert builtin in compile_kernel(tiny, PLANTED, *CHECK, rocm="7.2").output
    after = passes(patched, "7.2")
    assert (stored(after["gfx906"]), stored(after["gfx1100"])) == ({1004}, {1008})
    assert "hipDeviceGetAttribute" in after["host"]


def test_the_real_topk_launcher_names_kernels_that_both_wave_sizes_have(tmp_path):
    engine, path = Engine.named("vllm-0.7.3", tmp_path), "csrc/moe/topk_softmax_kernels.cu"
    # Only the fused kernel and its launcher: the rest needs torch and hipCUB, which take minutes.
    file = File.alone(path, engine.read(path), Macros())
    heavy = ("moeSoftmax", "moeTopK", "topkGatingSoftmaxKernelLauncher", "topk_softmax")
    spans = [(found.start, found.end) for found in file.declarations if found.name in heavy]
    spans += [(d.start, d.end) for d, _ in file.directives if d.argument.startswith("<")]
    use = "auto launcher = &vllm::moe::topkGatingSoftmaxLauncherHelper<256, 4>;"
    engine.write(path, f"#include <cuda_runtime.h>\n#include <cfloat>\n{blank(file.text, spans)}\n{use}\n")
    patched = engine.patched(engine.select(archs=BOTH_WAVES))

    def lacking(tree):
        out = tree.root / "topk.so"
        result = compile_kernel(tree, path, "-O1", "-shared", "-no-hip-rt", "-o", out, archs=BOTH_WAVES)
        assert result.ok, result.output
        library = read_library(out)
        assert len(library.host_kernels) == 1
        return [code.target for code in library.bundles[0] if not library.host_kernels <= code.kernels]

    assert lacking(engine) == ["gfx1100"]
    assert lacking(patched) == []


@pytest.mark.parametrize(
    ("code", "archs", "rocm"),
    [
        ("__global__ void k(int* x) { for (int i = 0; i < warpSize; ++i) *x += i; }", BOTH_WAVES, "7.2"),
        ("#define LANES warpSize\n__global__ void k(int* x) { *x = LANES; }", BOTH_WAVES, "7.2"),
        ("int lanes(cudaDeviceProp* p) { return p->warpSize + (*p).warpSize; }", BOTH_WAVES, "7.2"),
        ("int lanes() { int warpSize = 1; return warpSize; }", BOTH_WAVES, "7.2"),
        ("constexpr int kLanes = warpSize;", ("gfx906", "gfx942"), "6.3"),
        ('#include "cuda_compat.h"\nint lanes() { return WARP_SIZE; }', ("gfx1100",), "7.2"),
        ("#ifndef USE_ROCM\nconstexpr int kLanes = warpSize;\n#endif", BOTH_WAVES, "7.2"),
        ("__device__ int f(int x) { return __shfl_sync(0xffffffffffffffffull, x, 0); }", BOTH_WAVES, "7.2"),
        ("template <class T> __device__ T unused(T x) { return __shfl_sync(-1, x, 0); }", BOTH_WAVES, "7.2"),
        ("typedef __hip_bfloat16 nv_bfloat16;\nnv_bfloat16 value;", BOTH_WAVES, "7.2"),
    ],
)
def test_sound_kernels_are_left_alone(tiny, code, archs, rocm):
    tiny.add_source(PLANTED, f"{code}\n")
    assert tiny.select(archs=archs, rocm=rocm).overlay == {}


@pytest.mark.parametrize(
    "code",
    [
        "template <int N> __global__ void k() {}\nvoid launch() { k<warpSize><<<1, 1>>>(); }",
        "\nstruct Shape { static constexpr int kLanes = warpSize; };",
    ],
)
def test_a_host_that_needs_a_constant_cannot_serve_both_wave_sizes(tiny, code):
    tiny.add_source(PLANTED, f"{code}\n")
    assert tiny.select(archs=("gfx906",), rocm="7.2").ids == ("warp-size",)
    with pytest.raises(PatchError, match=r"csrc/planted\.cu:2 needs one wave size") as error:
        tiny.select(archs=BOTH_WAVES, rocm="7.2")
    assert "separate wheels" in error.value.fix
