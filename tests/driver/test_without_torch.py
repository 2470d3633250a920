"""An engine that scikit-build-core builds, and that links HIP and hipBLAS with no torch between."""

import ctypes
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.comparison import libraries
from rocbuild.binary import read_library
from rocbuild.verify import verify
from rocbuild.wheels.distribution import Distribution
from tests.builds import Site
from tests.toolchains import share_downloads

pytestmark = pytest.mark.compiler

ENGINE = Path(__file__).parents[1] / "data/torchless"
PROFILE = ENGINE / "torchless.toml"
WITH_AVX2 = "torchless/lib/glibc-hwcaps/x86-64-v3/libcpu.so"


def built_in(folder):
    site = Site(ENGINE, PROFILE, share_downloads(folder / "cache"), folder / "dist")
    built = site.build()
    assert built.code == 0, built.err
    return site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return built_in(tmp_path_factory.mktemp("torchless"))


def test_the_wheel_names_no_torch_and_holds_each_library_once(site):
    wheel = Distribution.in_wheel(site.wheel())
    assert wheel.version.startswith("1.0+rocm72.gfx906")
    assert "-py3-none-manylinux_" in site.wheel().name
    assert (list(wheel.requirements), wheel.record.toolchain.torch) == ([], "")
    found = libraries([site.wheel()])
    assert sorted(found) == [WITH_AVX2, "torchless/lib/libcpu.so", "torchless/lib/libgpu.so"]
    gpu = read_library(found["torchless/lib/libgpu.so"])
    assert {"libcpu.so", "libamdhip64.so.7", "libhipblas.so.3"} <= {*gpu.needed}
    assert (gpu.rpaths, gpu.archs) == (("$ORIGIN",), ("gfx906",))


def test_host_code_is_for_any_cpu_with_a_copy_for_newer_ones(site):
    found = libraries([site.wheel()])
    assert [("with_avx2" in read_library(path).exports) for _, path in sorted(found.items())] == [
        True,
        False,
        False,
    ]
    assert (
        ctypes.CDLL(str(found["torchless/lib/libcpu.so"])).answer() == 42
    )  # from the back end's own settings


def test_its_record_repeats_the_same_bytes_in_another_folder(site, tmp_path):
    other = Site(ENGINE, PROFILE, share_downloads(tmp_path / "a much deeper/cache"), tmp_path / "dist")
    again = other.build("--locked", site.wheel())
    assert again.code == 0, again.err
    assert other.wheel().read_bytes() == site.wheel().read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ('exports = "start"', 'exports = "stop"', "export-missing"),
        ("libhipblas.so.*", "librocblas.so.*", "library-missing"),
        ('"libgpu.so"', '"libother.so"', "library-missing"),
        ('kernels = "add_one"', 'kernels = "add_two"', "kernel-missing"),
        ('kernels = "add_one"', 'kernels = "for_other_cards"', "kernel-stub"),
        ('"libgpu.so"', '"libcpu.so"', "no-kernel-image"),
    ],
)
def test_verify_holds_the_libraries_to_the_profile(site, tmp_path, old, new, kind):
    (tmp_path / "other.toml").write_text(PROFILE.read_text().replace(old, new))
    report = verify(site.wheel(), profile=tmp_path / "other.toml")
    assert kind in {finding.kind for finding in report.findings if finding.severity == "error"}


def test_verify_passes_it_only_for_the_card_that_it_was_built_for(site):
    assert verify(site.wheel(), profile=PROFILE).findings == ()
    assert not verify(site.wheel(), profile=PROFILE, archs="gfx1100").ok


@pytest.mark.parametrize(
    ("options", "said"),
    [(("--torch", "2.9.1"), "not built against torch"), (("--install",), "uses no torch")],
)
def test_what_needs_a_torch_is_refused(site, options, said):
    refused = site.build(*options)
    assert (refused.code, said in refused.err) == (2, True)


def test_an_edit_of_pyproject_reaches_the_metadata_and_the_libraries(site, tmp_path):
    engine = shutil.copytree(ENGINE, tmp_path / "engine")
    copy = replace(site, engine=engine, profile=engine / PROFILE.name, dist=tmp_path / "before")
    assert copy.build().code == 0
    copy.edit("pyproject.toml", 'version = "1.0"', 'version = "1.0"\ndependencies = ["numpy>=2"]')
    copy.edit("pyproject.toml", '"42"', '"43"')
    copy = replace(copy, dist=tmp_path / "after")
    assert copy.build().code == 0
    assert list(map(str, Distribution.in_wheel(copy.wheel()).requirements)) == ["numpy>=2"]
    assert ctypes.CDLL(str(libraries([copy.wheel()])["torchless/lib/libcpu.so"])).answer() == 43
