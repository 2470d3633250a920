"""A setup.py with the habits of real ones: globs, nvcc's flags, a fixed arch and search paths."""

from glob import glob

import torch
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

# A script that finds its GPU sources on ROCm is told of the build's card, and of no CUDA.
label = "told of CUDA" if CUDA_HOME or torch.version.cuda else "two words"
assert torch.cuda.get_device_properties(0).gcnArchName == "gfx906"

kernels = CUDAExtension(
    "small_kernels._C",
    sources=["csrc/module.cpp", *glob("csrc/*/*.cu"), *glob("csrc/*/*.hip")],  # noqa: PTH207
    include_dirs=["csrc"],
    define_macros=[("LABEL", f'"{label}"')],
    extra_compile_args={"cxx": ["-g"], "nvcc": ["-lineinfo", "-DFACTOR=2", "--offload-arch=native"]},
    extra_link_args=["-Wl,-rpath,/nowhere/lib:$ORIGIN/lib"],
)
host = CppExtension("small_host", ["csrc/module.cpp"], define_macros=[("LABEL", '"host"'), ("HOST_ONLY", 1)])

setup(
    name="small-kernels",
    version="1.0",
    packages=["small_kernels"],
    ext_modules=[kernels, host],
    cmdclass={"build_ext": BuildExtension},
)
