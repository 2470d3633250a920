"""What a ROCm build of the tree would compile, found by reading its build files and following includes."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, cached_property

from rocbuild.project.cmake import read_commands
from rocbuild.project.cpp.bindings import Block, read_blocks
from rocbuild.project.cpp.directives import Directive, Reach
from rocbuild.project.cpp.files import File, Resolve, Unit, read_unit
from rocbuild.project.cpp.macros import Macros
from rocbuild.project.layout import Layout
from rocbuild.project.listing import Configured, Listed
from rocbuild.project.tree import Tree

DROPPED = "// Dropped from the ROCm build.\n"
"""How a source starts that is still listed, and holds nothing."""
_NEVER_ON_ROCM = ("__CUDA_ARCH__", "__NVCC__", "__HIP_PLATFORM_NVIDIA__", "_WIN32", "_MSC_VER", "__APPLE__")
_HIP_COMPILER = ("__HIPCC__", "__HIP__")


class Build:
    """A snapshot: it does not see later changes to the tree."""

    def __init__(
        self, tree: Tree, layout: Layout, configured: Configured | None, earlier: "Build | None" = None
    ) -> None:
        """What has not changed since the `earlier` snapshot of the same tree is not read again."""
        self._tree = tree
        self.uses_cmake = layout.uses_cmake
        self._paths: frozenset[str] = frozenset(tree.paths)
        if earlier and earlier._paths != self._paths:  # an include may lead elsewhere now
            earlier = None
        searched = configured.include_folders if configured else ()
        self._resolve: Resolve = earlier._resolve if earlier else _resolver(tree.paths, layout, searched)
        self.guess = layout.read_listing(tree)
        listing = configured.correct(self.guess) if configured else self.guess
        self.complete = listing.complete
        self.sources: dict[str, Listed] = {
            path: listed
            for path, listed in sorted(listing.sources.items())
            if path in tree.paths and not tree.read(path).startswith(DROPPED)
        }
        self.units: dict[str, Unit] = {
            path: (earlier and earlier._unchanged_unit(path, listed)) or self._unit(path, listed)
            for path, listed in self.sources.items()
        }
        self.files: dict[str, File] = self._files(earlier.files if earlier else {})

    def is_host(self, path: str) -> bool:
        """Whether the source is compiled as plain C++."""
        return not path.endswith((".cu", ".hip"))

    def is_hipified(self, path: str) -> bool:
        """The engines' CMake gives hipify only `.cu` files; torch's setuptools support gives it all."""
        return path.endswith(".cu") or not self.uses_cmake

    @cached_property
    def sure_sources(self) -> list[str]:
        """Whatever costs the user an op looks only at these. The configured build settles the others."""
        return [path for path, listed in self.sources.items() if listed.reach is Reach.ALWAYS]

    @cached_property
    def device_files(self) -> list[File]:
        paths = {path for unit in self.units.values() if not self.is_host(unit.path) for path in unit.reaches}
        return [self.files[path] for path in sorted(paths)]

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        return read_blocks(list(self.files.values()))

    @cached_property
    def ops(self) -> dict[str, str]:
        """Each op that is defined, with its schema where that is spelled out."""
        bindings = (binding for block in self.blocks if block.is_torch for binding in block.bindings)
        return {binding.op: binding.schema for binding in bindings if binding.defines}

    @cached_property
    def _switches(self) -> list[str]:
        """The macros that the build can define. One that a command line lacks is known to be undefined."""
        commands = (each for path in cmake_files(self._tree) for each in read_commands(self._tree.read(path)))
        words = [(name.endswith("definitions"), word.text) for name, given in commands for word in given]
        flags = " ".join(f"-D{text} {text}" if is_macro else text for is_macro, text in words)
        return re.findall(r"-D(\w+)", flags)

    def macros_with(self, source: str, defined: Mapping[str, str], undefined: Iterable[str]) -> Macros:
        """The macros at the end of a source, if its command line also settled these."""
        return self._unit(source, self.sources[source], defined, undefined).macros

    def _unit(
        self, path: str, listed: Listed, given: Mapping[str, str] = {}, absent: Iterable[str] = ()
    ) -> Unit:
        defined = dict.fromkeys(("USE_ROCM", "__HIP_PLATFORM_AMD__", "__linux__"), "1")
        defined |= {"TORCH_EXTENSION_NAME": listed.target, **(listed.definitions or {}), **given}
        undefined = (*_NEVER_ON_ROCM, *absent, *(() if listed.definitions is None else self._switches))
        if self.is_host(path):
            macros = Macros(defined, (*undefined, *_HIP_COMPILER, "__CUDACC__"))
        else:
            macros = Macros(defined | dict.fromkeys(_HIP_COMPILER, "1"), undefined)
        return read_unit(path, macros, self._tree.read, self._resolve)

    def _unchanged_unit(self, source: str, listed: Listed) -> Unit | None:
        if self.sources.get(source) != listed:
            return None
        unit = self.units[source]
        return unit if all(self.files[path].text == self._tree.read(path) for path in unit.reaches) else None

    def _files(self, earlier: Mapping[str, File]) -> dict[str, File]:
        """Each file that a source reaches. Its code counts as compiled when any source compiles it."""
        reaches: dict[str, tuple[Reach, ...]] = {}
        macros: dict[str, Macros] = {}
        for unit in self.units.values():
            for path, found in unit.reaches.items():
                reaches[path] = tuple(map(max, reaches.get(path, found), found))
                macros.setdefault(path, unit.macros)
        files = (File(path, self._tree.read(path), reaches[path], macros[path]) for path in sorted(reaches))
        # An equal file already holds its views.
        return {file.path: earlier[file.path] if earlier.get(file.path) == file else file for file in files}


def cmake_files(tree: Tree) -> list[str]:
    return [path for path in tree.paths if path.endswith((".cmake", "CMakeLists.txt"))]


def _resolver(paths: Iterable[str], layout: Layout, searched: Iterable[str]) -> Resolve:
    """Finds the project's file that an include names."""
    by_name = defaultdict(list)
    for path in paths:
        by_name[path.rpartition("/")[2]].append(path)

    @cache
    def resolve(including: str, directive: Directive) -> str | None:
        header = directive.header or ""
        candidates = by_name.get(posixpath.basename(header), ())
        if not candidates:
            return None
        quoted = directive.argument.startswith('"')
        beside = [posixpath.dirname(including)] if quoted else []
        for folder in (*beside, layout.kernel_dir, layout.native_dir, *searched):
            if (path := posixpath.normpath(posixpath.join(folder, header))) in candidates:
                return path
        elsewhere = [p for p in candidates if p.startswith(layout.kernel_dir) and p.endswith(f"/{header}")]
        return elsewhere[0] if quoted and len(elsewhere) == 1 else None

    return resolve
