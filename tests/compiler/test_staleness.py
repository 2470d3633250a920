"""Whatever can change an object is never served from the cache."""

import subprocess
from pathlib import Path

import pytest

from tests.compiler.bench import ALL, HEADER, answer
from tests.store.support import write_tree
from tests.toolchains import managed

pytestmark = pytest.mark.compiler

SOURCE = ALL + '#include "own.h"\n' + answer("width + OWN + FLAG")


def add_units(bench, flag=100):
    for name in ("a.cpp", "b.cpp"):
        bench.unit(name, SOURCE, f"-DFLAG={flag}")


@pytest.fixture
def built(bench):
    bench.file("own.h", "#define OWN 10\n")
    add_units(bench)
    assert bench.compile().host == 2
    assert bench.answer("a.cpp") == 111
    return bench


def test_nothing_changed(built):
    tally = built.compile()
    assert (tally.cached, tally.host, tally.precompiled_headers) == (2, 0, 0)


CHANGES = {
    "the engine's header": (lambda bench: bench.file("own.h", "#define OWN 20\n"), 121),
    "a precompiled header": (
        lambda bench: bench.header("torch/all.h", HEADER.replace("WIDTH 1", "WIDTH 2")),
        112,
    ),
    "a flag": (lambda bench: add_units(bench, flag=200), 211),
}


@pytest.mark.parametrize(("change", "expected"), CHANGES.values(), ids=CHANGES)
def test_a_change_reaches_the_object(built, change, expected):
    change(built)
    built.compile()
    assert built.answer("a.cpp") == expected


def either(probe):
    return f"#if {probe}\n#define V 2\n#else\n#define V 1\n#endif\n"


# The start of a source, and the file whose arrival changes V from 1 to 2. `near` is searched before `far`.
NEW_FILES = {
    "suffix": ("#include <tile.def>\n", "source/near/tile.def"),
    "no_suffix": ("#include <tile>\n", "source/near/tile"),
    "beside": ('#include "sub/user.h"\n', "source/sub/beside.tpp"),
    "generated": ("#include <generated.h>\n", "build/gen/generated.h"),
    "outside": ("#include <outside.h>\n", "OUTSIDE/outside.h"),
    "computed": ("#define NAME <computed.h>\n#include NAME\n", "source/near/computed.h"),
    "computed_beside": ('#define NAME "quoted.h"\n#include NAME\n', "source/quoted.h"),
    "continued": ("# /* here */ include \\\n <continued.h>\n", "source/near/continued.h"),
    "forced": ("", "build/forced.h"),
    "probed": (either('__has_include("tuned.tpp")'), "source/tuned.tpp"),
    "probed_above": (either('__has_include("../above.h")'), "above.h"),
    "probed_outside": (either("__has_include(<deep/er.h>)"), "OUTSIDE/deep/er.h"),
    "wrapped": ('#include "has.h"\n' + either("ALSO(<wrapped.h>)"), "source/near/wrapped.h"),
    "probed_after_a_mark": ("\ufeff" + either('__has_include("marked.h")'), "source/marked.h"),
    "probed_over_lines": (either('/* a\n b */ __has_include("long.h")'), "source/long.h"),
    "probed_by_alias": ("#define HAS __has_include\n" + either('HAS("alias.h")'), "source/alias.h"),
    "probed_by_part": ("#define HAS(x) __has_include(<x>)\n" + either("HAS(part.h)"), "source/near/part.h"),
    "probed_by_macro": ("#define NAME <named.h>\n" + either("__has_include(NAME)"), "source/near/named.h"),
}


def test_a_new_file_reaches_the_sources_that_would_find_it_and_no_others(bench, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "not yet"
    folders = ("-I", str(outside), "-Igen", "-I../source/near", "-idirafter", "../source/far")
    for name, (start, path) in NEW_FILES.items():
        if "probed" not in name and name != "wrapped":
            bench.file(f"far/{Path(path).name}", "#define V 1\n")
        forced = ("-include", "forced.h") if name == "forced" else ()
        bench.unit(f"{name}.cpp", start + answer("V"), *folders, *forced)
    bench.file("sub/user.h", '#include "beside.tpp"\n')
    bench.file("has.h", "#define HAS(name) __has_include(name)\n#define ALSO(x) HAS(x)\n")
    bench.unit("apart.cpp", "#include <stddef.h>\n" + answer("3"), *folders[3:])
    bench.file("near/keep", "")
    bench.compile()
    assert {bench.answer(f"{name}.cpp") for name in NEW_FILES} == {1}
    assert bench.compile().host == 3  # no name can be told from a macro

    added = [bench.build.parent / path.replace("OUTSIDE", str(outside)) for _, path in NEW_FILES.values()]
    for path in added:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("#define V 2\n")
    assert bench.compile().cached == 1
    assert {name: bench.answer(f"{name}.cpp") for name in NEW_FILES} == dict.fromkeys(NEW_FILES, 2)

    for path in added:
        path.unlink()
    bench.compile()
    assert {name: bench.answer(f"{name}.cpp") for name in NEW_FILES} == dict.fromkeys(NEW_FILES, 1)


def test_a_header_that_is_saved_just_after_it_was_read_leaves_no_result(bench, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "value.h").write_text("#define V 1\n")
    save = f"case $* in *-dependency-file*) echo '#define V 2' > {outside}/value.h; esac"
    (outside / "clang++").write_text(f'#!/bin/sh\n{managed().compiler} "$@" || exit\n{save}\n')
    (outside / "clang++").chmod(0o755)
    bench.unit("a.cpp", "#include <value.h>\n" + answer("V"), f"-I{outside}", compiler=outside / "clang++")
    for expected in (1, 2):
        bench.compile()
        assert bench.answer("a.cpp") == expected


@pytest.mark.parametrize("change", ["rm value/value.h", "mv value old && mv new value", "ln -sfn new link"])
def test_a_header_that_is_taken_away_during_the_run_is_named(bench, tmp_path_factory, change):
    outside = write_tree(tmp_path_factory.mktemp("outside"), {"value/value.h": "", "new/value.h": ""})
    (outside / "link").symlink_to("value")
    bench.unit("a.cpp", "#include <value.h>\n", f"-I{outside}/link")
    bench.compile()
    assert bench.settings.includes.changed() == []
    subprocess.run(change, shell=True, cwd=outside, check=True)
    assert bench.settings.includes.changed()


def test_a_file_that_only_the_assembler_reads_reaches_the_gpu_code(bench):
    kernel = (
        "struct dim3 { unsigned x, y, z; };\n"
        'extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);\n'
        '__attribute__((global)) void f() { asm(".incbin \\"../source/blob\\""); }'
    )
    bench.unit("a.hip", kernel, "-nogpuinc", archs=("gfx906",))
    for text in ("before..", "after..."):
        bench.file("blob", text)
        bench.compile()
        assert text.encode() in bench.object("a.hip")


def test_another_compiler_shares_nothing(built):
    built.identity = "another clang"
    tally = built.compile()
    assert (tally.cached, tally.precompiled_headers) == (0, 1)
