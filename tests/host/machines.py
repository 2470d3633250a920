"""Machines laid out in a folder: cards, ROCm installs and Python environments."""

import subprocess
import sys

PACKAGES = [
    *("amd_comgr", "hip", "hip-lang", "hipblas", "hipblaslt", "hipcub", "hipfft", "hiprand", "hiprtc"),
    *("hipsolver", "hipsparse", "hsa-runtime64", "miopen", "rocblas", "rocprim", "rocrand", "rocsolver"),
    "rocthrust",
]


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def add_cards(root, *versions):
    """A CPU node, then one node for each `gfx_target_version`."""
    nodes = root / "sys/class/kfd/kfd/topology/nodes"
    write(nodes, {"0/properties": "cpu_cores_count 16\nsimd_count 0\ngfx_target_version 0\n"})
    for number, version in enumerate(versions, 1):
        properties = f"simd_count 240\ngfx_target_version {version}\ndrm_render_minor {127 + number}\n"
        properties += f"unique_id {0x9758F813D851A860 + number}\n"
        memory = f"heap_type 1\nsize_in_bytes {16 << 30}\n"
        write(nodes / str(number), {"properties": properties, "mem_banks/0/properties": memory})
    return root


def add_rocm(
    root,
    version="6.3.3",
    compiler="lib/llvm/bin/clang++",
    bitcode="amdgcn/bitcode",
    cmake="lib/cmake",
    without=(),
):
    major, minor, *_ = version.split(".")
    files = {
        compiler: "",
        **{
            compiler.replace("clang++", tool): "" for tool in ("clang-offload-bundler", "lld", "llvm-objcopy")
        },
        **{f"bin/{name}": "" for name in ("hipcc", "hipconfig", "hipcc_cmake_linker_helper")},
        f"{bitcode}/ocml.bc": "",
        "include/hip/hip_runtime.h": "",
        "include/hip/hip_version.h": (
            f"#define HIP_VERSION_MAJOR {major}\n#define HIP_VERSION_MINOR {minor}\n"
        ),
        ".info/version": f"{version}-74\n",
        f"{cmake}/hip/FindHIP.cmake": "",
        **{f"{cmake}/{name}/{name}-config.cmake": "" for name in PACKAGES},
    }
    return write(root, {name: text for name, text in files.items() if not any(w in name for w in without)})


def add_venv(folder):
    """A real, empty environment. Returns its site-packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return next(folder.glob("lib/python*/site-packages"))


def add_torch(site, version="2.9.1+rocm6.3", hip="6.3.42134-a9a80e791", cuda=None, abi=None, more=()):
    flags = "" if abi is None else f'set(TORCH_CXX_FLAGS "-D_GLIBCXX_USE_CXX11_ABI={abi}")'
    files = {
        "__init__.py": "raise SystemExit('torch must not be imported')",
        "version.py": (
            f"__version__ = {version!r}\ncuda: Optional[str] = {cuda!r}\nhip: Optional[str] = {hip!r}\n"
        ),
        "include/torch/library.h": "",
        "share/cmake/Torch/TorchConfig.cmake": f"# Torch\n{flags}\n",
    }
    return write(site / "torch", files | dict(more))
