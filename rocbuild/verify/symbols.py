"""Whose symbol, and whose library, is this? Told from the name alone."""

import re
from typing import Literal

from rocbuild.binary.names import qualified

Owner = Literal["torch", "hip", "rocm", "cuda", "system", "other"]

_NAMESPACES: dict[str, Owner] = {
    # libtorch_python defines pybind11's casters for torch's types.
    **dict.fromkeys(("c10", "at", "torch", "caffe2", "c10d", "pybind11"), "torch"),
    **dict.fromkeys(("std", "__gnu_cxx", "__cxxabiv1"), "system"),
}
_SYMBOLS: dict[Owner, str] = {
    "torch": r"aoti_torch_|torch_|THP",
    "rocm": r"hip(blas|sparse|solver|rand|fft|rtc)|roc(blas|sparse|solver|rand|fft|tx)|nccl|miopen|hsa_",
    "hip": r"(__)?hip[A-Z]",
    "cuda": r"(__)?cuda[A-Z]|cu[A-Z]|cu(blas|sparse|rand|dnn)|nvrtc",
    # `_Z` with no name after it is an operator or the type of a built-in.
    "system": r"_?Py|_Z|_Unwind_|__cxa_|__gxx_|GOMP_|omp_",
}
_MATH = "(blas(lt)?|sparse(lt)?|solver|rand|fft)"
_LIBRARIES: dict[Owner, str] = {
    "torch": r"lib((c10|torch)(_cpu|_hip|_cuda|_python|_global_deps)?|shm)\.so$",
    "hip": r"libamdhip64\b",
    "rocm": rf"lib((hip|roc){_MATH}|hiprtc|roctx64|roctracer64|rocm_smi64|rocm-core|rocprofiler-[\w-]+|rccl"
    r"|hsa-runtime64|amd_comgr|amd_smi|MIOpen)\.so",
    "cuda": r"lib(cuda|cublas|cusparse|nvrtc)",
    "system": r"lib((c|m|stdc\+\+)\.so\.6|dl\.so\.2|pthread\.so\.0|(rt|util|mvec|gcc_s|gomp|atomic)\.so\.1)$"
    r"|lib(omp|python[\d.]*)\.so|ld-linux",
}


def symbol_owner(symbol: str) -> Owner:
    head = qualified(symbol)[0]
    if head != symbol:
        return _NAMESPACES.get(head) or ("torch" if head.startswith("THP") else "other")
    return next((owner for owner, pattern in _SYMBOLS.items() if re.match(pattern, symbol)), "other")


def library_owner(soname: str) -> Owner:
    return next((owner for owner, pattern in _LIBRARIES.items() if re.match(pattern, soname)), "other")


def needs_gpu_torch(symbol: str) -> bool:
    """Whether a torch symbol is one that only a GPU build of torch has."""
    return re.search("cuda|hip", "::".join(qualified(symbol)), re.IGNORECASE) is not None
