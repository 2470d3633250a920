"""Code for CUDA alone is patched, hipified and compiled, and in the emulator computes what CUDA defines."""

import ctypes
import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch

from rocbuild.patching.compatibility import FOLDER
from tests.emulator.card import card
from tests.patching.compiling import hipify
from tests.patching.engines import Engine

pytestmark = [pytest.mark.network, pytest.mark.compiler]

FIXTURES = Path(__file__).parents[1] / "data/cuda"
# gfx942 has FP8 formats of its own.
ARCHS = {"6.3": ("gfx906", "gfx1100"), "7.2": ("gfx942", "gfx1100")}
AS_TORCH = (
    "-std=c++17",
    "-D__HIP_NO_HALF_OPERATORS__",
    "-D__HIP_NO_HALF_CONVERSIONS__",
    "-DTORCH_HIP_VERSION=700",
)


@pytest.fixture(scope="module", params=["6.3", pytest.param("7.2", marks=pytest.mark.engine)])
def library(request, tmp_path_factory):
    rocm, folder = request.param, tmp_path_factory.mktemp("cuda")
    files = {f"csrc/{path.stem}.cuh": path.read_text() for path in FIXTURES.iterdir()}
    if rocm == "6.3":  # hipCUB takes longer to compile than all the rest.
        del files["csrc/cub.cuh"]
    everything = "".join(f'#include "{Path(name).name}"\n' for name in sorted(files))
    engine = Engine.for_cuda(folder, everything, files)
    patches = engine.select(archs=ARCHS[rocm], rocm=rocm)
    assert patches.findings == ()
    assert patches.needing_selftest == ("cuda-guards", "warp-32")
    patched = engine.patched(patches)
    assert patched.select(archs=ARCHS[rocm], rocm=rocm).overlay == {}
    source, headers = hipify(patched, "csrc/kernels.cu", rocm), f"-isystem{patched.root / FOLDER}"
    return rocm, card(rocm).compile(source, folder / "all.so", ARCHS[rocm], *AS_TORCH, headers)


@pytest.fixture(params=[0, 1], ids=["wave64", "wave32"])
def run(request, library):
    rocm, loaded = library
    emulated = card(rocm).use(ARCHS[rocm][request.param])

    def run(kernel, values, dtype, columns=1):
        given, out = emulated.copy(values), emulated.copy(np.zeros((len(values), columns), dtype))
        threads = min(len(values), 128)
        assert emulated.launch(loaded, kernel, len(values) // threads, threads, given, out) is None
        return out.copy()

    return run


def test_warps_have_32_lanes(run, library):
    values = np.random.default_rng(0).integers(0, 1000, 128, np.int32)
    x, lanes, thread = values.reshape(4, 32), np.arange(32), np.arange(128).reshape(4, 32)
    bits, odd = 1 << lanes, x % 2 == 1
    eights = values.reshape(16, 8)
    expected = {
        "broadcast": x[:, [3]],
        "long_literal": x[:, [3]],
        "segments": x[:, lanes // 8 * 8 + 1],
        "up": x[:, np.where(lanes >= 2, lanes - 2, lanes)],
        "down": x[:, np.where(lanes < 30, lanes + 2, lanes)],
        "sum": x.sum(1, keepdims=True),
        "ballot": (odd @ bits)[:, None],
        "any_all": np.array([[1], [3], [0], [1]]),
        "active": odd * x[range(4), odd.argmax(1)][:, None],
        "match": (x[:, :, None] % 5 == x[:, None, :] % 5) @ bits,
        "reduce": x.sum(1, keepdims=True),
        "reduce_halves": values.reshape(8, 16).max(1).repeat(16).reshape(4, 32),
        "lane": thread // 32 * 100 + lanes,
        "tile_sum": x.sum(1, keepdims=True),
        "labeled": ((x[:, :, None] % 5 == x[:, None, :] % 5) * x[:, None, :]).sum(2),
        "tile_scan": (eights.cumsum(1) - eights).reshape(4, 32),
        "from_macro": x.diagonal()[:, None],
    }
    if library[0] == "7.2":
        expected["cub_scan"] = x.cumsum(1)
    results = {name: run(name, values, np.int64).reshape(4, 32) for name in expected}
    assert [name for name in expected if (results[name] != expected[name]).any()] == []


def test_guards_select_what_works(run, library):
    assert run("guarded", np.int32([41]), np.int32, 10).tolist() == [[42] * 10]
    assert library[1].on_host(ctypes.c_int(41)) == -1


FORMATS = (torch.float8_e4m3fn, torch.float8_e5m2)


def decoded(codes, dtype):
    return torch.from_numpy(np.ascontiguousarray(codes)).view(dtype).float().numpy()


def test_fp8_has_cudas_formats(run):
    codes = np.arange(256, dtype=np.uint8)
    exact = np.stack([decoded(codes, dtype) for dtype in FORMATS], 1)
    np.testing.assert_array_equal(run("from_fp8", codes, np.float32, 2), exact)

    # Each value, each tie between two, and the floats on either side of those.
    ties = (exact + np.roll(exact, 1, 0)) / 2
    ties[[0, 1, 2, 3], 0] = 464, 480, 61440, -1e30
    values = np.concatenate([exact, ties, np.nextafter(ties, 1e38), np.nextafter(ties, -1e38)]).ravel()
    out = run("to_fp8", values.astype(np.float32), np.uint8, 6)
    for column in range(6):
        dtype = FORMATS[column % 2]
        largest = torch.finfo(dtype).max
        expected = torch.from_numpy(values).clamp(-largest, largest).to(dtype).float().numpy()
        if column == 0:
            expected[abs(values) > 464] = np.nan
        if column == 1:
            expected = np.where(abs(values) >= 61440, np.copysign(np.inf, values), expected)
        np.testing.assert_array_equal(decoded(out[:, column], dtype), expected)


def test_bfloat16_rounds_each_way_and_only_once(run):
    big = 1 << 40
    step = big >> 7
    cases = {
        1: (1, 1, 1, 1),
        257: (256, 256, 256, 258),
        259: (260, 258, 258, 260),
        -257: (-256, -256, -258, -256),
        big + step // 2 + 1: (big + step, big, big, big + step),
        -(1 << 63): (-(1 << 63),) * 4,
    }
    assert run("to_bfloat16", np.int64(list(cases)), np.float32, 4).tolist() == list(
        map(list, cases.values())
    )
    most = (1 << 31) - 1
    cases = {2.5: (2, 2, 2, 3), -1.5: (-2, -1, -2, 0), 1e20: (most, most, most, 65535), np.nan: (0, 0, 0, 0)}
    assert run("from_bfloat16", np.float32(list(cases)), np.int32, 4).tolist() == list(
        map(list, cases.values())
    )


def rounded(exact, way):
    """To a float32: up, down, or with a `way` of 0 towards zero."""
    way = way or (-1 if exact > 0 else 1)
    nearest = np.float32(exact)
    return np.nextafter(nearest, way * np.inf) if (exact - Fraction(float(nearest))) * way > 0 else nearest


def test_directed_rounding_is_exact(run):
    values = np.float32([1e18, 1e-18, -1e18, 1e-18, 3, -1, 4, 2, *np.random.default_rng(0).normal(size=56)])
    exact = [Fraction(float(value)) for value in values]
    for index, row in enumerate(run("directed", values, np.float32, 9)):
        a, b = exact[index], exact[index ^ 1]
        results = (a + b, a + b, a - b, a * b, a * b, a / b, a * b + a, 1 / a, Fraction(math.sqrt(abs(a))))
        assert list(row) == list(map(rounded, results, (-1, 1, 0, -1, 0, 1, -1, 0, 1)))


def test_packed_bytes_and_the_projects_own_macro(run):
    words = np.random.default_rng(0).integers(0, 1 << 32, 128, np.uint32)
    a, b = words.view(np.uint8).reshape(-1, 4), np.uint8([0x01, 0xFF, 0x80, 0x7F])
    signed_a, signed_b = a.view(np.int8).astype(int), b.view(np.int8).astype(int)
    dots, unsigned_dots, differences, greater, own, sums, sizes = run("packed", words, np.uint32, 7).T.copy()
    assert (sums == abs(a.astype(int) - b).sum(1)).all()
    assert (sizes.view(np.uint8).reshape(-1, 4) == abs(signed_a)).all()
    assert (dots.view(np.int32) == signed_a @ signed_b + 5).all()
    assert (unsigned_dots == a.astype(int) @ b + 5).all()
    assert (differences.view(np.int8).reshape(-1, 4) == (signed_a - signed_b).clip(-128, 127)).all()
    assert (greater.view(np.uint8).reshape(-1, 4) == (a > b) * 255).all()
    assert (own == 7).all()


def test_half_atomics_and_arithmetic(run):
    out = run("halves", np.float32([1, 2, -4, 8] * 16), np.float16).ravel()
    assert out[:8].tolist() == [0, 112, 176, 64, 0, -np.inf, 0, 1]
    out = run("bfloat16s", np.float32([1, 2, -4, 8] * 16), np.uint16).ravel()
    assert (out[:4].astype(np.uint32) << 16).view(np.float32).tolist() == [176, 64, 0, 112]
