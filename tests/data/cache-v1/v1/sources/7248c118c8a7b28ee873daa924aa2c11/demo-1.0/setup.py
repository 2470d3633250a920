from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension

setup(name="demo", version="1.0", ext_modules=[CUDAExtension("demo_ext", ["scale.cu"])])
