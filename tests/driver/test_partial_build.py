"""Builds that do without some sources or kernels, and what happens to whoever calls those."""

import hashlib
import subprocess
import sys
from types import SimpleNamespace

import pytest
import tomli_w

from benchmarks.comparison import libraries
from benchmarks.schedule import Schedule
from rocbuild.base import process
from rocbuild.binary import read_library
from rocbuild.catalog.record import ModelNeeds
from rocbuild.compiler import codegen_units
from rocbuild.driver.stubs import Stubs, can_guard
from rocbuild.engines import vllm
from rocbuild.plan.gather import make_plan
from rocbuild.plan.model import Request
from rocbuild.verify import verify
from rocbuild.wheels.distribution import Distribution
from tests.builds import SOFT_CAP, Site
from tests.compiler.test_codegen_units import bench_with
from tests.toolchains import clang, managed

pytestmark = pytest.mark.compiler

NEEDS = ModelNeeds(models=("llama",), ops=("_C::silu_*",), dtypes=("float16",))
SOFT_CAP_SYMBOL = "_Z8soft_capRN2at6TensorEd"


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(vllm, "model_needs", lambda *_: NEEDS)
    return Site.create(tmp_path)


def build(site, *options):
    built = site.build("--json", *options)
    assert built.code == 0, built.out + built.err
    return built.json


def error_of_soft_cap(answer):
    """From the object that stands in for it, since the whole library needs a ROCm torch to load."""
    build_folder = answer["log"].removesuffix(".log")
    linked = clang("-shared", "rocbuild-absent.o", "-o", f"{answer['wheels'][0]}.so", cwd=build_folder)
    assert linked.ok, linked.output
    call = f"import ctypes; ctypes.CDLL({answer['wheels'][0] + '.so'!r}).{SOFT_CAP_SYMBOL}()"
    return subprocess.run([sys.executable, "-c", call], capture_output=True, text=True, check=False).stderr


def test_a_build_for_a_model_says_what_it_lacks_and_a_full_one_follows_from_the_cache(site):
    answer = build(site, "--for-model", site.engine)
    (wheel,) = answer["wheels"]
    record = Distribution.in_wheel(site.wheel()).record
    assert ".partial." in wheel
    assert (record.partial, record.for_models, record.absent_ops) == (True, NEEDS, ("_C::soft_cap",))
    assert (answer["compiles"]["left_out"], answer["ops"]) == (1, ["_C::silu_and_mul", "_C::soft_cap"])
    (library,) = map(read_library, libraries([wheel]).values())
    assert SOFT_CAP_SYMBOL in library.exports
    assert not any("soft_cap" in kernel for kernel in library.kernels)
    assert (
        "lacks _C::soft_cap. Build again with this model too, or build everything: rocbuild small"
        in error_of_soft_cap(answer)
    )

    report = verify(wheel, profile=site.profile)
    assert (report.ok, report.op_table()["_C::soft_cap"]) == (True, {"gfx906": "none"})
    assert "_C::soft_cap" in next(each.message for each in report.findings if each.kind == "partial-build")
    assert not verify(wheel, profile=site.profile, require="_C::soft_cap").ok
    assert build(site, "--locked", wheel)["wheels"] == [wheel]

    whole = build(site)
    assert (whole["absent_ops"], whole["compiles"]["device"], whole["compiles"]["host"]) == ([], {}, 0)
    assert verify(whole["wheels"], profile=site.profile).op_table()["_C::soft_cap"] == {"gfx906": "ok"}


SHARDS = """
template <int N> int shard() { return N; }
#define INSTANTIATE(N) template int shard<N>();
#define ENTRY(name) int name()
"""
GENERATING = r"""
file(WRITE csrc/generated.cu "#include \"shards.cuh\"\nENTRY(generated) { return 1; }\n")
set(TINY_EXT_SRC"""


def test_only_sources_that_are_called_into_or_register_themselves_join_those_of_the_wanted_ops(site):
    sources = {
        "shards.cuh": SHARDS,
        "called.cu": '#include "shards.cuh"\nINSTANTIATE(1)\n',
        "uncalled.cu": "#define INSTANTIATE(N) template int other<N>();\n"
        "template <int N> int other();\nINSTANTIATE(1)\n",
        "table.cu": "template <int N> struct Entry {};\ntemplate struct Entry<1>;\n",
        "named.cu": 'static const int entry = __builtin_printf("named");\nint offered() { return entry; }\n',
    }
    for name, text in sources.items():
        (site.engine / "csrc" / name).write_text(text)
    added = (f"csrc/{name}.cu" for name in ("called", "uncalled", "table", "named", "generated"))
    site.edit("CMakeLists.txt", SOFT_CAP, '" "'.join([SOFT_CAP, *added]))
    site.edit("CMakeLists.txt", "set(TINY_EXT_SRC", GENERATING)
    with (site.engine / "csrc/torch_bindings.cpp").open("a") as source:
        source.write("template <int> int shard();\nvoid also(at::Tensor& x) { soft_cap(x, shard<1>()); }\n")

    answer = build(site, "--for-model", site.engine)
    jobs = Schedule.beside(answer["log"]).by("name")
    assert (answer["absent_ops"], answer["compiles"]["left_out"]) == ([], 2)
    assert {"csrc/called.hip", "csrc/table.hip", "csrc/named.hip"} <= jobs.keys()


def test_ops_that_only_abort_are_left_out_only_for_those_archs_and_that_very_file(site):
    sha256 = hashlib.sha256((site.engine / SOFT_CAP).read_bytes()).hexdigest()
    entry = {"ops": "_C::soft_cap", "archs": "gfx90?", "file": SOFT_CAP, "sha256": sha256}
    with site.profile.open("a") as profile:
        profile.write(f"[[ops.aborting]]\n{tomli_w.dumps(entry)}")
    answer = build(site)
    assert (answer["absent_ops"], "partial" in answer["wheels"][0]) == (["_C::soft_cap"], False)
    assert "since its kernels only abort on gfx906" in error_of_soft_cap(answer)

    def planned(*archs):
        return len(make_plan(Request(str(site.profile), archs, toolchain="managed"), site.store).aborting)

    assert (planned("gfx906", "gfx908"), planned("gfx906", "gfx1100")) == (1, 0)
    site.edit(site.profile, sha256, sha256[::-1])
    assert planned("gfx906") == 0


@pytest.mark.parametrize("other", ["--plain", "--ext=_C"])
def test_for_model_goes_with_no_other_choice_of_what_is_compiled(tmp_path, other):
    site = Site.create(tmp_path, warm=False, moe=True)
    refused = site.build("--for-model", tmp_path, other)
    assert (refused.code, "--for-model cannot choose" in refused.err) == (2, True)


# HIP's side is played by a program that counts what reaches it.
LAUNCHER = """
#include <cstdio>
#include <stdexcept>
static int registered;
extern "C" {
void* __hipRegisterFatBinary(void*) { return &registered; }
void __hipUnregisterFatBinary(void*) {}
void __hipRegisterVar() {}
int __hipRegisterFunction() { return ++registered, 0; }
int __hipPopCallConfiguration() { return 0; }
int hipLaunchKernel() { return std::puts("launched"), 0; }
void _Z20__device_stub__scaleIfLi1EEvPi(int*);
void _Z20__device_stub__scaleI14__hip_bfloat16Li1EEvPi(int*);
}
int main() {
  std::printf("%d registered\\n", registered);
  _Z20__device_stub__scaleIfLi1EEvPi(nullptr);
  try {
    _Z20__device_stub__scaleI14__hip_bfloat16Li1EEvPi(nullptr);
  } catch (const std::runtime_error& error) {
    std::puts(error.what());
  }
}
"""


def test_a_kernel_that_was_left_out_raises_and_never_reaches_hip(tmp_path, monkeypatch):
    monkeypatch.setattr(codegen_units, "BYTES_PER_PART", 500)
    bench = bench_with(tmp_path)
    bench.compile(omitted_dtypes=("bfloat16",))
    ((unit, kernels),) = bench.settings.absent.items()
    workspace = SimpleNamespace(
        build=bench.build,
        log=tmp_path / "log",
        run=lambda *command: process.run(command, env={}, cwd=bench.build),
    )
    Stubs(SimpleNamespace(whole_build="rocbuild engine"), managed(), workspace).guard(unit, kernels)

    (bench.build / "main.cpp").write_text(LAUNCHER)
    linked = clang("main.cpp", unit.output, "-o", "main", cwd=bench.build)
    assert linked.ok, linked.output
    registered, launched, error = process.run([bench.build / "main"], env={}).output.splitlines()
    assert (registered, launched) == ("4 registered", "launched")
    assert "lacks the bfloat16 form of a kernel" in error
    assert error.endswith("rocbuild engine")


def test_an_object_that_launches_in_another_way_keeps_all_its_kernels():
    assert can_guard(["hipLaunchKernel", "hipFuncSetAttribute", "__hipPopCallConfiguration"])
    others = (
        "hipLaunchCooperativeKernel",
        "hipExtLaunchKernel",
        "hipOccupancyMaxActiveBlocksPerMultiprocessor",
    )
    assert not any(can_guard([name]) for name in others)
