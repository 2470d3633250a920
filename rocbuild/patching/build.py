"""What a ROCm build of the tree would compile, found by reading its build files and following includes."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, cached_property

from rocbuild.base.findings import Finding
from rocbuild.patching import cmake, listings
from rocbuild.patching.context import Context
from rocbuild.patching.tree import Tree
from rocbuild.project.cpp.bindings import Block, read_blocks
from rocbuild.project.cpp.directives import Directive, Reach
from rocbuild.project.cpp.files import File, Resolve, Unit, read_unit
from rocbuild.project.cpp.macros import Macros

_NEVER_ON_ROCM = ("__CUDA_ARCH__", "__NVCC__", "__HIP_PLATFORM_NVIDIA__", "_WIN32", "_MSC_VER", "__APPLE__")
_HIP_COMPILER = ("__HIPCC__", "__HIP__")


class Build:
    """A snapshot: it does not see later changes to the tree."""

    def __init__(self, tree: Tree, context: Context, earlier: "Build | None" = None) -> None:
        """What has not changed since the `earlier` snapshot of the same tree is not read again."""
        self._tree = tree
        self._context = context
        self._paths: frozenset[str] = frozenset(tree.paths)
        if earlier and earlier._paths != self._paths:  # an include may lead elsewhere now
            earlier = None
        self._resolve: Resolve = earlier._resolve if earlier else _resolver(tree.paths, context)
        self.uses_cmake = posixpath.join(context.native_dir, "CMakeLists.txt") in tree.paths
        self.sources: dict[str, cmake.Listed] = {}
        for listed in sorted(self._listed(), key=lambda listed: -listed.reach):
            if not listings.is_emptied(tree, listed.path):
                self.sources.setdefault(listed.path, listed)
        self.units = {
            path: (earlier and earlier._unchanged_unit(listed)) or self._unit(listed)
            for path, listed in sorted(self.sources.items())
        }
        self.files: dict[str, File] = self._files(earlier.files if earlier else {})

    def is_host(self, path: str) -> bool:
        """Whether the source is compiled as plain C++."""
        return not path.endswith((".cu", ".hip"))

    def is_hipified(self, path: str) -> bool:
        """The engines' CMake gives hipify only `.cu` files; torch's setuptools support gives it all."""
        return path.endswith(".cu") or not self.uses_cmake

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

    def _listed(self) -> list[cmake.Listed]:
        context = self._context
        if self.uses_cmake:
            return cmake.listed_sources(self._tree, context.native_dir)
        target = next(iter(context.extensions), "_C").rpartition(".")[2]
        return listings.setup_sources(self._tree, context.native_dir, context.kernel_dir, target)

    def _unit(self, listed: cmake.Listed) -> Unit:
        defined = dict.fromkeys(("USE_ROCM", "__HIP_PLATFORM_AMD__", "__linux__"), "1")
        defined["TORCH_EXTENSION_NAME"] = listed.target
        if self.is_host(listed.path):
            macros = Macros(defined, (*_NEVER_ON_ROCM, *_HIP_COMPILER, "__CUDACC__"))
        else:
            macros = Macros(defined | dict.fromkeys(_HIP_COMPILER, "1"), _NEVER_ON_ROCM)
        return read_unit(listed.path, macros, self._tree.read, self._resolve)

    def _unchanged_unit(self, listed: cmake.Listed) -> Unit | None:
        if listed.path not in self.sources or self.sources[listed.path].target != listed.target:
            return None
        unit = self.units[listed.path]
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


def _resolver(paths: Iterable[str], context: Context) -> Resolve:
    """Finds the project's file that an include names."""
    by_name = defaultdict(list)
    for path in paths:
        by_name[path.rpartition("/")[2]].append(path)

    @cache
    def resolve(including: str, directive: Directive) -> str | None:
        header = directive.header or ""
        candidates = by_name.get(posixpath.basename(header), ())
        quoted = directive.argument.startswith('"')
        folders = [posixpath.dirname(including)] * quoted + [context.kernel_dir, context.native_dir]
        for folder in folders if candidates else ():
            if (path := posixpath.normpath(posixpath.join(folder, header))) in candidates:
                return path
        elsewhere = [p for p in candidates if p.startswith(context.kernel_dir) and p.endswith(f"/{header}")]
        return elsewhere[0] if quoted and len(elsewhere) == 1 else None

    return resolve


class Workspace:
    """What an edit works on."""

    def __init__(self, tree: Tree, context: Context) -> None:
        self.tree = tree
        self.context = context
        self.findings: list[Finding] = []
        self._build = Build(tree, context)
        self._revision = tree.revision

    @property
    def build(self) -> Build:
        if self._revision != self.tree.revision:
            self._build, self._revision = Build(self.tree, self.context, self._build), self.tree.revision
        return self._build
