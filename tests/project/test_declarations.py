"""What a file declares, and the ops that it binds."""

import pytest

from rocbuild.project.cpp.bindings import read_blocks
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.macros import Macros


def read(text):
    return File.alone("a.cu", text, Macros({"TORCH_EXTENSION_NAME": "_C"}))


@pytest.mark.parametrize(
    ("code", "kind", "name"),
    [
        ("void f(int a = g(1));", "prototype", "f"),
        ("std::tuple<int, std::function<void(int)>> f() { return {}; }", "function", "f"),
        ("template <int N = (1 > 0)> __global__ void __launch_bounds__(N) f(int) {}", "function", "f"),
        ("[[nodiscard]] auto f() noexcept(true) -> decltype(g()) {}", "function", "f"),
        ("void f(std::vector<int> v = {}) {}", "function", "f"),
        ("Page::Page(int a) : b{a}, c(a) {}", "function", "Page"),
        ("bool operator==(A, A) {}", "function", "operator"),
        ("template <class T> struct alignas(16) S : Base<T> { void f() {} };", "type", "S"),
        ("enum class E : int { a };", "type", "E"),
        ("typedef struct { int a; } T;", "type", "T"),
        ("using T = void (*)(int);", "type", "T"),
        ("static const int table[2] = {1, 2};", "variable", "table"),
        ("auto f = [](int) { return 1; };", "variable", "f"),
        ("REGISTER(f)", "macro", "REGISTER"),
    ],
)
def test_a_declaration_has_its_kind_name_and_extent(code, kind, name):
    first, second = read(f"{code}\nint next;").declarations
    assert (first.kind, first.name, first.start, first.end, second.name) == (kind, name, 0, len(code), "next")


def test_scopes_and_linkage():
    text = 'namespace a::b { void C::f() {} namespace { void g() {} } } extern "C" { static void h() {} }'
    assert [(found.scope, found.name, found.internal) for found in read(text).declarations] == [
        (("a", "b", "C"), "f", False),
        (("a", "b", ""), "g", True),
        ((), "h", True),
    ]


def test_a_prototype_and_its_definition_have_the_same_parameters():
    prototype, definition = read(
        "void f(const torch::Tensor&, unsigned int, std::optional<at::Tensor> const& b = {});"
        "void f(at::Tensor const& a, unsigned int n, const c10::optional<torch::Tensor>& bias) {}"
    ).declarations
    assert prototype.parameters == definition.parameters == ("Tensor", "unsigned int", "optional Tensor")


def test_a_macros_use_declares_what_it_expands_to():
    file = read("#define MAKE(name) void name##_op() {}\nMAKE(relu)")
    assert [(found.kind, found.name) for found in file.declarations] == [
        ("macro", "MAKE"),
        ("function", "relu_op"),
    ]


BINDINGS = """
#define CONCAT_(a, b) a##b
#define CONCAT(a, b) CONCAT_(a, b)
#define TORCH_LIBRARY_EXPAND(NAME, MODULE) TORCH_LIBRARY(NAME, MODULE)
static void more(torch::Library& library) { library.def("helped", &helped); }
TORCH_LIBRARY_EXPAND(CONCAT(TORCH_EXTENSION_NAME, _ops), m) {
  m.def("norm(Tensor! out,"  // a comment
        "     float eps) -> ()", {tag});
  // m.def("commented() -> ()");
#if 0
  m.def("disabled() -> ()");
#endif
  more(m);
}
STABLE_TORCH_LIBRARY_IMPL(_C_ops, Meta, m) { m.impl("norm", TORCH_BOX(&norm_meta)); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("plain", &plain); }
"""


def test_bindings():
    assert [
        (block.is_torch, found.op, found.defines, found.schema, found.implementation, found.key)
        for block in read_blocks([read(BINDINGS)])
        for found in block.bindings
    ] == [
        (True, "_C_ops::norm", True, "norm(Tensor! out, float eps) -> ()", "", ""),
        (True, "_C_ops::norm", False, "", "TORCH_BOX(&norm_meta)", "Meta"),
        (False, "_C::plain", True, "", "&plain", ""),
        (True, "_C_ops::helped", True, "", "&helped", ""),
    ]
