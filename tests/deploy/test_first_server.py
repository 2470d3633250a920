"""What would stop the first server on a real card: torch's archs, its libraries, and seeing the card."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from rocbuild.base.progress import SILENT
from rocbuild.deploy import builds, smoke_test
from rocbuild.deploy.environment import InstallOptions
from rocbuild.deploy.stack_fallback import next_stack
from rocbuild.deploy.torch_archs import LACKING, check_archs
from rocbuild.errors import CheckError
from rocbuild.findings import Finding
from rocbuild.host.python import read_torch
from rocbuild.plan.model import Request
from tests.deploy.standins import ROCM_TORCH, publish
from tests.host.machines import add_cards
from tests.plan.support import plan
from tests.store.support import write_tree
from tests.toolchains import managed_rocm, share_downloads

HIP = 'int hipGetDeviceCount(int *n) { *n = getenv("HIDE") ? 0 : 1; return *n ? 0 : 100; }'
KERNEL = 'extern "C" __attribute__((global)) void kernel() {}'


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """Real libraries, under the names of those that a ROCm torch holds."""
    folder, rocm = tmp_path_factory.mktemp("libraries"), managed_rocm("6.3")

    def clang(*arguments):
        subprocess.run(
            [rocm / "llvm/bin/clang", *arguments], cwd=folder, check=True, env={"PATH": os.defpath}
        )

    clang("-shared", "-xc", os.devnull, "-Wl,-soname,libatomic.so.1", "-o", "libatomic.so.1")
    write_tree(folder, {"hip.c": f"#include <stdlib.h>\n{HIP}", "kernel.hip": KERNEL})
    clang(
        "-shared",
        "-fPIC",
        "-o",
        "libamdhip64.so",
        "hip.c",
        "-Wl,--no-as-needed,-rpath,$ORIGIN",
        "./libatomic.so.1",
    )
    for name, options in (
        ("libtorch_hip.so", ["--offload-arch=gfx906:xnack-", "--offload-arch=gfx1100"]),
        ("librccl.so", ["--offload-arch=gfx1100", "--offload-compress"]),
    ):
        launch = "-includekernel.h"
        (folder / "kernel.h").write_text(
            "struct dim3 { unsigned x, y, z; };\n"
            'extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);'
        )
        clang(
            "-shared",
            "-fPIC",
            "-nogpuinc",
            "-nogpulib",
            "-no-hip-rt",
            launch,
            *options,
            "kernel.hip",
            "-o",
            name,
        )
    return {f"torch/lib/{path.name}": path.read_bytes() for path in folder.glob("*.so")}


def summary(outcomes):
    return [each if isinstance(each, str) else (each.kind, each.severity) for each in outcomes]


@pytest.mark.compiler
def test_the_archs_are_read_from_torch_its_rocblas_and_its_rccl(libraries, tmp_path):
    kernels = {
        f"torch/lib/rocblas/library/TensileLibrary_lazy_{arch}.dat": "" for arch in ("gfx906", "gfx1030")
    }
    write_tree(tmp_path, {"torch/version.py": ROCM_TORCH.replace("6.3", "7.2"), **libraries, **kernels})
    found = {
        arch: list(check_archs(read_torch(tmp_path / "torch"), (), arch, "vllm"))
        for arch in ("gfx906", "gfx1030", "gfx1100")
    }
    assert {arch: summary(outcomes) for arch, outcomes in found.items()} == {
        "gfx906": ["found gfx906 code in torch, rocBLAS", ("rccl-failed", "warning")],
        "gfx1030": ["found gfx1030 code in rocBLAS", (LACKING, "error"), ("rccl-failed", "warning")],
        "gfx1100": ["found gfx1100 code in torch, RCCL", (LACKING, "error")],
    }
    assert "rocbuild install vllm --arch gfx906 --rocm 6.3" in found["gfx906"][1].fix


def test_what_cannot_be_read_of_torch_is_unchecked_and_fails_nothing(tmp_path):
    write_tree(tmp_path, {"version.py": ROCM_TORCH, "lib/libtorch_hip.so": "a new format"})
    unchecked = ("unchecked", "warning")
    assert summary(check_archs(read_torch(tmp_path), (), "gfx906", "vllm")) == [unchecked]
    assert summary(check_archs(read_torch(tmp_path), ["gfx942"], "gfx906", "vllm")) == [
        unchecked,
        (LACKING, "error"),
    ]


@pytest.mark.compiler
def test_libatomic_is_supplied_and_hip_must_see_a_card_that_the_driver_lists(
    libraries, cli, site, index, tmp_path, monkeypatch
):
    monkeypatch.setenv("ROCBUILD_CACHE_DIR", str(share_downloads(tmp_path / "cache").root))
    loads = "import ctypes; ctypes.CDLL(__path__[0] + '/lib/libamdhip64.so')"
    files = {"torch/__init__.py": loads, "torch/version.py": ROCM_TORCH, **libraries}
    del index.files["/rocm/torch/"]
    publish(index, "torch", "2.9.1+rocm6.3", files=files, index="rocm")
    machine = write_tree(add_cards(tmp_path / "machine", 110000), {"dev/kfd": ""})
    monkeypatch.setattr(smoke_test, "MACHINE", machine)

    assert {"HIP sees 1 card", "found gfx1100 code in torch, RCCL"} <= {
        *cli(*site.arguments("--json")).json["proven"]
    }
    mapped = site.evaluate("__import__('torch') and open('/proc/self/maps').read()")
    assert "site-packages/torch/lib/libatomic.so.1" in mapped

    monkeypatch.setenv("HIDE", "1")
    outcome = cli(*site.arguments())
    assert (outcome.code, "HIP sees none: hipGetDeviceCount returned 100" in outcome.err) == (1, True)


@pytest.mark.parametrize(
    ("handles", "expected"),
    [
        ("return [1, 2]", "amdsmi sees 2 cards"),
        ("raise AmdSmiException('DRIVER_NOT_LOADED')", ("no-card", "error")),
        ("return renamed", ("unchecked", "warning")),
    ],
)
def test_amdsmi_must_see_the_card_too(handles, expected, tmp_path):
    lines = ["class AmdSmiException(Exception): pass", "def amdsmi_init(): pass"]
    (tmp_path / "amdsmi.py").write_text("\n".join([*lines, f"def amdsmi_get_processor_handles(): {handles}"]))
    answer = smoke_test._ask(sys.executable, ("amdsmi",), {"PYTHONPATH": str(tmp_path)}, tmp_path)
    assert summary(smoke_test._judge(("amdsmi",), answer)) == [expected]


def test_strix_halo_needs_a_kernel_that_exports_cwsr_size(tmp_path, monkeypatch):
    monkeypatch.setattr(smoke_test, "MACHINE", add_cards(tmp_path, 110501))
    cards = smoke_test.offered_cards(tmp_path)
    assert summary(smoke_test._machines_faults(cards, can_ask=True)) == [("gpu-fault", "warning")]
    with (tmp_path / "sys/class/kfd/kfd/topology/nodes/1/properties").open("a") as file:
        file.write("cwsr_size 19185664\n")
    assert summary(smoke_test._machines_faults(cards, can_ask=False)) == [("unchecked", "warning")]


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("ImportError: cannot import name 'x' from 'transformers'", "--as-of"),
        ("ImportError: libnuma.so.1: cannot open shared object file: No such file or directory", "libnuma"),
        ("ImportError: /lib/libc.so.6: version `GLIBC_2.38' not found (required by /a/b.so)", "too old"),
        ("Exit status -4.", ""),
    ],
)
def test_only_a_mismatch_of_packages_is_blamed_on_their_date(error, advice):
    (finding,) = smoke_test._judge(("imports", "engine"), {"step": "engine", "failure": error})
    assert (advice in finding.fix, "--as-of" in finding.fix) == (True, advice == "--as-of")


def planned(request):
    return plan(archs=request.archs, torch=request.torch, rocm=request.rocm)


def test_a_torch_that_belies_the_tables_gives_way_to_the_next_stack(tmp_path, monkeypatch):
    def install(built, options, *_):
        if built.record.toolchain.rocm == "6.4":
            raise CheckError("failed", findings=[Finding(LACKING, "error", "no code", arch="gfx1100")])
        return options

    monkeypatch.setattr(builds, "install", install)
    monkeypatch.setattr(builds.Builds, "_make", lambda _, first, *__: SimpleNamespace(record=first))
    request = Request("aphrodite", ("gfx1100",))
    asked = InstallOptions(tmp_path, torch_index="https://h.test/rocm6.4")

    built, used = builds.Builds(request, (), planned, planned, None, SILENT).install(None, asked)

    assert (built.record.toolchain.torch, built.record.toolchain.rocm) == ("2.9.0", "6.3")
    assert (used.torch_index, used.unserved) == ("https://h.test/rocm6.3", (("2.9.0", "6.4", "gfx1100"),))


def test_the_next_stack_stays_within_what_was_typed():
    request = Request("aphrodite", ("gfx1100",), torch="2.9.0", rocm="6.4")
    with pytest.raises(CheckError, match="no other stack"):
        next_stack(request, planned(request), [("2.9.0", "6.4", "gfx1100")], planned)
