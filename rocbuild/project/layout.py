"""The shape of an engine's source, found by looking, so that forks and unseen releases work."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from rocbuild.catalog.profile import BuildSettings
from rocbuild.errors import UnavailableError
from rocbuild.project import requirements
from rocbuild.project.cmake import Script
from rocbuild.project.listing import SOURCE_SUFFIXES, Listing, cmake_listing, follow_cmake, setup_listing
from rocbuild.project.setup_script import SetupScript
from rocbuild.project.tree import Changes, Tree
from rocbuild.source.model import Source

_NOT_THE_ENGINE = re.compile(r"(^|/)(tests?|examples?|benchmarks?|docs?|third_?party|3rdparty)/")
_PYTHON_MINORS = range(7, 40)
_TORCH_TARGET = re.compile(r"TORCH_TARGET_VERSION=0x([0-9A-Fa-f]{2})([0-9A-Fa-f]{2})")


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
    stable_api: str = ""
    """The version of torch's stable API that it targets. No older torch compiles it."""
    python: str = ""
    """The Python versions that both its metadata and its CMake accept, as a specifier."""
    driver: str = "cmake"
    variables: Mapping[str, str] = field(default_factory=dict)
    """What its CMake is known to be given."""
    listing: Listing = field(default_factory=Listing)
    """What reading its build files gave."""

    @property
    def uses_cmake(self) -> bool:
        return self.driver != "setuptools"

    def read_listing(self, tree: Tree) -> Listing:
        if self.driver == "none":
            return Listing()
        if self.uses_cmake:
            return cmake_listing(follow_cmake(tree, self.native_dir, self.variables), tree)
        return setup_listing(tree, self.native_dir, self.kernel_dir)


def detect_layout(source: Source, settings: BuildSettings, overlay: Changes | None = None) -> Layout:
    """With an `overlay`, the layout of the patched source."""
    tree = Tree(source.root, source.files())
    tree.restore(overlay or {})
    paths, read, variables = tree.paths, tree.read, _cmake_variables(settings)
    native_dir, script, listing = _native_build(source, tree, settings, variables)
    projects = tuple(_projects(native_dir, tree, compiles=settings.driver != "none"))
    folders = [project.path for project in reversed(projects)]
    needs = {name: requirements.in_file(read, name) for name in requirements.rocm_files(paths)}
    needs |= {posixpath.join(f, "pyproject.toml"): requirements.in_pyproject(read, f) for f in folders}
    needs.setdefault("requirements.txt", requirements.in_file(read, "requirements.txt"))
    declared_pythons = [requirements.declared(read, f, "requires-python", "python_requires") for f in folders]
    return Layout(
        projects=projects,
        native_dir=native_dir,
        kernel_dir=_kernel_dir(native_dir, paths),
        extensions=tuple(listing.extensions or settings.extensions),
        listed_archs=script.values("HIP_SUPPORTED_ARCHS"),
        torch=tuple(
            TorchRequirement(str(need.specifier), name)
            for name, found in needs.items()
            for need in found
            if need.name.lower() == "torch" and need.specifier
        ),
        torch_minimum="".join(script.values("TORCH_SUPPORTED_VERSION_ROCM")[:1]),
        stable_api=_stable_api(script),
        python=_python_versions(declared_pythons, script.values("PYTHON_SUPPORTED_VERSIONS")),
        driver=settings.driver,
        variables=variables,
        listing=listing,
    )


def _cmake_variables(settings: BuildSettings) -> dict[str, str]:
    return {
        **{f"ENV{{{name}}}": value for name, value in settings.env.items()},
        **dict(re.findall(r"(?m)^-D\n?(\w+)(?::\w+)?=(.*)", "\n".join(settings.cmake_args))),
        f"{settings.variable_prefix}_TARGET_DEVICE": settings.target_device,
    }


def _native_build(
    source: Source, tree: Tree, settings: BuildSettings, variables: Mapping[str, str]
) -> tuple[str, Script, Listing]:
    """The shallowest build file that defines extensions. Where none is recognised, the profile names them."""
    if settings.driver == "none":
        return "", Script(tree.read, {}), Listing()
    name = "setup.py" if settings.driver == "setuptools" else "CMakeLists.txt"
    files = [p for p in tree.paths if p.rpartition("/")[2] == name and not _NOT_THE_ENGINE.search(p)]
    if settings.driver == "scikit-build-core":
        files = [path for path in files if path == name]
    builds = []
    for folder in map(posixpath.dirname, sorted(files, key=lambda path: path.count("/"))):
        if settings.driver == "setuptools":
            script = Script(tree.read, {})
            listing = setup_listing(tree, folder, _kernel_dir(folder, tree.paths))
        else:
            script = follow_cmake(tree, folder, variables)
            listing = cmake_listing(script, tree)
        builds.append((folder, script, listing))
        if listing.extensions or (not listing.names_extensions and _calls_extension(tree, folder)):
            return builds[-1]
    if not builds:
        raise UnavailableError(
            f"{source.location} has no {name}.",
            fix="Name the top folder of the engine's source, or set build.driver in the profile.",
        )
    # A setup.py may define them in any way, so only running it tells.
    has_sources = any(path.endswith(SOURCE_SUFFIXES) for path in tree.paths)
    may_define = settings.driver == "setuptools" and has_sources
    if not (settings.extensions or may_define):
        raise UnavailableError(
            f"No {name} in {source.location} defines an extension for ROCm.",
            fix=_remedy(tree, settings),
        )
    return builds[0]


def _calls_extension(tree: Tree, folder: str) -> bool:
    return SetupScript(tree.read(posixpath.join(folder, "setup.py"))).extension_calls() > 0


def _remedy(tree: Tree, settings: BuildSettings) -> str:
    if settings.driver == "cmake" and "scikit_build_core" in tree.read("pyproject.toml"):
        return "Set build.driver to scikit-build-core, and list the libraries in build.extensions."
    return "Check that this is the engine's source, or list the extensions in the profile."


def _projects(native_dir: str, tree: Tree, *, compiles: bool) -> Iterator[Project]:
    parts = native_dir.split("/")
    names = {
        folder: requirements.declared(tree.read, folder, "name", "name")
        for folder in ("/".join(parts[:depth]) for depth in range(len(parts) + 1))
        if any(posixpath.join(folder, file) in tree.paths for file in ("pyproject.toml", "setup.py"))
    }
    if not names:
        raise UnavailableError("The source has neither a pyproject.toml nor a setup.py.")
    *_, innermost = names
    for folder, name in names.items():
        if name or folder == innermost:
            yield Project(folder, name, native=compiles and folder == innermost)


def _kernel_dir(native_dir: str, paths: Collection[str]) -> str:
    prefix = posixpath.join(native_dir, "")
    kernels = [p for p in paths if p.endswith((".cu", ".hip")) and p.startswith(prefix)]
    for usual in (f"{prefix}csrc", f"{prefix}kernels"):
        if any(path.startswith(f"{usual}/") for path in kernels):
            return usual
    sources = kernels + [p for p in paths if p.endswith(".cpp") and p.startswith(prefix)]
    folders = [posixpath.dirname(path) for path in sources if not _NOT_THE_ENGINE.search(path)]
    return posixpath.commonpath(folders) if folders else native_dir


def _stable_api(script: Script) -> str:
    """The lowest version that is targeted, since a branch that could not be decided may be CUDA's."""
    targets = (_TORCH_TARGET.search(word) for call in script.calls for word in call.arguments)
    versions = [(int(found[1], 16), int(found[2], 16)) for found in targets if found]
    return "{}.{}.0".format(*min(versions)) if versions else ""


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
