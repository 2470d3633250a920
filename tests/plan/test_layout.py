import pytest

from rocbuild.catalog.profile import BuildSettings
from rocbuild.errors import UnavailableError
from rocbuild.project.layout import Project, TorchRequirement, detect_layout
from rocbuild.source import Source
from tests.host.machines import write

CMAKE = """
set(PYTHON_SUPPORTED_VERSIONS "3.9" "3.10" "3.12")
set(HIP_SUPPORTED_ARCHS "gfx906;gfx1100")  # set(HIP_SUPPORTED_ARCHS "gfx1")
include(${CMAKE_CURRENT_LIST_DIR}/cmake/more.cmake)
define_extension_target(early LANGUAGE CXX)
if(NOT MY_TARGET_DEVICE STREQUAL "cuda" AND NOT MY_TARGET_DEVICE STREQUAL "rocm")
  return()
endif()
if(NOT HIP_FOUND AND CUDA_FOUND)
  set(MY_LANG "CUDA")
elseif(HIP_FOUND)
  set(MY_LANG "HIP")
endif()
IF (MY_LANG STREQUAL "CUDA")
  define_extension_target(cuda_only)
ELSE()
  define_extension_target(
    _C # the main one (always)
    SOURCES "a (1).cu")
ENDIF()
if(NOT MY_LANG STREQUAL "CUDA")
  return()
endif()
define_extension_target(too_late)
"""
MORE = """
function(define_extension_target NAME)
  Python_add_library(inside_a_function MODULE)
  return()
endfunction()
#[[ define_extension_target(commented)
]]
list(APPEND HIP_SUPPORTED_ARCHS gfx942)
"""
SETTINGS = BuildSettings(variable_prefix="MY")


def layout_of(folder, files, settings=SETTINGS, overlay=()):
    return detect_layout(Source(write(folder, files), "tree", "here", "1", "0"), settings, dict(overlay))


def test_two_projects_with_the_kernels_in_a_subfolder(tmp_path):
    files = {
        "pyproject.toml": '[project]\nname = "engine"\nrequires-python = ">=3.10"',
        "requirements/rocm.txt": "-r common.txt\n--extra-index-url x\ntorch == 2.9.1  # pinned\n",
        "requirements/common.txt": "XGrammar==1; os_name == 'posix'\n-r rocm.txt\n",
        "requirements/rocm-test.txt": "torch==1.0",
        "tests/plugin/CMakeLists.txt": "define_extension_target(plugin)",
        "native/setup.py": 'setup(\n    name="engine-kernels",\n)',
        "native/pyproject.toml": '[build-system]\nrequires = ["torch>=2.8"]',
        "native/CMakeLists.txt": CMAKE.replace("\n", "\r\n"),
        "native/cmake/more.cmake": MORE,
        "native/kernels/a.cu": "",
    }
    layout = layout_of(tmp_path, files)
    assert layout.projects == (Project("", "engine", False), Project("native", "engine-kernels", True))
    assert (layout.native_dir, layout.kernel_dir) == ("native", "native/kernels")
    assert layout.extensions == ("early", "_C")
    assert layout.listed_archs == ("gfx906", "gfx1100", "gfx942")
    assert layout.python == ">=3.10,!=3.11.*,<3.13"
    assert layout.torch == (
        TorchRequirement("==2.9.1", "requirements/rocm.txt"),
        TorchRequirement(">=2.8", "native/pyproject.toml"),
    )


def test_an_overlay_gives_the_patched_layout(tmp_path):
    files = {"setup.py": "setup(name='x')", "CMakeLists.txt": CMAKE, "cmake/more.cmake": MORE}
    overlay = {"CMakeLists.txt": CMAKE.replace("early", "added").encode(), "cmake/more.cmake": None}
    layout = layout_of(tmp_path, files, overlay=overlay)
    assert (layout.extensions, layout.listed_archs) == (("added", "_C"), ("gfx906", "gfx1100"))


def test_a_setuptools_project(tmp_path):
    files = {
        "setup.py": 'ext = "x_ext"\n'
        'setup(name="x", ext_modules=[CUDAExtension(ext, []), Extension("x._cpu", [])])',
        "x/ext/bindings.cpp": "",
        "x/ext/cuda/a.cu": "",
        "tests/b.cu": "",
    }
    layout = layout_of(tmp_path, files, BuildSettings(driver="setuptools"))
    assert (layout.extensions, layout.kernel_dir) == (("x_ext", "_cpu"), "x/ext")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"setup.py": ""}, "has no CMakeLists.txt"),
        ({"setup.py": "", "CMakeLists.txt": "project(x)"}, "defines an extension"),
        ({"CMakeLists.txt": CMAKE}, "neither a pyproject.toml nor a setup.py"),
    ],
)
def test_what_is_no_engine_is_refused(tmp_path, files, message):
    with pytest.raises(UnavailableError, match=message):
        layout_of(tmp_path, files)
