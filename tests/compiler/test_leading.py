"""A header of the engine's own, precompiled where several sources start with it."""

import pytest

from tests.compiler.bench import Bench, answer

pytestmark = pytest.mark.compiler

COMMON = """#pragma once
#ifndef WIDTH
#define WIDTH 1
#endif
constexpr int width = WIDTH + {};
constexpr char file[] = __FILE__;
"""


def lay_out(bench, added=0):
    bench.file("common.h", COMMON.format(added))
    bench.file("middle.h", '// with no guard\n#include "common.h"\n')
    for number in range(4):
        bench.unit(
            f"{number}.cpp",
            f'#include "{"middle.h" if number else "common.h"}"\n' + answer("width + 10 * sizeof file"),
        )
    bench.unit("wide.cpp", '#define WIDTH 5\n#include "common.h"\n' + answer("width"))


def test_the_objects_are_those_of_an_ordinary_compile_also_after_an_edit(bench, tmp_path):
    ordinary = Bench(tmp_path, folder="elsewhere")
    for added in (0, 2):
        lay_out(bench, added)
        lay_out(ordinary, added)
        tally = bench.compile()
        ordinary.compile(plain=True)
        assert (tally.precompiled_headers, tally.without_header, tally.whole) == (1, ["wide.cpp"], 0)
        assert [bench.answer(name) for name in bench.units] == [ordinary.answer(name) for name in bench.units]
        assert bench.answer("wide.cpp") == 5 + added


def test_a_cached_result_does_not_outlive_an_edit_of_the_header(bench, tmp_path):
    lay_out(bench)
    bench.compile()
    other = Bench(tmp_path, folder="elsewhere")
    lay_out(other, added=3)
    assert other.compile().cached == 0
    assert other.answer("1.cpp") == bench.answer("1.cpp") + 3
