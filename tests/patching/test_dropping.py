"""The patch that `--drop-failing` writes removes exactly the bindings that lose their implementation."""

import pytest

from rocbuild.errors import PatchError
from rocbuild.patching.generate import drop_sources_patch
from tests.patching.compiling import clang
from tests.patching.engines import Engine

# Enough of torch for the real compiler to check what is left, in a moment.
LIBRARY = """
namespace torch {
enum Key { kCUDA, kCPU, kMeta };
struct Library {
  template <class... T> Library& def(T...) { return *this; }
  template <class... T> Library& impl(T...) { return *this; }
};
}
#define TORCH_LIBRARY(space, m) void library_##space(torch::Library& m)
#define TORCH_LIBRARY_IMPL(space, key, m) void library_##space##key(torch::Library& m)
"""
OPS = """
void bad(int);
void good(int);
void bad_but_good(int);
void both(int);
void both(int, int);
namespace other { void bad(int); }
extern int table[4];
"""
BAD = "void bad(int) {}\nvoid both(int, int) {}\nint table[4];\nstatic void good(long) {}\n"
GOOD = (
    "void good(int) {}\nvoid bad_but_good(int) {}\nvoid both(int) {}\nnamespace other { void bad(int) {} }\n"
)
KEPT = 'm.def("kept(int x) -> ()"); m.impl("kept", torch::kCUDA, &good);'


def engine_with(folder, block="", before="", **sources):
    files = {
        "bad.cu": f'#include "ops.h"\n{BAD}',
        "good.cu": f'#include "ops.h"\n{GOOD}',
        "bindings.cpp": f'#include "ops.h"\n{before}\nTORCH_LIBRARY(_C, m) {{\n{KEPT}\n{block}\n}}\n',
        **{f"{name}.cu": f'#include "ops.h"\n{text}\n' for name, text in sources.items()},
    }
    listing = f"add_library(_C {' '.join(f'csrc/{name}' for name in files)})\n"
    files["ops.h"] = OPS
    return Engine(folder / "engine", {"CMakeLists.txt": listing} | {f"csrc/{k}": v for k, v in files.items()})


def dropping(engine, *paths):
    return engine.only(drop_sources_patch(dict.fromkeys(paths, ""), [], "drop-failing"))


def link(engine):
    """Link what the build still lists, and refuse any undefined function of the engine's own."""
    sources = [engine.root / name for name in engine.read("CMakeLists.txt")[:-2].split()[1:]]
    engine.write("torch.h", LIBRARY)
    flags = ("-DUSE_ROCM", "-shared", "-fPIC", "-nostdlib", "-fuse-ld=lld", "-Wl,--no-undefined", "-xc++")
    result = clang(*flags, "-include", engine.root / "torch.h", *sources, "-o", engine.root / "out.so")
    assert result.ok, result.output
    return (engine.root / "out.so").read_bytes()


CASES = {
    "apart": ('m.def("gone(int x) -> ()");\nm.impl("gone", torch::kCUDA,\n  &bad);', ""),
    "inferred": ('m.def("gone", &bad);', ""),
    "no-ampersand": ('m.def("gone", bad);', ""),
    "chained": ('m.def("stays", &good).def("gone", &bad).def("stays_too", &good);', ""),
    "lambda": ('m.def("gone", [](int x) { bad(x); });', ""),
    "similar-name": ('m.def("gone", &bad); m.def("stays", &bad_but_good);', ""),
    "namespace": ('m.def("gone", &bad); m.def("stays", &other::bad);', ""),
    "overloads": ('m.def("gone", (void (*)(int, int))&both); m.def("stays", (void (*)(int))&both);', ""),
    "comment": ('m.def("gone", &bad); m.def("stays(str why=\\"bad(1)\\") -> ()", /* &bad */ &good);', ""),
    "unbraced-if": ('if (&m) m.def("gone", &bad); else m.def("stays", &good);', ""),
    "macro": ("BIND(gone, bad) BIND(stays, good)", "#define BIND(name, f) m.def(#name); m.impl(#name, &f);"),
    "wrapper": ('m.def("gone", &outer);', "void inner() { bad(1); }\nvoid outer() { inner(); }"),
    "variable": ('m.def("gone", &first);', "int first() { return table[0]; }"),
    "helper": ("add(m);", 'void add(torch::Library& l) { l.def("gone", &bad); l.def("stays", &good); }'),
    "impl-block": ('m.def("gone() -> ()");', 'TORCH_LIBRARY_IMPL(_C, CUDA, m) { m.impl("gone", &bad); }'),
    "meta-left": ('m.def("gone() -> ()"); m.impl("gone", &bad); m.impl("gone", torch::kMeta, &good);', ""),
    "cpu-lost": ('m.def("gone", &bad); m.impl("kept", torch::kCPU, &bad);', ""),
}


@pytest.mark.network
@pytest.mark.compiler
@pytest.mark.parametrize("case", CASES)
def test_what_is_left_links_and_registers_every_other_op(tmp_path, case):
    engine = engine_with(tmp_path, *CASES[case])
    patches = dropping(engine, "csrc/bad.cu")
    assert (patches.dropped_ops, patches.dropped_sources) == (("_C::gone",), ("csrc/bad.cu",))
    library = link(engine.patched(patches))
    assert b"gone" not in library
    assert b"kept(int x)" in library
    assert library.count(b"stays") == "".join(CASES[case]).count("stays")


@pytest.mark.network
@pytest.mark.compiler
def test_a_caller_in_another_source_goes_but_its_neighbours_stay(tmp_path):
    block, declared = 'm.def("gone", &entry); m.def("stays", &near);', "void entry(); void near();"
    engine = engine_with(
        tmp_path, block, declared, caller="void entry() { bad(1); }\nvoid near() { both(1); }"
    )
    patches = dropping(engine, "csrc/bad.cu")
    assert patches.dropped_ops == ("_C::gone",)
    assert b"stays" in link(engine.patched(patches))


@pytest.mark.network
@pytest.mark.compiler
@pytest.mark.parametrize(("extern", "ops"), [("extern template void run<1>();", ("_C::gone",)), ("", ())])
def test_an_instantiation_is_missed_only_where_nothing_else_makes_it(tmp_path, extern, ops):
    template = f"template <int N> void run() {{}}\n{extern}\n"
    caller = f"{template}void entry() {{ run<1>(); }}"
    engine = engine_with(tmp_path, 'm.def("gone", &entry);', caller, one=f"{template}template void run<1>();")
    patches = dropping(engine, "csrc/one.cu")
    assert patches.dropped_ops == ops
    assert (b"gone" in link(engine.patched(patches))) == (not ops)


def test_the_patch_file_keeps_any_path_and_reason_as_text(tmp_path):
    path = 'csrc/odd "*" näme.cu'
    engine = Engine(tmp_path / "engine", {path: "int x;\n", 'csrc/odd "other" näme.cu': "int y;\n"})
    (patch,) = engine.only(
        drop_sources_patch({path: '\x1b[31merror: """ \\n\n[[edits]]'}, [], "drop-failing")
    ).applied
    assert patch.reason == f'{path} does not compile for ROCm: error: """ \\n [[edits]]'
    assert patch.why == f"{path} dropped"


def test_a_source_that_a_glob_finds_is_emptied(tmp_path):
    engine = engine_with(tmp_path, 'm.def("gone", &bad);')
    engine.write("CMakeLists.txt", "file(GLOB FOUND csrc/*.c*)\nadd_library(_C ${FOUND})\n")
    patches = dropping(engine, "csrc/bad.cu")
    assert patches.dropped_ops == ("_C::gone",)
    assert b"void" not in patches.overlay["csrc/bad.cu"]


def test_an_extensions_entry_point_cannot_be_dropped(tmp_path):
    with pytest.raises(PatchError, match="holds the entry point of _moe_C"):
        dropping(Engine.named("tiny", tmp_path), "csrc/moe/torch_bindings.cpp")


@pytest.mark.network
@pytest.mark.parametrize(
    ("name", "path", "ops"),
    [
        ("tiny", "csrc/moe/moe_sum_kernels.cu", ("_moe_C::moe_sum",)),
        ("vllm-0.7.3", "csrc/layernorm_kernels.cu", ("_C::fused_add_rms_norm", "_C::rms_norm")),
        ("vllm-0.35.0", "csrc/rocm/skinny_gemms_llmm1.cu", ("_rocm_C::LLMM1",)),
        ("vllm-0.35.0", "csrc/quantization/gptq/q_gemm.cu", ("_C::gptq_gemm", "_C::gptq_shuffle")),
    ],
)
def test_real_trees(tmp_path, name, path, ops):
    patches = dropping(Engine.named(name, tmp_path), path)
    assert patches.dropped_ops == ops
    assert [schema.partition("(")[0] for schema in patches.dropped_schemas.values()] == [
        op.partition("::")[2] for op in ops
    ]
    assert [file.rpartition("/")[2] for file in patches.overlay] == ["CMakeLists.txt", "torch_bindings.cpp"]


@pytest.mark.parametrize("function", ["bad", "bad(int)", "void bad(int)"])
def test_unbind_takes_names_and_the_linkers_signatures(tmp_path, function):
    engine = engine_with(tmp_path, 'm.def("gone", &bad);')
    patch = drop_sources_patch({}, [function], "drop-failing")
    assert engine.only(patch).dropped_ops == ("_C::gone",)
    with pytest.raises(PatchError, match=r"nothing binds or calls .*absent"):
        engine.only(patch.replace("bad", "absent"))
