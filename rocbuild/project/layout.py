"""The shape of an engine's source, found by looking, so that forks and unseen releases work."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from rocbuild.base.errors import UnavailableError
from rocbuild.base.schema import read_text
from rocbuild.base.text import decode
from rocbuild.project import requirements
from rocbuild.project.cmake import Script
from rocbuild.project.requirements import Reader
from rocbuild.source.model import Source

if TYPE_CHECKING:
    from rocbuild.catalog.profile import BuildSettings

_DEFINES_EXTENSION = re.compile(r"define_\w*extension\w*|python3?_add_library|(pybind11|nanobind)_add_module")
_SETUP_EXTENSION = re.compile(
    r"""\b(?:CUDA|Cpp)?Extension\s*\(\s*(?:name\s*=\s*)?(?:["']([\w.]+)["']|(\w+))\s*[,)]"""
)
_NOT_THE_ENGINE = re.compile(r"(^|/)(tests?|examples?|benchmarks?|docs?|third_?party|3rdparty)/")
_PYTHON_MINORS = range(7, 40)


@dataclass(frozen=True)
class Project:
    """One distribution. A source can hold two: the Python code, and the kernels."""

    path: str
    """Its folder in the source; empty for the root."""
    name: str
    native: bool
    """Whether the extensions go into its wheel."""


@dataclass(frozen=True)
class TorchRequirement:
    specifier: str
    file: str


@dataclass(frozen=True)
class Layout:
    projects: tuple[Project, ...]
    native_dir: str
    """The folder of the `CMakeLists.txt` or `setup.py` that builds the extensions; empty for the root."""
    kernel_dir: str
    extensions: tuple[str, ...]
    """Those that a ROCm build defines, in the source's order."""
    listed_archs: tuple[str, ...] = ()
    """The only archs that its CMake accepts; empty when it keeps no list."""
    torch: tuple[TorchRequirement, ...] = ()
    """What it asks of torch: its ROCm requirements first, then its pyproject."""
    torch_minimum: str = ""
    """The oldest torch that its CMake expects on ROCm."""
    python: str = ""
    """The Python versions that both its metadata and its CMake accept, as a specifier."""
    requires: tuple[str, ...] = ()
    """The canonical names of the packages that it requires on ROCm."""


def detect_layout(
    source: Source, settings: "BuildSettings", overlay: Mapping[str, bytes | None] | None = None
) -> Layout:
    """With an `overlay`, the layout of the patched source."""
    changed = overlay or {}
    paths = {path for path in (*source.files(), *changed) if changed.get(path, b"") is not None}

    @cache
    def read(path: str) -> str | None:
        if path not in paths:
            return None
        return decode(changed[path] or b"") if path in changed else read_text(source.root / path)

    native_dir, script, extensions = _native_build(source, sorted(paths), read, settings)
    projects = tuple(_projects(native_dir, read))
    folders = [project.path for project in reversed(projects)]
    needs = {name: requirements.in_file(read, name) for name in requirements.rocm_files(paths)}
    needs |= {posixpath.join(f, "pyproject.toml"): requirements.in_pyproject(read, f) for f in folders}
    needs.setdefault("requirements.txt", requirements.in_file(read, "requirements.txt"))
    declared_pythons = [requirements.declared(read, f, "requires-python", "python_requires") for f in folders]
    return Layout(
        projects=projects,
        native_dir=native_dir,
        kernel_dir=_kernel_dir(native_dir, paths),
        extensions=extensions,
        listed_archs=script.values("HIP_SUPPORTED_ARCHS"),
        torch=tuple(
            TorchRequirement(str(need.specifier), name)
            for name, found in needs.items()
            for need in found
            if need.name.lower() == "torch" and need.specifier
        ),
        torch_minimum="".join(script.values("TORCH_SUPPORTED_VERSION_ROCM")[:1]),
        python=_python_versions(declared_pythons, script.values("PYTHON_SUPPORTED_VERSIONS")),
        requires=tuple(sorted({canonicalize_name(need.name) for found in needs.values() for need in found})),
    )


def _native_build(
    source: Source, paths: Sequence[str], read: Reader, settings: "BuildSettings"
) -> tuple[str, Script, tuple[str, ...]]:
    """The shallowest build file that defines extensions. Where none is recognised, the profile names them."""
    name = "CMakeLists.txt" if settings.driver == "cmake" else "setup.py"
    files = [p for p in paths if p.rpartition("/")[2] == name and not _NOT_THE_ENGINE.search(p)]
    builds = []
    for path in sorted(files, key=lambda path: path.count("/")):
        folder = posixpath.dirname(path)
        script = _configure(read, folder, settings) if settings.driver == "cmake" else Script(read, {})
        found = (
            _cmake_extensions(script) if settings.driver == "cmake" else _setup_extensions(read(path) or "")
        )
        builds.append((folder, script, tuple(dict.fromkeys(found))))
        if builds[-1][2]:
            return builds[-1]
    if not builds:
        raise UnavailableError(
            f"{source.location} has no {name}.",
            fix="Name the top folder of the engine's source, or set build.driver in the profile.",
        )
    if not settings.extensions:
        raise UnavailableError(
            f"No {name} in {source.location} defines an extension for ROCm.",
            fix="Check that this is the engine's source, or list the extensions in the profile.",
        )
    return builds[0][0], builds[0][1], settings.extensions


def _configure(read: Reader, folder: str, settings: "BuildSettings") -> Script:
    """Follow the CMake script as it goes with a ROCm torch."""
    variables = {
        f"{settings.variable_prefix}_TARGET_DEVICE": settings.target_device,
        **dict.fromkeys(("HIP_FOUND", "PYTORCH_FOUND_HIP", "UNIX"), "TRUE"),
        **dict.fromkeys(("CUDA_FOUND", "WIN32", "MSVC", "APPLE"), "FALSE"),
        **dict.fromkeys(("CMAKE_SOURCE_DIR", "CMAKE_CURRENT_SOURCE_DIR", "PROJECT_SOURCE_DIR"), "."),
    }
    script = Script(lambda path: read(posixpath.normpath(posixpath.join(folder, path))), variables)
    return script.run("CMakeLists.txt")


def _cmake_extensions(script: Script) -> Iterator[str]:
    for command in script.commands:
        is_module = command.name == "add_library" and "MODULE" in command.arguments
        if command.arguments and (is_module or _DEFINES_EXTENSION.fullmatch(command.name)):
            yield command.arguments[0]


def _setup_extensions(text: str) -> Iterator[str]:
    constants = dict(re.findall(r"""(?m)^\s*(\w+)\s*=\s*["']([\w.]+)["']""", text))
    for literal, variable in _SETUP_EXTENSION.findall(text):
        if name := literal or constants.get(variable):
            yield name.rpartition(".")[2]


def _projects(native_dir: str, read: Reader) -> Iterator[Project]:
    parts = native_dir.split("/")
    names = {
        folder: requirements.declared(read, folder, "name", "name")
        for folder in ("/".join(parts[:depth]) for depth in range(len(parts) + 1))
        if any(read(posixpath.join(folder, file)) is not None for file in ("pyproject.toml", "setup.py"))
    }
    if not names:
        raise UnavailableError("The source has neither a pyproject.toml nor a setup.py.")
    *_, innermost = names
    for folder, name in names.items():
        if name or folder == innermost:
            yield Project(folder, name, native=folder == innermost)


def _kernel_dir(native_dir: str, paths: set[str]) -> str:
    prefix = posixpath.join(native_dir, "")
    kernels = [p for p in paths if p.endswith((".cu", ".hip")) and p.startswith(prefix)]
    for usual in (f"{prefix}csrc", f"{prefix}kernels"):
        if any(path.startswith(f"{usual}/") for path in kernels):
            return usual
    sources = kernels + [p for p in paths if p.endswith(".cpp") and p.startswith(prefix)]
    folders = [posixpath.dirname(path) for path in sources if not _NOT_THE_ENGINE.search(path)]
    return posixpath.commonpath(folders) if folders else native_dir


def _python_versions(specifiers: Sequence[str], listed: Sequence[str]) -> str:
    minors = [minor for minor in _PYTHON_MINORS if not listed or f"3.{minor}" in listed]
    for specifier in specifiers:
        with suppress(InvalidSpecifier):
            allowed = SpecifierSet(specifier)
            minors = [minor for minor in minors if f"3.{minor}.99" in allowed or f"3.{minor}" in allowed]
    if len(minors) in (0, len(_PYTHON_MINORS)):
        return ""
    gaps = [f"!=3.{minor}.*" for minor in range(minors[0], minors[-1]) if minor not in minors]
    limit = [f"<3.{minors[-1] + 1}"] if minors[-1] < _PYTHON_MINORS[-1] else []
    return ",".join([f">=3.{minors[0]}", *gaps, *limit])
