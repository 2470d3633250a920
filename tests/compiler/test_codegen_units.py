"""Code generation in parts, with parts so small that a few lines of source make several."""

import shutil

import pytest

from benchmarks.comparison import differing_kernels, kernel_code
from benchmarks.schedule import Schedule
from rocbuild.compiler import codegen_units
from rocbuild.compiler.timeline import TimedJob
from tests.compiler.bench import Bench

pytestmark = pytest.mark.compiler

# Without HIP's headers, which take longer than all the rest.
KERNELS = """
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
struct __hip_bfloat16 { short bits; };
extern "C" __device__ int printf(const char*, ...);
__device__ int counter;
static __device__ int own;
static __device__ const int table[] = {3, 1, 4, 1, 5, 9, 2, 6};
__device__ __attribute__((INLINING)) int pick(int at) { return table[at & 7] + COUNT; }
template <class T, int N> __global__ void scale(int* out) {
  __attribute__((shared)) int row[N + 1];
  row[*out] = pick(out[N]) * sizeof(T);
  out[1] = row[out[2]];
}
#define ALL(T) template __global__ void scale<T, 1>(int*); template __global__ void scale<T, 2>(int*);
ALL(float) ALL(_Float16) ALL(__hip_bfloat16)
"""


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(codegen_units, "BYTES_PER_PART", 500)


def bench_with(
    root, *flags, folder="one", count="counter++", inlining="always_inline", archs=("gfx906",), **options
):
    bench = Bench(root, folder=folder, **options)
    bench.unit(
        "scale.hip", KERNELS, "-nogpuinc", f"-DCOUNT={count}", f"-DINLINING={inlining}", *flags, archs=archs
    )
    return bench


def code(bench):
    return kernel_code(bench.build / "scale.hip.o")


@pytest.mark.parametrize("rocm", [(), ("7.2", "2.13.0")], ids=["ROCm 6", "ROCm 7"])
def test_each_kernel_is_that_of_an_ordinary_compile(tmp_path, rocm):
    fast, ordinary, other = (
        bench_with(tmp_path, folder=folder, count=count, archs=("gfx1100", "gfx906"), rocm=rocm)
        for folder, count in (("fast", "counter++"), ("ordinary", "counter++"), ("other", "counter--"))
    )
    tally = fast.compile()
    assert (tally.parts, tally.device, tally.whole) == (12, {"gfx1100": 1, "gfx906": 1}, 0)
    assert (ordinary.compile(plain=True).whole, other.compile(plain=True).whole) == (1, 1)
    assert len(code(fast)) == 12
    assert code(fast) == code(ordinary)
    assert len(differing_kernels(code(fast), code(other))) == 6


def test_the_comparison_follows_calls(tmp_path):
    one, other = (bench_with(tmp_path, folder=n, count=n, inlining="noinline") for n in ("1", "2"))
    one.compile(plain=True), other.compile(plain=True)
    assert len(differing_kernels(code(one), code(other))) == 6


WIDE = """
static __device__ int wide(volatile int* row) {
  int held[60];
  _Pragma("unroll") for (int at = 0; at < 60; at++) held[at] = row[at];
  _Pragma("unroll") for (int at = 0; at < 60; at++) row[at] = held[59 - at];
  return held[0];
}
using Function = int (*)(volatile int*);
"""
# What LLVM decides for a whole module, with the number of parts that it leaves.
TIES = {
    "a function pointer": (
        "__global__ void choose(Function* slot) { *slot = wide; }\n"
        "__global__ void apply(Function* slot, int* out) { *out = (*slot)(out); }\n",
        7,
    ),
    "a table of functions": (
        "__device__ Function functions[] = {wide};\n"
        "__global__ void apply(int* out) { *out = functions[*out](out); }\n",
        0,
    ),
    "a function that one caller would inline": (
        "#define FOUR(x) x x x x\n"
        "static __device__ void large(volatile int* p) {\n"
        "  FOUR(FOUR(FOUR(FOUR(FOUR(p[1] = p[2] * p[3];))))) }\n"
        "template <class T> __global__ void call(T* out) { large((int*)out); }\n"
        "template __global__ void call(float*); template __global__ void call(_Float16*);\n",
        7,
    ),
    "an argument that is constant for each caller": (
        "static __device__ __attribute__((noinline)) int times(int a, int b) { return a * b; }\n"
        "template <class T> __global__ void call(T*, int* out) { *out = times(*out, sizeof(T)); }\n"
        "template __global__ void call(float*, int*); template __global__ void call(_Float16*, int*);\n",
        7,
    ),
    "shared memory in a function": (
        "static __device__ __attribute__((noinline)) int swap(int at) {\n"
        "  __attribute__((shared)) int row[8]; row[at] = at; return row[at ^ 1]; }\n"
        "template <class T> __global__ void call(T*, int* out) { *out = swap(*out); }\n"
        "template __global__ void call(float*, int*); template __global__ void call(_Float16*, int*);\n",
        0,
    ),
    "a constant whose address is compared": (
        "static __device__ const int mark[2] = {1, 2};\n"
        "__global__ void put(const int** slot) { *slot = mark; }\n"
        "__global__ void check(const int** slot, _Float16* out) { *out = *slot == mark; }\n",
        0,
    ),
}


@pytest.mark.parametrize("rocm", [(), ("7.2", "2.13.0")], ids=["ROCm 6", "ROCm 7"])
@pytest.mark.parametrize(("text", "count"), TIES.values(), ids=TIES)
def test_what_ties_kernels_together_is_not_divided(tmp_path, text, count, rocm):
    fast, ordinary = (Bench(tmp_path, folder=folder, rocm=rocm) for folder in ("fast", "ordinary"))
    for bench in (fast, ordinary):
        flags = ("-nogpuinc", "-DCOUNT=0", "-DINLINING=always_inline")
        bench.unit("scale.hip", KERNELS + WIDE + text, *flags, archs=("gfx906",))
    tally = fast.compile()
    ordinary.compile(plain=True)
    assert (tally.parts, tally.whole) == (count, 0)
    assert code(fast) == code(ordinary)


LOOPING = """
#define __device__ __attribute__((device, noinline))
__device__ int before(int at) { asm volatile(".fill %c0, 4, 0xBF800000" :: "n"(SHIFT)); return at; }
__device__ int looping(volatile int* row) {
  int sum = 0;
  while (*row) {
    _Pragma("unroll") for (int at = 1; at < 5; at++) sum += row[at] * FACTOR;
  }
  return sum;
}
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
extern "C" __attribute__((global)) void first(int* out) { *out = before(*out); }
extern "C" __attribute__((global)) void second(int* out) { *out = looping(out); }
"""


def test_the_comparison_passes_over_the_padding_before_a_loop_and_nothing_in_it(tmp_path):
    def compiled(shift, factor):
        bench = Bench(tmp_path, folder=f"{shift}-{factor}")
        bench.unit(
            "scale.hip", LOOPING, "-nogpuinc", f"-DSHIFT={shift}", f"-DFACTOR={factor}", archs=("gfx1100",)
        )
        bench.compile(plain=True)
        return code(bench)

    one = compiled(1, 77)
    assert differing_kernels(one, compiled(4, 77)) == ["first"]
    assert differing_kernels(one, compiled(1, 79)) == ["second"]


def test_the_bytes_do_not_depend_on_the_number_of_jobs_or_the_folder(tmp_path):
    one, many = bench_with(tmp_path / "a"), bench_with(tmp_path / "b" / "deeper", folder="other")
    assert one.compile(jobs=1).parts == many.compile(jobs=5).parts == 6
    assert one.object("scale.hip") == many.object("scale.hip")


def test_a_full_build_compiles_only_the_parts_that_another_left_out(tmp_path):
    partial = bench_with(tmp_path)
    assert partial.compile(omitted_dtypes=("bfloat16",)).parts == 4
    (absent,) = partial.settings.absent.values()
    assert ["bfloat16" in kernel for kernel in absent] == [True, True]
    assert absent.isdisjoint(name for _, name in code(partial))

    assert partial.compile().parts == 2
    assert absent < {name for _, name in code(partial)}
    shutil.rmtree(partial.build.parent)
    tally = bench_with(tmp_path).compile()
    assert (tally.parts, tally.device, tally.cached) == (0, {}, 2)


@pytest.mark.parametrize(
    ("count", "flags"),
    [("own++", ()), ("counter++", ("-g",)), ('printf("%d",at)', ("-mprintf-kind=buffered",))],
    ids=["a variable that each part would copy", "debug information", "a table of formats"],
)
def test_what_cannot_be_divided_stays_in_one_piece(tmp_path, count, flags):
    bench = bench_with(tmp_path, *flags, count=count)
    tally = bench.compile()
    assert (tally.parts, tally.whole, len(code(bench))) == (0, 0, 6)


def test_the_timeline_has_each_part_between_the_front_end_and_the_host_pass(tmp_path):
    bench = bench_with(tmp_path)
    bench.compile()
    schedule = Schedule(bench.settings.timeline.jobs)
    chain = [job.kind for job in schedule.longest_chain() if job.kind not in ("cache", "bundle")]
    assert chain == ["device", "optimise", "listing", "part", "link", "host"]
    assert schedule.wall(1) == pytest.approx(schedule.cpu)
    assert schedule.wall(16) == pytest.approx(sum(job.cpu_seconds for job in schedule.longest_chain()))
    assert 0 < schedule.wall(16) < schedule.cpu


def test_a_free_core_takes_the_job_of_highest_priority():
    jobs = [TimedJob("host", "", seconds, priority, ()) for seconds, priority in ((1, 2), (1, 1), (4, 0))]
    assert (Schedule(jobs).wall(2), Schedule(jobs[::-1]).wall(3)) == (5, 4)
