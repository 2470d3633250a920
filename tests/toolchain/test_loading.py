"""Would what the managed toolchain builds load on a machine with ROCm torch? Judged by the real libraries."""

import importlib.util
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from rocbuild.binary import read_linkage
from rocbuild.verify import verify
from tests.binary.samples import public_wheel, write_wheel
from tests.builds import BINDINGS, Site
from tests.toolchain.imports import baseline, demangled, imports, unresolved, wheel_exports
from tests.toolchain.wheels import TORCH_SONAMES, extract_library
from tests.toolchains import clang, compile_library, managed, managed_rocm
from tests.verify.support import record

pytestmark = [pytest.mark.compiler, pytest.mark.network]

TORCH = Path(importlib.util.find_spec("torch").origin).parent
CPU_TORCH = (TORCH / "lib/libc10.so", TORCH / "lib/libtorch_cpu.so")
# What the extension below takes from libc10_hip.so, which no torch without ROCm has.
HIP_ONLY = {
    "c10::cuda::CUDACachingAllocator::allocator",
    "c10::cuda::CUDAStream::query() const",
    "c10::cuda::CUDAStream::stream() const",
    "c10::cuda::CUDAStream::synchronize() const",
    "c10::cuda::ExchangeDevice(signed char)",
    "c10::cuda::GetDevice(signed char*)",
    "c10::cuda::MaybeSetDevice(signed char)",
    "c10::cuda::SetDevice(signed char, bool)",
    "c10::cuda::c10_cuda_check_implementation(int, char const*, char const*, unsigned int, bool)",
    "c10::cuda::device_count()",
    "c10::cuda::getCurrentCUDAStream(signed char)",
    "c10::cuda::getDefaultCUDAStream(signed char)",
    "c10::cuda::getStreamFromPool(bool, signed char)",
    "c10::cuda::getStreamFromPool(int, signed char)",
    "c10::cuda::setCurrentCUDAStream(c10::cuda::CUDAStream)",
}
AS_AN_ENGINE_DOES = """
#include <c10/hip/HIPGuard.h>
#include <c10/hip/HIPStream.h>

const float* read_on_stream(const at::Tensor& tensor) {
  const c10::cuda::CUDAGuard guard(tensor.device());
  return hipStreamSynchronize(c10::cuda::getCurrentCUDAStream()) ? nullptr : tensor.const_data_ptr<float>();
}
"""


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    """Built by rocbuild for the torch that the tests have."""
    site = Site.create(tmp_path_factory.mktemp("loading"), warm=False, shortcuts=False)
    site.edit(BINDINGS, '#include "registration.h"\n', f'#include "registration.h"\n{AS_AN_ENGINE_DOES}')
    built = site.build("--torch", "2.13.0", "--rocm", "7.2")
    assert built.code == 0, built.err
    return extract_library(site)


def member(wheel, name, folder):
    with zipfile.ZipFile(wheel) as archive:
        return Path(archive.extract(name, folder))


def test_every_import_resolves_but_torchs_hip_only_symbols(extension):
    toolchain = managed("7.2", "2.13.0")
    assert any("const_data_ptr" in name for name in imports(extension))
    left = unresolved(extension, *CPU_TORCH, toolchain.hip_runtime, *baseline(toolchain))
    assert demangled(left) == HIP_ONLY


def test_the_hip_only_symbols_are_those_of_torchs_own_gpu_library(extension):
    """From torch 2.11 libc10_hip.so keeps the names of libc10_cuda.so, which can be had."""
    assert demangled(imports(extension) & wheel_exports("2.13.0", "libc10_cuda.so")) >= HIP_ONLY


def test_it_needs_the_sonames_and_symbol_versions_of_a_real_rocm_extension(extension, tmp_path):
    name = "sgl_kernel/common_ops.cpython-312-x86_64-linux-gnu.so"
    real = member(public_wheel("sglang"), name, tmp_path)
    ours, theirs = read_linkage(extension), read_linkage(real)

    def gpu_and_torch(library):
        return {need for need in library.needed if need.startswith(("libamd", "libc10", "libtorch_"))}

    assert gpu_and_torch(ours) == gpu_and_torch(theirs) == {*TORCH_SONAMES, "libamdhip64.so.7"}
    from_hip = {name for name in imports(extension) if name.lstrip("_").startswith("hip")}
    assert "__hipRegisterFatBinary@hip_4.2" in from_hip
    assert from_hip <= imports(real)
    assert ours.rpaths == ()


def test_const_data_ptr_resolves_only_with_gccs_mangling(tmp_path):
    """With torch 2.9.1, where the template has an `enable_if`. That of 2.13 has none."""
    source = tmp_path / "read.cpp"
    source.write_text(
        "#include <ATen/core/TensorBase.h>\n"
        "const float* read(const at::TensorBase& tensor) { return tensor.const_data_ptr<float>(); }\n"
    )

    def const_data_ptr(toolchain):
        library = compile_library([source], tmp_path / "read.so", toolchain=toolchain)
        (name,) = (name for name in imports(library) if "const_data_ptr" in name)
        return name

    offered = wheel_exports("2.9.1", "libtorch_cpu.so")
    assert const_data_ptr(managed()) in offered
    assert const_data_ptr(replace(managed(), flags=())) not in offered


@pytest.mark.parametrize(
    ("rocm", "function", "lacked"),
    [
        ("6.3", "hipGetFuncBySymbol", None),
        ("6.3", "hipEventRecordWithFlags", "hipEventRecordWithFlags"),
        ("6.2.4", "hipMalloc", None),
        ("6.2.4", "hipEventRecordWithFlags", "hipEventRecordWithFlags"),
        ("7.0", "hipLaunchKernelExC", None),
        ("7.0", "hipStreamGetId", "hip_7.1"),
        ("7.1", "hipStreamGetId", None),
        ("7.1", "hipLibraryLoadData", "hip_7.2"),
        ("7.2", "hipLibraryLoadData", None),
    ],
)
def test_a_wheel_may_import_nothing_that_its_rocms_runtime_lacks(tmp_path, rocm, function, lacked):
    """The headers are those of the newest release of each line, so they declare all of these."""
    # The ROCm 7 line has one runtime, so only symbol versions tell its releases apart.
    runtime = managed_rocm("7.2" if rocm.startswith("7") else rocm) / "lib/libamdhip64.so"
    source, library = tmp_path / "call.c", tmp_path / "_C.so"
    source.write_text(f"void {function}(void);\nvoid call(void) {{ {function}(); }}\n")
    linked = clang("-shared", "-fPIC", "-xc", source, "-xnone", runtime, "-o", library)
    assert linked.ok, linked.output
    toolchain = {"kind": "managed", "rocm": rocm, "torch": "2.9.1", "cxx11_abi": True}
    wheel = write_wheel(tmp_path, {"demo/_C.so": library}, record=record(toolchain=toolchain))

    findings = verify([wheel], hip_runtime=runtime).findings
    messages = [finding.message for finding in findings if finding.kind == "torch-abi"]
    assert [lacked in message for message in messages] == ([True] if lacked else [])
