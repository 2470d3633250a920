"""Real kernels whose descriptors are made not to fit. verify and the emulator must both refuse them."""

import struct

import msgpack
import numpy as np
import pytest

from rocbuild.binary import FormatError
from rocbuild.binary.bundles import read_code_object, split_bundles
from rocbuild.binary.elf import Elf, Span
from rocbuild.binary.kernels import described_kernels
from tests.binary.samples import SOURCES, newest
from tests.emulator.card import card
from tests.toolchains import clang

pytestmark = [pytest.mark.compiler, pytest.mark.network]

# The vector registers in one unit of a descriptor's count.
GRANULES = {"gfx906": 4, "gfx942": 8, "gfx1030": 8, "gfx1100": 8, "gfx1201": 8}
LDS, SCRATCH, RSRC3, RSRC1, PROPERTIES = 0, 4, 44, 48, 56


def compiled(folder, archs, *flags, toolchain=None):
    targets = [f"--offload-arch={arch}" for arch in archs]
    flags = ("-O2", "-nogpuinc", "-nogpulib", "--offload-device-only", *targets, *flags)
    result = clang(*flags, SOURCES / "registers.hip", "-o", folder / "bundle", toolchain=toolchain)
    assert result.ok, result.output
    (entries,) = split_bundles(Span.of((folder / "bundle").read_bytes()))
    return {name.rpartition("-")[2]: code.read() for name, code in entries}


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("registers"), GRANULES)


def flaws(arch, data):
    return read_code_object(arch, Span.of(data)).flaws


def with_field(data, kernel, offset, value, shift=0, width=32):
    elf = Elf(Span.of(data))
    (symbol,) = (each for each in elf.dynamic_symbols if each.name == f"{kernel}.kd")
    at = elf.at_address(symbol.value, symbol.size).start + offset
    word = struct.unpack_from("<I", data, at)[0] & ~((1 << width) - 1 << shift) | value << shift
    return data[:at] + struct.pack("<I", word) + data[at + 4 :]


def with_metadata(data, kernel, key, value):
    """The value must take as many bytes as the old one."""
    (old,) = (each for each in described_kernels(Elf(Span.of(data))) if each[".name"] == kernel)
    before, after = msgpack.packb(old), msgpack.packb(old | {key: value})
    assert (data.count(before), len(before)) == (1, len(after))
    return data.replace(before, after)


def granting(data, arch, kernel, vectors):
    """In the metadata too, so that only the instructions can tell."""
    data = with_field(data, kernel, RSRC1, vectors // GRANULES[arch] - 1, width=6)
    if arch == "gfx942":
        data = with_field(data, kernel, RSRC3, vectors // 4 - 1, width=6)
    return with_metadata(data, kernel, ".vgpr_count", vectors)


def emulated(arch, data, kernel):
    gpu = card().use(arch)
    module, values, slot = gpu.load(data), gpu.copy([0, 0, 3, 0], np.int32), gpu.copy([0], np.uint64)
    assert gpu.launch_from(module, "pick", 1, 1, slot) is None
    return gpu.launch_from(module, kernel, 1, 1, values, slot)


@pytest.mark.parametrize("arch", GRANULES)
def test_as_compiled_every_kernel_fits(objects, arch):
    assert flaws(arch, objects[arch]) == {}
    for kernel in ("own", "range", "scalar", "direct", "nested", "recursive", "pointer"):
        assert emulated(arch, objects[arch], kernel) is None


@pytest.mark.parametrize("arch", GRANULES)
@pytest.mark.parametrize(
    ("kernel", "needs"), [("own", 64), ("range", 72), ("direct", 56), ("nested", 56), ("pointer", 72)]
)
def test_too_few_vector_registers(objects, arch, kernel, needs):
    enough, fewer = (granting(objects[arch], arch, kernel, count) for count in (needs, needs - 8))
    assert (flaws(arch, enough), emulated(arch, enough, kernel)) == ({}, None)
    assert flaws(arch, fewer) == {kernel: "registers"}
    fault = emulated(arch, fewer, kernel)
    assert (fault["kind"], fault["unchecked"]) == ("register", False)
    assert f"grants only {needs - 8} vector registers" in fault["message"]


def test_too_few_scalar_registers(objects):
    fewer = with_field(objects["gfx906"], "scalar", RSRC1, 6, shift=6, width=4)
    fewer = with_metadata(fewer, "scalar", ".sgpr_count", 56)
    assert flaws("gfx906", fewer) == {"scalar": "registers"}
    assert "grants only 56 scalar registers" in emulated("gfx906", fewer, "scalar")["message"]


def test_a_call_through_a_pointer_in_code_object_version_4(tmp_path):
    data = compiled(tmp_path, ["gfx906"], "-mcode-object-version=4")["gfx906"]
    assert flaws("gfx906", data) == {}
    assert flaws("gfx906", granting(data, "gfx906", "pointer", 64)) == {"pointer": "registers"}


def test_the_newest_compilers_kernels_fit(tmp_path):
    newer = compiled(tmp_path, ["gfx906", "gfx950", "gfx1151", "gfx1250"], toolchain=newest())
    assert [flaws(arch, data) for arch, data in newer.items()] == [{}] * 4


def test_a_description_that_the_card_or_the_code_contradicts(objects):
    data = objects["gfx906"]
    wave_32 = with_field(data, "own", PROPERTIES, 1, shift=10, width=1)
    for changed, flaw in (
        (with_metadata(data, "own", ".wavefront_size", 32), "waves"),
        (wave_32, "waves"),
        (with_metadata(wave_32, "own", ".wavefront_size", 32), "waves"),
        (with_metadata(data, "own", ".vgpr_count", 65), "registers"),
        (with_field(data, "own", LDS, 1 << 20), "memory"),
        (with_field(data, "own", LDS, 65537), "memory"),
        (with_metadata(data, "own", ".group_segment_fixed_size", 4), "memory"),
        (with_metadata(data, "own", ".private_segment_fixed_size", 4), "memory"),
        (with_metadata(data, "own", ".max_flat_workgroup_size", 2048), "threads"),
    ):
        assert flaws("gfx906", changed) == {"own": flaw}
    assert flaws("gfx906", with_field(data, "own", LDS, 65536)) == {}
    assert "waves of 32 lanes" in emulated("gfx906", wave_32, "own")["message"]


@pytest.mark.parametrize("version", [2, 7, 99])
def test_an_unknown_code_object_version(objects, version):
    data = objects["gfx906"][:8] + bytes([version - 2]) + objects["gfx906"][9:]
    with pytest.raises(FormatError, match=f"unknown code object version {version}"):
        flaws("gfx906", data)
    with pytest.raises(AssertionError, match=f"unknown code object version {version}"):
        card().use("gfx906").load(data)
