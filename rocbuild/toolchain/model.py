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
    jemalloc: Path | None = None
    """A build of it that the compiler is known to run with."""
    libraries: Path | None = None
    """A prefix with ROCm's math libraries to link against, where `rocm_root` has none."""

    @property
    def link_flags(self) -> tuple[str, ...]:
        return (*self.flags, *([f"-L{self.libraries / 'lib'}"] if self.libraries else []))

    @property
    def cmake_packages(self) -> list[Path]:
        return sorted(self.libraries.glob("lib/cmake/*")) if self.libraries else []
