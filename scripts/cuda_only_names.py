"""Rewrite rocbuild/data/cuda-only-names.txt: the names in CUDA's headers that HIP's have no twin of.

Usage, in the tests' environment: python scripts/cuda_only_names.py
"""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from torch.utils.hipify.cuda_to_hip_mappings import CUDA_TO_HIP_MAPPINGS

from rocbuild.base.progress import SILENT
from rocbuild.driver.cuda_only import as_cuda
from rocbuild.index import Index
from rocbuild.store import Store
from rocbuild.toolchain.rocm import ensure_rocm

TARGET = Path(__file__).parent.parent / "rocbuild/data/cuda-only-names.txt"
PACKAGES = ("nvidia-cuda-runtime", "nvidia-cuda-crt")
OLDEST_ROCM = "6.3"
NO_KERNEL_USES = re.compile(
    r"(?i)gl[._t]|vdpau|typedefs|occupancy|tile|details/|\.hpp|host_runtime|func_macro"
)
NOT_CODE = re.compile(r'(?s)/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"')
# The API's own prefixes, and the intrinsics, which are functions with lower-case names.
NAME = re.compile(r"\b(?:cuda[A-Z]\w+|cu[A-Z]\w+|CU[a-z_]\w+|CUDA_\w+|__nv_\w+|__[a-z]\w*[a-z0-9](?=\s*\())")
INTERNAL = re.compile(r"_(?:st|enum|v\d|impl|ptsz|ptds)$|^__(?:internal|builtin|cuda|nvvm)|__$")


def cuda_headers(index: Index) -> Iterator[str]:
    for package in PACKAGES:
        wheels = (file for file in index.files(package) if re.search("linux.*x86_64", file.filename))
        with index.open_wheel(max(wheels, key=lambda file: file.version)) as wheel:
            for name in wheel.namelist():
                if "/include/" in name and not NO_KERNEL_USES.search(name):
                    yield NOT_CODE.sub("", wheel.read(name).decode(errors="replace"))


def main() -> None:
    store = Store.default()
    rocm = ensure_rocm(OLDEST_ROCM, store, SILENT)
    headers = (*rocm.glob("include/hip/**/*.h"), *rocm.glob("llvm/lib/clang/*/include/__clang_hip*.h"))
    hip = {name for path in headers for name in re.findall(r"\w+", NOT_CODE.sub("", path.read_text()))}
    twins = {twin for name in hip for twin in as_cuda(name)}
    twins |= {name for table in CUDA_TO_HIP_MAPPINGS for name, twin in table.items() if twin in hip}
    cuda = {name for text in cuda_headers(Index(store)) for name in NAME.findall(text)}
    names = sorted(name for name in cuda - twins if not INTERNAL.search(name))
    TARGET.write_text(textwrap.fill(" ".join(names), 160) + "\n")


if __name__ == "__main__":
    main()
