"""What `find_package` gives an engine that links HIP and ROCm's math libraries itself, and not through torch.

The real libraries are gigabytes, and need a newer glibc than the wheels do. A link takes only names from
them, so each gets a stub that defines what its headers declare.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from rocbuild.base.progress import Progress
from rocbuild.catalog.pins import AREA, managed_libraries
from rocbuild.store import Store
from rocbuild.toolchain.linking import link_stub
from rocbuild.toolchain.template import render

_VERSION = r"(?im)^#define\s+{name}_?VERSION_?(MAJOR|MINOR|PATCH)\s+(\d+)"
_FUNCTION = r"\b{upper}_EXPORT\b[\w\s*]+?\b({name}\w+)\s*\("


def ensure_libraries(
    names: Sequence[str], rocm: Path, compiler: Path, store: Store, progress: Progress
) -> Path:
    def fill(prefix: Path) -> None:
        _write_package(prefix, rocm, "hip", _version("hip", (rocm / "include/hip/hip_version.h").read_text()))
        for name in names:
            progress.note(f"Making a link stub for {name}")
            headers = sorted((rocm / "include" / name).rglob("*.h"))
            text = "".join(path.read_text(encoding="utf-8", errors="replace") for path in headers)
            version = _version(name, text)
            functions = re.findall(_FUNCTION.format(upper=name.upper(), name=name), text)
            soname = f"lib{name}.so.{version.partition('.')[0]}"
            link_stub(compiler, prefix / "lib" / f"lib{name}.so", soname, functions)
            _write_package(prefix, rocm, name, version)

    return store.ensure(AREA, managed_libraries(store, rocm, names).name, fill)


def _version(name: str, headers: str) -> str:
    parts = {part.upper(): number for part, number in re.findall(_VERSION.format(name=name), headers)}
    return ".".join(parts[part] for part in ("MAJOR", "MINOR", "PATCH"))


def _write_package(prefix: Path, rocm: Path, name: str, version: str) -> None:
    folder = prefix / "lib/cmake" / name
    targets = "hip::host hip::amdhip64" if name == "hip" else f"roc::{name}"
    library = "amdhip64" if name == "hip" else name
    config = folder / f"{name}-config.cmake"
    render("package-config.cmake", config, rocm=rocm.name, targets=targets, library=library)
    render("package-config-version.cmake", folder / f"{name}-config-version.cmake", version=version)
