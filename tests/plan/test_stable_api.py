"""A source that targets a newer stable API than the torch that it declares."""

import pytest

from rocbuild.plan.stack_query import torch_need
from tests.plan.test_layout import layout_of

CMAKE = """
set(TORCH_SUPPORTED_VERSION_ROCM "2.10.0")
define_extension_target(_C)
if({when})
  target_compile_definitions(_C PRIVATE TORCH_TARGET_VERSION=0x020B000000000000ULL)
endif()
"""


@pytest.mark.parametrize(("when", "minimum"), [("HIP_FOUND", "2.11.0"), ("CUDA_FOUND", "2.10.0")])
def test_the_api_that_rocm_targets_outranks_the_declared_torch(tmp_path, when, minimum):
    files = {"CMakeLists.txt": CMAKE.format(when=when), "requirements/rocm.txt": "torch==2.10.0"}
    need = torch_need(layout_of(tmp_path, files | {"setup.py": ""}))
    assert (need.minimum, need.specifier) == (minimum, f"=={minimum}")
