"""Which guards on CUDA's version are rewritten, which stay, and which stop the build."""

import pytest

from rocbuild.catalog.profile import BuildSettings
from rocbuild.errors import PatchError
from rocbuild.project.layout import detect_layout
from tests.patching.engines import Engine
from tests.patching.engines import select as select_in

PTX = 'asm("add.s32 %0, %0, 1;" : "+r"(x));'
KNOWS_ROCM = "#ifdef USE_ROCM\n#endif\n"


def kernel(body, before=""):
    return f"{before}\n__global__ void k(int* out, int x) {{\n{body}\n}}\n"


def device(body, before=""):
    return kernel("*out = f(x);", f"{before}\n__device__ int f(int x) {{\n{body}\n}}")


def select(folder, code):
    return Engine.for_cuda(folder, code).select(names=["cuda-guards"])


@pytest.mark.parametrize("project", ["", KNOWS_ROCM], ids=["cuda", "ported"])
@pytest.mark.parametrize(
    ("code", "rewritten"),
    [
        (kernel("#if __CUDA_ARCH__ >= 700\n*out = x * x;\n#endif"), "#if defined(__HIP_DEVICE_COMPILE__)"),
        (
            kernel("#if __CUDA_ARCH__ < 700\nreturn;\n#endif\n*out = x;"),
            "#if !defined(__HIP_DEVICE_COMPILE__)",
        ),
        (kernel("#if CUDART_VERSION < 9000\n*out = 0.f;\n#else\n*out = x;\n#endif"), "#if 0"),
        (kernel('#if CUDA_VERSION < 9000\nprintf("no");\n#else\n*out = x;\n#endif'), "#if 0"),
        (device("#if CUDA_VERSION >= 9000\nreturn -x;\n#else\nreturn x;\n#endif"), "#if 1"),
        (device("#if CUDA_VERSION >= 9000\nreturn -x;\n#else\nreturn T{};\n#endif"), "#if 1"),
        (device("#if CUDA_VERSION >= 9000\nreturn -x;\n#endif\nreturn __float2half(0.0f);"), "#if 1"),
        (device("#if CUDA_VERSION < 9000\nreturn static_cast<T>(0);\n#endif\nreturn -x;"), "#if 0"),
        (
            device(
                "#ifdef A\nreturn 2 * x;\n#elif CUDA_VERSION > 9000\nreturn -x;\n#else\nreturn 0;\n#endif"
            ),
            "#elif 1",
        ),
        (
            device("#if defined(A) || CUDA_VERSION < 9000\nreturn 0;\n#endif\nreturn -x;"),
            "(A) || 12080 < 9000",
        ),
        (
            device(
                "if constexpr (kOld) { return 0; } else return -x;",
                "constexpr bool kOld = CUDA_VERSION < 9000;",
            ),
            "constexpr (0)",
        ),
        (
            device(
                "if (!NEW) __trap();\nreturn x;",
                "#if CUDA_VERSION > 9000\n#define NEW 1\n#else\n#define NEW 0\n#endif",
            ),
            "if (0)",
        ),
        (
            device("return g(x);", "#if CUDA_VERSION > 9000\n__device__ int g(int x) { return -x; }\n#endif"),
            "#if 1",
        ),
        (
            "void f() { each([] __device__(int& x) {\n#if __CUDA_ARCH__ > 700\nx++;\n#endif\n}); }",
            "#if defined",
        ),
        (kernel("*out = f(CUDA_VERSION >= 11000 ? x * 2 : 0, x);"), "f(1?"),
        (kernel("*out = NEW ? x * 2 : 0;", "#define NEW (CUDA_VERSION >= 11000)"), "= 1?"),
        (
            kernel("if (is_new()) *out = x;", "constexpr bool is_new() { return CUDA_VERSION > 9000; }"),
            "if (1)",
        ),
        (
            kernel("bool ok = CUDA_VERSION >= 11000 && x;\nif (!ok) return;\n*out = x;"),
            "if (!( 12080 >= 11000 && x))",
        ),
        (
            kernel("BODY;", "#if CUDA_VERSION > 9000\n#define BODY *out = x\n#else\n#define BODY\n#endif"),
            "#if 1",
        ),
        (
            kernel(
                "*out = Twice<int>::of(x);",
                "template <class T> struct Twice { static __device__ T of(T) { return 0; } };\n"
                "#if __CUDA_ARCH__ >= 800\n"
                "template <> struct Twice<int> { static __device__ int of(int x) { return -x; } };\n#endif",
            ),
            "#if defined",
        ),
        ("#if CUDA_VERSION < 11000\n#error too old\n#endif\n", "#if 0"),
        ('void f() { TORCH_CHECK(CUDA_VERSION >= 11000, "too old"); }', 'TORCH_CHECK(1, "too old")'),
        (
            'void f() {\n#if CUDA_VERSION < 11000\nAT_ERROR("too old");\n#else\nk<<<1, 1>>>();\n#endif\n}',
            "#if 0",
        ),
        (
            "void f() { switch (t) {\n#if CUDART_VERSION\ncase 1: return g();\n#endif\ndefault: throw t; }}",
            "#if 1",
        ),
    ],
)
def test_a_stub_gives_way_to_cudas_branch(tmp_path, project, code, rewritten):
    patches = select(tmp_path, project + code)
    assert rewritten in patches.overlay["csrc/kernels.cu"].decode()
    assert (patches.findings, patches.needing_selftest) == ((), ("cuda-guards",))


@pytest.mark.parametrize(
    "code",
    [
        device("#if __CUDA_ARCH__ >= 350\nreturn __ldg(&x);\n#else\nreturn *&x;\n#endif"),
        device(f"#if __CUDA_ARCH__ >= 800\n{PTX}\n#else\nx += 1;\n#endif\nreturn x;"),
        device(f"#if __CUDA_ARCH__ >= 800\nif (x) {{ {PTX} return x; }}\n#endif\nreturn x + 1;"),
        device(f"#if __CUDA_ARCH__ >= 900\n{PTX}\n#endif\nreturn x + 1;"),
        device("#if CUDA_VERSION >= 11000\nreturn true;\n#else\nreturn false;\n#endif"),
        device("#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800\nreturn 0;\n#else\nreturn -x;\n#endif"),
        kernel('#if __CUDA_ARCH__ >= 800\nasm volatile("griddepcontrol.wait;");\n#endif\n*out = x;'),
        kernel(
            "*out = STAGES;", "#if __CUDA_ARCH__ >= 800\n#define STAGES 4\n#else\n#define STAGES 2\n#endif"
        ),
        f"__device__ int unused(int x) {{\n#if __CUDA_ARCH__ >= 800\n{PTX}\n#endif\nreturn x; }}",
        "void f() {\n#if CUDA_VERSION >= 11000\ncudaStreamSetAttribute(a, b, c);\n#endif\n}",
        device(f"#if __CUDA_ARCH__ >= 700\n{PTX}\nreturn x;\n#else\nreturn __ballot(1);\n#endif"),
        kernel("*out = CUDA_VERSION >= 11000 ? __ldg(out) : x + 1;"),
        kernel("*out = x * (CUDA_VERSION >= 11000 ? 4 : 2);"),
        "void f() {\n#if __CUDA_ARCH__ >= 800\ng();\n#endif\n}",
        device("#if __CUDA_ARCH__ >= 800 && !defined(USE_ROCM)\nreturn -x;\n#else\nreturn 0;\n#endif"),
    ],
)
def test_what_works_or_is_never_run_stays(tmp_path, code):
    patches = select(tmp_path, code)
    assert (patches.overlay, patches.findings) == ({}, ())


def test_with_setuptools_cuda_version_may_be_undefined(tmp_path):
    code = device("#ifdef CUDA_VERSION\nreturn -x;\n#else\nreturn 0;\n#endif")
    script = 'setup(name="a", ext_modules=[CUDAExtension("_C", ["k.cu"])])'
    source = Engine(tmp_path, {"setup.py": script, "k.cu": code}).source
    patches = select_in(source, detect_layout(source, BuildSettings(driver="setuptools")))
    assert "#if 1" in patches.overlay["k.cu"].decode()


def test_a_source_that_may_not_be_compiled_is_not_refused_yet(tmp_path):
    script = {"CMakeLists.txt": "if(SOME_OPTION)\nadd_library(_C MODULE csrc/kernels.cu)\nendif()\n"}
    engine = Engine.for_cuda(tmp_path, kernel(f"#if __CUDA_ARCH__ >= 800\n{PTX}\n#endif"), script)
    assert engine.select().findings == ()


HIDDEN = f"#if __CUDA_ARCH__ >= 800\n__device__ int g(int x) {{ {PTX} return x; }}\n#endif"


@pytest.mark.parametrize(
    ("code", "line", "fault"),
    [
        (device(f"#if __CUDA_ARCH__ >= 800\n{PTX}\nreturn x;\n#else\nreturn 0;\n#endif"), 3, "gives a dummy"),
        (device(f"#if __CUDA_ARCH__ >= 800\n{PTX}\n#else\nassert(0);\n#endif\nreturn x;"), 3, "aborts"),
        (
            device("#if __CUDA_ARCH__ >= 800\nreturn g(x);\n#else\nreturn 0;\n#endif", HIDDEN),
            5,
            "gives a dummy",
        ),
        (kernel("#if __CUDA_ARCH__ >= 700\nnvcuda::wmma::mma_sync(a, b, c, d);\n#endif"), 3, "is empty"),
        (kernel(f"#if __CUDA_ARCH__ >= 900\n{PTX}\n#endif"), 3, "is empty"),
        ("void f() {\n#if CUDA_VERSION >= 11000\ncutlass::gemm(a, b);\n#endif\n}\n", 2, "is empty"),
    ],
)
def test_a_stub_for_what_only_nvidia_has_is_refused_unless_the_project_knows_rocm(
    tmp_path, code, line, fault
):
    with pytest.raises(PatchError, match=rf"csrc/kernels\.cu:{line} leaves ROCm with code that {fault}"):
        select(tmp_path, code)
    patches = select(tmp_path, code + KNOWS_ROCM)
    assert [(finding.kind, finding.line) for finding in patches.findings] == [("cuda-guard", line)]
    assert (patches.overlay, patches.needing_selftest) == ({}, ("cuda-guards",))
