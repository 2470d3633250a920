"""A precompiled header is used wherever it changes nothing, and nowhere else."""

import os
import shutil

import pytest

from benchmarks.comparison import kernel_code
from tests.compiler.bench import ALL, HEADER, Bench, answer

pytestmark = pytest.mark.compiler

USER = ALL + answer("width")
CONTEXT = "#include <ATen/hip/HIPContext.h>\n"


def add_users(bench, text=USER, count=2):
    for number in range(count):
        bench.unit(f"user{number}.cpp", text)


def test_sources_share_one_header_even_with_macros_of_their_own(bench):
    add_users(bench)
    bench.unit("named.cpp", "#define UNRELATED 2\n" + ALL + answer("NAME + UNRELATED"), "-DNAME=5")
    tally = bench.compile()
    assert (tally.precompiled_headers, tally.without_header, tally.whole) == (1, [], 0)
    assert (bench.answer("user0.cpp"), bench.answer("named.cpp")) == (1, 7)


ALTERED = {
    "a macro defined first": ("#define WIDTH 8\n" + ALL + answer("width"), 8),
    "a macro from the engine's header": ('#include "settings.h"\n' + ALL + answer("width"), 9),
    "a macro tested first": (
        "#ifdef FROM_TORCH\n#define SEEN 1\n#else\n#define SEEN 2\n#endif\n" + ALL + answer("SEEN"),
        2,
    ),
    "a packing pragma": ("#pragma pack(1)\n" + ALL + answer("sizeof(Pair)"), 5),
    "a call that the header overloads": (
        "constexpr int pick(long) { return 2; }\nconstexpr int early = pick(0);\n" + ALL + answer("early"),
        2,
    ),
    "a macro tested through another": (
        "#define ALIAS FROM_TORCH\n#if ALIAS\n#define SEEN 1\n#else\n#define SEEN 2\n#endif\n"
        + ALL
        + answer("SEEN"),
        2,
    ),
    "a macro from a header outside the engine": ("#include <outside.h>\n" + ALL + answer("width"), 6),
    "a macro from a header of the toolchain's": ("#include <library.h>\n" + ALL + answer("width"), 4),
    "a call in a header outside the engine": ("#include <calls.h>\n" + ALL + answer("early"), 2),
    "a header that is read twice": ('#include "twice.h"\n#define AGAIN\n#include "twice.h"\n' + USER, 5),
    "a name that the header makes a macro": ("enum { FROM_TORCH = 7, AFTER };\n" + ALL + answer("AFTER"), 8),
    "a namespace around it": (
        "namespace inner {\n" + ALL + "}\nconstexpr int width = 3;\n" + answer("width"),
        3,
    ),
    "an include that may not happen": (
        "#if __has_builtin(__no_such_thing)\n"
        + ALL
        + "#endif\n#ifndef WIDTH\n#define WIDTH 3\n#endif\n"
        + answer("WIDTH"),
        3,
    ),
}


def test_a_source_that_the_header_would_alter_goes_without(bench, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "outside.h").write_text("#define WIDTH 6\n")
    (outside / "calls.h").write_text(
        "constexpr int pick(long) { return 2; }\nconstexpr int early = pick(0);\n"
    )
    bench.header("library.h", "#define WIDTH 4\n")
    bench.file("settings.h", "#define WIDTH 9\n")
    bench.file("twice.h", "#ifdef AGAIN\n#define WIDTH 5\n#endif\n")
    sources = {f"{name}.cpp": case for name, case in ALTERED.items()}
    for name, (text, _) in {**sources, "one.cpp": (USER, 1), "two.cpp": (USER, 1)}.items():
        bench.unit(name, text, f"-I{outside}", "-UAGAIN")
    tally = bench.compile()
    assert (sorted(tally.without_header), tally.whole) == (sorted(sources), 0)
    assert {name: bench.answer(name) for name in sources} == {name: case[1] for name, case in sources.items()}


def test_the_header_may_pass_others_of_its_library_that_it_leaves_alone(bench):
    bench.header("torch/other.h", "#pragma once\nconstexpr int other = 5;\n")
    bench.header("again.h", "#undef AGAIN\n#define AGAIN 1\n")
    bench.header("torch/all.h", "#include <again.h>\n" + HEADER)
    add_users(bench, "#include <again.h>\n#include <torch/other.h>\n" + ALL + answer("width + other"))
    assert (bench.compile().without_header, bench.answer("user0.cpp")) == ([], 6)


DEVICE_VARIABLE = """#pragma once
#define __global__ __attribute__((global))
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
static __attribute__((SPACE)) float factor = 2;
inline const void* where() { return &factor; }
"""


@pytest.mark.parametrize("space", ["constant", "device"])
@pytest.mark.parametrize("header", ['"common.h"', "<torch/all.h>"])
def test_a_device_variable_in_the_first_header_stays_a_variable(tmp_path, header, space):
    fast, ordinary = Bench(tmp_path), Bench(tmp_path, folder="ordinary")
    for bench in (fast, ordinary):
        bench.header("torch/all.h", DEVICE_VARIABLE)
        bench.file("common.h", DEVICE_VARIABLE)
        for name in "abcd":
            text = f"#include {header}\n__global__ void {name}(float* x) {{ *x *= factor; }}\n"
            bench.unit(f"{name}.hip", text, "-nogpuinc", f"-DSPACE={space}", archs=("gfx906",))
    assert fast.compile().precompiled_headers == 0
    ordinary.compile(plain=True)
    assert kernel_code(fast.build / "a.hip.o") == kernel_code(ordinary.build / "a.hip.o")


@pytest.mark.parametrize(
    "flags", [("-isystem", "../source/third"), ("-iquote../source/third",), ("-I", "../source/third")]
)
def test_the_engines_headers_are_followed_however_their_folder_is_named(bench, flags):
    bench.file("third/settings.h", "#define WIDTH 7\n")
    for name in ("a.cpp", "b.cpp"):
        bench.unit(name, '#include "settings.h"\n' + USER, *flags)
    bench.compile()
    assert bench.answer("a.cpp") == 7


def test_a_macro_on_the_command_line_that_matters_gets_its_own_header(bench):
    add_users(bench)
    bench.unit("wide.cpp", ALL + answer("width"), "-DWIDTH=4")
    tally = bench.compile()
    assert (tally.precompiled_headers, tally.whole) == (2, 0)
    assert (bench.answer("user0.cpp"), bench.answer("wide.cpp")) == (1, 4)


def test_an_engine_header_that_hides_one_of_torchs_is_still_read(bench):
    bench.header("torch/all.h", "#include <limit.h>\n")
    bench.header("limit.h", "constexpr int width = 1;\n")
    bench.file("limit.h", "constexpr int width = 6;\n")
    add_users(bench)
    assert bench.compile().precompiled_headers == 0
    assert bench.answer("user0.cpp") == 6


def test_the_error_of_a_broken_source_comes_from_the_ordinary_compile(bench):
    add_users(bench)
    bench.unit("broken.cpp", ALL + answer("missing"))
    tally, (failure,) = bench.try_compile()
    assert (failure.unit.name, tally.whole) == ("broken.cpp", 1)
    assert "undeclared identifier 'missing'" in failure.result.output


def test_a_layer_serves_only_the_sources_that_it_cannot_alter(bench):
    bench.header(
        "ATen/hip/HIPContext.h",
        "#pragma once\n#ifndef LANES\n#define LANES 64\n#endif\nconstexpr int lanes = LANES;\n",
    )
    add_users(bench, ALL + CONTEXT + answer("lanes"), count=3)
    bench.unit("narrow.cpp", ALL + "#define LANES 32\n" + CONTEXT + answer("lanes"))
    tally = bench.compile()
    assert (tally.precompiled_headers, tally.without_header, tally.whole) == (2, [], 0)
    assert (bench.answer("user0.cpp"), bench.answer("narrow.cpp")) == (64, 32)


def test_headers_outlast_their_build_folder_but_not_a_change(bench, tmp_path):
    add_users(bench)
    bench.compile()
    shutil.rmtree(bench.build.parent)
    other = Bench(tmp_path, folder="other")
    add_users(other, ALL + answer("width + 1"))
    tally = other.compile()
    assert (tally.host, tally.precompiled_headers, tally.whole) == (2, 0, 0)

    other.header("torch/all.h", HEADER.replace("WIDTH 1", "WIDTH 7"))
    tally = other.compile()
    assert (tally.precompiled_headers, tally.whole, other.answer("user0.cpp")) == (1, 0, 8)


def test_a_header_is_kept_for_a_linked_file_but_not_for_an_edit_that_hides_its_time(bench, tmp_path):
    add_users(bench)
    bench.compile()
    path = bench.store.path("toolchains", "torch") / "torch/all.h"
    before = path.stat()
    (tmp_path / "link").hardlink_to(path)
    add_users(bench, ALL + answer("width + 1"))
    assert bench.compile().precompiled_headers == 0

    path.write_text(HEADER.replace("WIDTH 1", "WIDTH 7"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert bench.compile().precompiled_headers == 1
    assert bench.answer("user0.cpp") == 8


def test_an_edit_needs_no_new_preprocessing_until_a_header_starts_to_mention_its_macro(bench):
    add_users(bench, "#define DEPTH 5\n" + ALL + answer("width"))
    bench.compile()
    add_users(bench, "#define DEPTH 5\n" + ALL + answer("width + 1"))
    kept = {path: path.stat().st_mtime_ns for path in bench.store.home.glob("header-effects/*")}
    assert bench.compile().without_header == []
    assert kept
    assert kept == {path: path.stat().st_mtime_ns for path in bench.store.home.glob("header-effects/*")}

    bench.header("depth.h", "#ifndef DEPTH\n#define DEPTH 0\n#endif\nconstexpr int width = DEPTH;\n")
    bench.header("torch/all.h", "#pragma once\n#include <depth.h>\n")
    assert sorted(bench.compile().without_header) == ["user0.cpp", "user1.cpp"]
    assert bench.answer("user0.cpp") == 6
