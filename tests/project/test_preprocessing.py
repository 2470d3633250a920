"""Macros, conditions and includes, where some macros are unknown."""

import pytest

from rocbuild.project.cpp.directives import Reach
from rocbuild.project.cpp.files import File, read_unit
from rocbuild.project.cpp.macros import Macros, parse_definition


def rocm():
    return Macros({"USE_ROCM": "1", "VERSION": "60300"}, ["__CUDA_ARCH__"])


@pytest.mark.parametrize(
    ("condition", "truth"),
    [
        ("defined(USE_ROCM) && !defined __CUDA_ARCH__", True),
        ("__CUDA_ARCH__ >= 800", False),
        ("VERSION / 10000 == 6 && VERSION % 10000 > 0x10UL", True),
        ("1 + 2 * 3 == 7 && (1 + 2) * 3 == 9 && 3 - 2 - 1 == 0", True),
        ("UNKNOWN", None),
        ("UNKNOWN || USE_ROCM", True),
        ("UNKNOWN && !USE_ROCM", False),
        ("defined(UNKNOWN) && USE_ROCM", None),
        ("__has_include(<cuda.h>) || USE_ROCM", True),
        ("1 << 2", None),
        ("1 / 0", None),
        ("(1", None),
        ("", None),
    ],
)
def test_conditions(condition, truth):
    assert rocm().holds(condition) is truth


@pytest.mark.parametrize(
    ("definitions", "text", "expanded"),
    [
        (["A B", "B 2"], 'A "A" AB', '2 "A" AB'),
        (["A A + B", "B A"], "A", "A + A"),
        (["F(x) [x]"], "F + F(g(1, 2))", "F + [g(1, 2)]"),
        (["F (x)"], "F(1)", "(x)(1)"),
        (["S(x) #x", "N 1"], "S(N)", '"N"'),
        (["S(x) # x"], "S(name)", '"name"'),
        (["P(a, b) a ## b", "CAT(a, b) P(a, b)", "N _C"], "P(N, _ops) CAT(N, _ops)", "N_ops _C_ops"),
        (["V(f, ...) f(__VA_ARGS__)"], "V(g, 1, 2)", "g(1, 2)"),
    ],
)
def test_expansion(definitions, text, expanded):
    macros = Macros()
    for definition in definitions:
        macros.define(*parse_definition(definition))
    assert macros.expand(text) == expanded


@pytest.mark.parametrize(
    ("text", "certain", "possible"),
    [
        ("#ifndef USE_ROCM\nA\n#else\nB\n#endif\nC", "BC", "BC"),
        ("#if X\nA\n#elif USE_ROCM\nB\n#else\nC\n#endif", "", "AB"),
        ("#if 0\n#if 1\nA\n#else\nB\n#endif\n#endif\nC", "C", "C"),
        ("#ifndef GUARD\n#define GUARD\nA\n#endif", "A", "A"),
        ("#if X\n#define Y\n#endif\n#ifdef Y\nA\n#endif", "", "A"),
        ("#undef USE_ROCM\n#ifdef USE_ROCM\nA\n#endif", "", ""),
        ("  #  if 1 && /* why */ \\\n 0\nA\n#endif\n/*\n#if 0\n*/ B", "B", "B"),
        ("#endif\n#else\nA", "A", "A"),
    ],
)
def test_which_code_is_compiled(text, certain, possible):
    file = File.alone("a.cu", text, rocm())
    assert "".join(file.code.split()) == possible
    assert "".join(letter for letter in "ABC" if letter in file.certain.split()) == certain


def test_branches_that_each_open_a_brace_count_once():
    text = "#if X\nvoid f(int) {\n#else\nvoid f(long) {\n#endif\n}\nvoid g() {}"
    assert [found.name for found in File.alone("a.cu", text, rocm()).declarations] == ["f", "g"]


def test_includes_are_followed_once_and_their_macros_count():
    files = {
        "a.cpp": '#include "b.h"\n#if FROM_B\n#include <yes.h>\n#else\n#include <no.h>\n#endif',
        "b.h": '#include "b.h"\n#define FROM_B 1\n#ifdef X\n#include <maybe.h>\n#endif',
    }
    unit = read_unit(
        "a.cpp", rocm(), files.get, lambda _, found: found.header if found.header in files else None
    )
    assert [(found.header, found.reach, [path for path, _ in found.chain]) for found in unit.includes] == [
        ("b.h", Reach.ALWAYS, ["a.cpp"]),
        ("b.h", Reach.ALWAYS, ["a.cpp", "b.h"]),
        ("maybe.h", Reach.MAYBE, ["a.cpp", "b.h"]),
        ("yes.h", Reach.ALWAYS, ["a.cpp"]),
    ]
