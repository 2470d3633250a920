"""Instructions and the flaws of kernels, on real code for every family and against LLVM's disassembler."""

import random
import re
import struct

import pytest

from rocbuild.base import process
from rocbuild.binary import FormatError, read_library
from rocbuild.binary.bundles import read_code_object, split_bundles
from rocbuild.binary.elf import Elf, Span
from rocbuild.binary.encodings import family_of
from rocbuild.binary.instructions import notable_instructions
from rocbuild.binary.names import readable
from rocbuild.catalog.arches import known_gpus
from scripts.refresh_opcodes import EFFECTS
from tests.binary.samples import newest
from tests.binary.test_gpu_code import fatbin

pytestmark = [pytest.mark.compiler, pytest.mark.network]

ARCHS = ("gfx906", "gfx942", "gfx1030", "gfx1100", "gfx1201", "gfx1250")
IDLE = {"hidden_kernel": "empty", "reading_kernel": "empty", "printing_kernel": "aborts"}


@pytest.fixture(scope="module")
def library(samples):
    return samples.library("idle.hip", archs=ARCHS, toolchain=newest())


@pytest.fixture(scope="module")
def objects(library):
    (entries,) = split_bundles(Span.of(fatbin(library)))
    return {name.rpartition("-")[2]: code.read() for name, code in entries}


def flaws(arch, data):
    return {readable(name): flaw for name, flaw in read_code_object(arch, Span.of(data)).flaws.items()}


def place(data, kernel, suffix=""):
    """Where a kernel or its descriptor lies in the code object."""
    elf = Elf(Span.of(data))
    (symbol,) = (
        s for s in elf.dynamic_symbols if kernel in s.name and s.name.endswith(".kd") == bool(suffix)
    )
    return elf.at_address(symbol.value, symbol.size)


def overwritten(data, start, new):
    return data[:start] + new + data[start + len(new) :]


def test_every_known_card_has_a_family():
    assert [arch for arch in known_gpus() if not family_of(arch)] == []


def test_kernels_that_do_nothing_are_told_from_those_that_work(library):
    found = {
        code.target: {readable(k): f for k, f in code.flaws.items()} for code in read_library(library).code
    }
    assert found == dict.fromkeys(ARCHS, IDLE)


@pytest.mark.parametrize("arch", ARCHS)
def test_instructions_are_split_as_llvm_splits_them(objects, arch, tmp_path):
    (tmp_path / "code").write_bytes(objects[arch])
    listing = process.run([newest().compiler.with_name("llvm-objdump"), "-d", tmp_path / "code"], env={})
    theirs = {
        int(address, 16) + 4 * len(words.split()): next(e for e, p in EFFECTS.items() if re.match(p, name))
        for name, address, words in re.findall(r"\t(\w+).*// (\w+):((?: [0-9A-F]{8})+)", listing.output)
        if name not in ("s_code_end", "v_illegal")
    }
    elf = Elf(Span.of(objects[arch]))
    functions = [each for each in elf.symbols(2) if each.size and not each.is_data]
    ours = {
        each.value + 4 * after: effect
        for each in functions
        for after, effect in notable_instructions(
            family_of(arch), elf.at_address(each.value, each.size).read()
        ).items()
    }
    assert len(ours) > 30
    assert ours == {address: effect for address, effect in theirs.items() if effect != "plain"}


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("filling", [bytes(4), b"\xff" * 16, random.Random(0).randbytes(160)], ids=len)
def test_code_that_does_not_decode(objects, arch, filling):
    data = overwritten(objects[arch], place(objects[arch], "careful").start, filling)
    assert flaws(arch, data) == IDLE | {"careful_kernel": "damaged"}


def test_a_kernel_that_ends_before_its_stores(objects):
    data = objects["gfx906"]
    ended = overwritten(data, place(data, "careful").start, struct.pack("<II", 0xBF810000, 0xBF800000))
    assert flaws("gfx906", ended) == IDLE | {"careful_kernel": "empty"}


def test_a_kernel_that_the_runtime_cannot_find(objects):
    data = objects["gfx906"]
    blank = overwritten(data, place(data, "careful", ".kd").start, bytes(64))
    undescribed = data.replace(b"careful_kernelPfl.kd", b"careful_kernelPfl.kx", 1)
    assert flaws("gfx906", blank) == flaws("gfx906", undescribed) == IDLE | {"careful_kernel": "damaged"}


def test_code_under_another_cards_label(objects):
    with pytest.raises(FormatError, match="compiled for another GPU"):
        flaws("gfx906", objects["gfx942"])
    disguised = overwritten(objects["gfx1100"], 48, objects["gfx906"][48:52])
    assert flaws("gfx906", disguised)["careful_kernel"] == "damaged"


def test_an_unknown_instruction_set_is_not_called_sound(objects):
    assert not read_code_object("gfx1300", Span.of(objects["gfx1201"])).decoded
