"""What the driver needs of a toolchain, whichever kind it is."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Toolchain:
    rocm_root: Path
    compiler: Path
    """clang++, for HIP and for host code."""
    hip_runtime: Path | None
    """The real `libamdhip64`, against which the built libraries' imports are checked."""
    torch: Path | None
    """The `torch` package's folder, if the engine needs one."""
    python: Path
    """The interpreter that runs the engine's build scripts."""
    python_path: tuple[Path, ...]
    flags: tuple[str, ...]
    """For every compile."""
    hip_flags: tuple[str, ...]
    pins: Mapping[str, str]
    """Each part that can change the result, with its hash or version."""
    requirements: Mapping[str, str]
    """The packages on `python_path`, as `name==version`, with their files' hashes."""
    openmp: Path
    """A prefix with OpenMP's header and libraries."""
    cuda_home: Path
    """With this as `CUDA_HOME`, torch tells a setup.py that it has CUDA."""
    cxx_standard: int = 17
    """The C++ that torch's headers need."""
    jemalloc: Path | None = None
    """A build of it that the compiler is known to run with."""
    libraries: Path | None = None
    """A prefix with ROCm's math libraries to link against, where `rocm_root` has none."""

    @property
    def link_flags(self) -> tuple[str, ...]:
        prefixes = (prefix for prefix in (self.openmp, self.libraries) if prefix)
        return (*self.flags, *(f"-L{prefix / 'lib'}" for prefix in prefixes))

    @property
    def cmake_packages(self) -> list[Path]:
        return sorted(self.libraries.glob("lib/cmake/*")) if self.libraries else []
