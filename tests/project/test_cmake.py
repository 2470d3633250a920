"""The one CMake reader, against the real CMake where that has an answer."""

import itertools
import os

import pytest

from rocbuild.base import process
from rocbuild.driver import tools
from rocbuild.project.cmake import Script
from rocbuild.project.cpp.directives import Reach
from rocbuild.project.listing import Configured, Listed, Listing, cmake_listing, follow_cmake
from rocbuild.project.tree import Tree
from tests.host.machines import write

KNOWN = {"YES_": "ON", "NO_": "x-NOTFOUND", "LANG": "HIP", "ROCM": "7.2.4"}
SURE, MAYBE = Reach.ALWAYS, Reach.MAYBE


def branching(condition):
    return f"if({condition})\nmessage(then)\nelse()\nmessage(else)\nendif()\n"


def said(text):
    return [call.arguments[0] for call in Script({"a": text}.get, KNOWN).run("a").calls]


def test_conditions_come_out_as_in_the_real_cmake(tmp_path):
    terms, joints = ("YES_", "NO_", "NOT YES_", "(NO_ OR YES_)"), ("AND", "OR")
    conditions = [" ".join(words) for words in itertools.product(terms, joints, terms, joints, terms)]
    conditions += ['LANG STREQUAL "HIP"', '"${LANG}" STREQUAL CUDA', 'LANG MATCHES "CUDA|HIP"']
    conditions += ["ROCM VERSION_GREATER_EQUAL 7.14", "DEFINED LANG"]
    (tmp_path / "a").write_text(text := "".join(map(branching, conditions)))
    defines = (f"-D{name}={value}" for name, value in KNOWN.items())
    real = process.run([tools.cmake(), *defines, "-P", tmp_path / "a"], env={"PATH": os.defpath})
    assert said(text) == real.output.split()


@pytest.mark.parametrize(
    ("condition", "reached"),
    [
        ("SOME_OPTION", "then else"),
        ("SOME_OPTION AND NO_", "else"),
        ("SOME_OPTION OR YES_", "then"),
        ('"$ENV{X}" STREQUAL "1"', "then else"),
        ("EXISTS /opt/rocm", "then else"),
    ],
)
def test_conditions_have_three_values(condition, reached):
    assert said(branching(condition)) == reached.split()


@pytest.mark.parametrize(
    "text",
    ["include(a)\ninclude(a)", "endif()\nelse()\n)", "if(((\n", 'set(A "', "set()", "set(A ${A} ${A})" * 40],
)
def test_a_malformed_script_still_ends(text):
    assert Script({"a": f"set(B 1)\n{text}"}.get, {}).run("a").values("B") == ("1",)


def listing_of(folder, text, **variables):
    files = {"CMakeLists.txt": text, "k/a.cu": "", "k/b.cu": "", "k/CMakeLists.txt": "add_library(sub b.cu)"}
    files["cmake/More.cmake"] = "list(APPEND S k/b.cu)"
    tree = Tree(write(folder, files), files)
    return cmake_listing(follow_cmake(tree, "", variables), tree)


@pytest.mark.parametrize(
    ("steps", "b", "complete"),
    [
        ("list(APPEND S k/b.cu)\nlist(REMOVE_DUPLICATES S)", SURE, True),
        ("list(APPEND S k/b.cu)\nlist(REMOVE_ITEM S k/b.cu)", None, True),
        ("if(CUDA_FOUND)\nlist(APPEND S k/b.cu)\nendif()", None, True),
        ("if(HIP_FOUND OR WIN32 AND WIN32)\nlist(APPEND S k/b.cu)\nendif()", None, True),
        ("if(OPTION)\nlist(APPEND S k/b.cu)\nendif()", MAYBE, True),
        ("file(GLOB S k/*.cu)", SURE, True),
        ("add_subdirectory(k)", SURE, True),
        ("foreach(name b)\nlist(APPEND S k/${name}.cu)\nendforeach()", None, False),
        ("set(T b.cu)\nlist(TRANSFORM T PREPEND k/)\nlist(APPEND S ${T})", None, False),
        ("find_sources(T)\nlist(APPEND S ${T})", None, False),
        ("function(more)\ntarget_sources(_C PRIVATE k/b.cu)\nendfunction()\nmore()", None, False),
        ("macro(more)\nlist(APPEND S ${B})\nendmacro()\nmore()", None, False),
        ("function(probe R)\nendfunction()\nprobe(T)\nlist(APPEND T x.h)\nlist(APPEND S ${T})", None, False),
        (
            "set(W ON)\nmacro(off)\nset(W OFF)\nendmacro()\noff()\nif(W)\nset(S ${S} k/b.cu)\nendif()",
            MAYBE,
            True,
        ),
        ("list(APPEND S $<$<BOOL:ON>:k/b.cu>)", None, False),
        ("include(More)", SURE, True),
    ],
)
def test_a_source_is_listed_surely_perhaps_or_out_of_sight(tmp_path, steps, b, complete):
    text = f"set(S k/a.cu)\n{steps}\ndefine_extension_target(_C SOURCES ${{S}} COMPILE_FLAGS ${{FLAGS}})"
    listing = listing_of(tmp_path, text)
    reaches = {path: listed.reach for path, listed in listing.sources.items()}
    assert ("k/a.cu" in reaches, reaches.get("k/b.cu"), listing.complete) == (True, b, complete)


def test_downloads_are_named_unless_a_variable_turns_them_off(tmp_path):
    text = """
    if(DEFINED ENV{LOCAL})
      FetchContent_Declare(kernels SOURCE_DIR $ENV{LOCAL})
    else()
      FetchContent_Declare(kernels GIT_REPOSITORY https://example.invalid/k.git)
    endif()
    file(DOWNLOAD ${SOMEWHERE} table.bin)
    function(fetch)
      FetchContent_Declare(inner URL https://example.invalid/i.zip)
    endfunction()
    fetch()
    if(CUDA_FOUND)
      FetchContent_Declare(cutlass URL https://example.invalid/c.zip)
    endif()
    """

    def downloads(**variables):
        return [(each.what, each.reach) for each in listing_of(tmp_path, text, **variables).downloads]

    assert downloads() == [
        ("kernels from https://example.invalid/k.git", MAYBE),
        ("a file", SURE),
        ("inner from https://example.invalid/i.zip", MAYBE),
    ]
    assert downloads(**{"ENV{LOCAL}": "/copy", "FETCHCONTENT_SOURCE_DIR_INNER": "/copy"}) == [
        ("a file", SURE)
    ]


def test_the_configured_build_corrects_a_guess_at_the_unpatched_tree():
    built = Listed("_C", SURE, {"FAST": "1"})
    configured = Configured(("_C",), {"kept.cu": built, "unseen.cu": built}, guessed=("kept.cu", "cuda.cu"))
    guess = dict.fromkeys(["kept.cu", "cuda.cu", "dropped.cu"], Listed("_C", MAYBE))
    corrected = configured.correct(
        Listing({"_C": SURE, "_xqa_C": MAYBE}, guess | {"x.cu": Listed("_xqa_C", MAYBE)})
    )
    assert corrected == Listing({"_C": SURE}, dict.fromkeys(["kept.cu", "unseen.cu", "dropped.cu"], built))
