"""The stand-in HIP runtime, driven through ctypes with numpy arrays."""

import ctypes
import json
import os
from ctypes import POINTER, byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache

import numpy as np

from rocbuild.base import process
from rocbuild.base.progress import SILENT
from rocbuild.emulator.runtime import ensure_runtime
from tests.toolchains import STORE


class Dim3(ctypes.Structure):
    _fields_ = [("x", c_uint32), ("y", c_uint32), ("z", c_uint32)]


def dim3(size):
    return Dim3(*(*np.atleast_1d(size).tolist(), 1, 1)[:3])


class Card:
    def __init__(self, rocm):
        self.runtime = ensure_runtime(rocm, STORE, SILENT)
        self.hip = ctypes.CDLL(self.runtime.library)
        for name in ("rocemu_take_fault", "rocemu_take_launches", "rocemu_why_unknown"):
            getattr(self.hip, name).restype = c_char_p

    def use(self, arch, seed=0, budget=10**8):
        os.environ["ROCBUILD_EMULATOR_LLVM"] = self.runtime.environment(arch)["ROCBUILD_EMULATOR_LLVM"]
        assert self.hip.rocemu_set_arch(arch.encode()) == 0
        self.hip.rocemu_set_seed(c_uint64(seed))
        self.hip.rocemu_set_budget(c_uint64(budget))
        self.fault(), self.launches(), self.hip.hipGetLastError()
        return self

    def clang(self, *arguments):
        result = process.run([self.runtime.rocm_root / "llvm/bin/clang++", *arguments], env={})
        assert result.ok, result.output

    def compile(self, source, out, archs, *flags):
        """A library of HIP kernels, linked against the real runtime as a wheel's is."""
        root = self.runtime.rocm_root
        targets = [f"--offload-arch={arch}" for arch in archs]
        real = ("-no-hip-rt", f"-L{root}/lib", "-lamdhip64")
        self.clang(
            "-O2", "-shared", "-fPIC", f"--rocm-path={root}", *targets, *flags, source, *real, "-o", out
        )
        return ctypes.CDLL(out)

    def empty(self, count, dtype):
        """An array in the card's memory."""
        address, size = c_void_p(), count * np.dtype(dtype).itemsize
        assert self.hip.hipMalloc(byref(address), c_size_t(size)) == 0
        return np.frombuffer((ctypes.c_char * size).from_address(address.value), dtype)

    def copy(self, values, dtype=None):
        values = np.asarray(values, dtype)
        array = self.empty(values.size, values.dtype).reshape(values.shape)
        array[...] = values
        return array

    def free(self, *arrays):
        for array in arrays:
            assert self.hip.hipFree(c_void_p(array.ctypes.data)) == 0

    def launch(self, library, name, grid, block, *arguments, lds=0):
        """Returns the fault, if there is one."""
        kernel = byref(c_void_p.in_dll(library, name))
        self.hip.hipLaunchKernel(kernel, dim3(grid), dim3(block), pointers(arguments), c_size_t(lds), None)
        return self.fault()

    def load(self, image):
        module = c_void_p()
        assert self.hip.hipModuleLoadData(byref(module), image) == 0, self.fault()
        return module

    def launch_from(self, module, name, grid, block, *arguments):
        function = c_void_p()
        assert self.hip.hipModuleGetFunction(byref(function), module, name.encode()) == 0
        self.hip.hipModuleLaunchKernel(function, grid, 1, 1, block, 1, 1, 0, None, pointers(arguments), None)
        return self.fault()

    def fault(self):
        return json.loads(self.hip.rocemu_take_fault() or "null")

    def launches(self):
        return json.loads(self.hip.rocemu_take_launches())


def pointers(arguments):
    """Each argument is an array or an int."""
    values = [c_uint64(each.ctypes.data if isinstance(each, np.ndarray) else each) for each in arguments]
    return (POINTER(c_uint64) * len(values))(*map(ctypes.pointer, values))


@cache
def card(rocm="6.3"):
    return Card(rocm)
