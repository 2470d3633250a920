"""torch's ROCm headers: taken from a ROCm torch, or derived from a CUDA one as torch's own build does it."""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from rocbuild.base import process
from rocbuild.base.progress import Progress
from rocbuild.errors import UnavailableError
from rocbuild.index import Index, IndexFile
from rocbuild.toolchain.template import render

_MEMBERS = re.compile(
    r"(?!.*/\.\./)torch/(include/|share/cmake/|_vendor/|utils/hipify/|(_appdirs|torch_version)\.py$"
    r"|utils/(cpp_extension|file_baton|_cpp_extension_versioner)\.py$)"
)
# hipify decides what to rename by a file's place in torch's repository.
_REPOSITORY_FOLDERS = {"c10": "c10", "torch": "torch", "ATen": "aten/src/ATen", "THC": "aten/src/THC"}
_HIPIFIED = (
    *("c10/cuda/*", "torch/*", "aten/src/THC/*", "aten/src/ATen/cuda/*"),
    *("aten/src/ATen/native/cuda/*", "aten/src/ATen/native/*/cuda/*"),
)
_LEFT_ALONE = ("*/hip/*", "torch/csrc/jit/codegen/fuser/cuda/resource_strings.h")
_ROCM_SETTINGS = {"AT_ROCM_ENABLED": 1, "AT_CUDNN_ENABLED": 0, "AT_HIPSPARSELT_ENABLED": 0}
_GPU_CONFIGS = ("hip/HIPConfig.h", "cuda/CUDAConfig.h")
_OTHER_WHEEL = "Pass another --torch, or add PyTorch's ROCm index to pip's extra-index-url."


def fetch_torch(torch: str, rocm: str, folder: Path, index: Index, progress: Progress) -> str:
    """Put a `torch` folder with ROCm headers and the build helpers into `folder`; return their digest."""
    wheel = choose_wheel(index, torch, rocm)
    progress.note(f"Reading torch's headers from {wheel.filename}")
    with index.open_wheel(wheel) as archive:
        names = [name for name in archive.namelist() if _MEMBERS.match(name)]
        archive.prefetch(names)
        archive.extractall(folder, names)
    if not any((folder / f"torch/include/ATen/{name}").is_file() for name in _GPU_CONFIGS):
        raise UnavailableError(f"{wheel.filename} has no GPU headers: it is a CPU build.", fix=_OTHER_WHEEL)
    digest = _digest(folder, names)
    if "rocm" not in (wheel.version.local or ""):
        _derive_rocm_headers(folder / "torch")
    return digest


def copy_torch(installed: Path, folder: Path, progress: Progress) -> str:
    """The same from an installed ROCm torch, whose digest equals that of its wheel."""
    progress.note(f"Copying torch's headers from {installed}")
    present = (
        os.path.normpath(f"torch/{os.path.relpath(parent, installed)}/{name}")
        for parent, _, names in os.walk(installed, followlinks=True)
        for name in names
    )
    names = [name for name in present if _MEMBERS.match(name) and not name.endswith(".pyc")]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(installed / name.removeprefix("torch/"), folder / name)
    return _digest(folder, names)


def choose_wheel(index: Index, torch: str, rocm: str) -> IndexFile:
    """The ROCm wheel itself, else a CUDA one. CPU wheels lack the generated GPU headers."""

    def suits(file: IndexFile) -> bool:
        local = file.version.local
        is_gpu = local is None or local == f"rocm{rocm}" or local.startswith("cu")
        is_linux = re.search(r"linux.*x86_64\.whl$", file.filename) is not None
        return is_gpu and is_linux and file.version.public == torch

    def rank(file: IndexFile) -> tuple[bool, bool, str]:
        return file.version.local != f"rocm{rocm}", file.version.local is not None, file.filename

    # `find` alone would be content with an old listing's CUDA wheel, and never ask a newly added ROCm index.
    wheels = list(filter(suits, index.files("torch"))) or index.find("torch", suits)
    if not wheels:
        raise UnavailableError(
            f"The package index has no Linux x86-64 wheel of torch {torch} to take headers from.",
            fix=_OTHER_WHEEL,
        )
    return min(wheels, key=rank)


def _digest(folder: Path, names: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for name in sorted(names):
        digest.update(name.encode() + (b"" if name.endswith("/") else (folder / name).read_bytes()))
    return digest.hexdigest()


def _derive_rocm_headers(torch: Path) -> None:
    include, repository = torch / "include", torch.parent / "repository"
    (repository / "aten/src").mkdir(parents=True)
    for name, place in _REPOSITORY_FOLDERS.items():
        if (include / name).is_dir():
            (include / name).rename(repository / place)

    script = repository / "run_hipify.py"
    render("hipify_headers.py", script, includes=_HIPIFIED, ignores=_LEFT_ALONE)
    # hipify reads the root as a glob pattern, which the cache folder's own path may not survive.
    command = (sys.executable, "-IB", script, torch / "utils", "/proc/self/cwd")
    result = process.run(command, env={}, cwd=repository)
    if not result.ok:
        raise UnavailableError(f"torch's hipify failed on torch's headers:\n{result.output[-2000:]}")

    for name, place in {**_REPOSITORY_FOLDERS, "THH": "aten/src/THH"}.items():
        if (repository / place).is_dir():
            (repository / place).rename(include / name)
    shutil.rmtree(repository)

    # This header is generated, so hipify gave it the CUDA build's answers.
    config = include / "ATen/hip/HIPConfig.h"
    text = config.read_text()
    for name, value in _ROCM_SETTINGS.items():
        text = re.sub(rf"(#define {name}\(\)) \d", rf"\1 {value}", text)
    config.write_text(text)
