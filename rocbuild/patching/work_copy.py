"""What an edit works on."""

import re
from dataclasses import dataclass
from functools import cached_property

from rocbuild.catalog.arches import gpu
from rocbuild.catalog.profile import OpsSettings
from rocbuild.findings import Finding
from rocbuild.project.build import Build, cmake_files
from rocbuild.project.cmake import place
from rocbuild.project.layout import Layout
from rocbuild.project.listing import Configured
from rocbuild.project.tree import Tree

_ROCM_IN_CODE = re.compile(r"\b(?:USE_ROCM|__HIP\w*|hip_runtime)\b")
_ROCM_IN_SCRIPTS = re.compile(r"(?m)^[^#\n]*(?:ROCM|\bHIP\b|version\.hip\b)")


@dataclass(frozen=True)
class Context:
    """Everything besides the source on which a patch may depend."""

    layout: Layout
    archs: tuple[str, ...]
    rocm: str
    torch: str
    ops: OpsSettings
    configured: Configured | None = None

    @property
    def waves(self) -> tuple[int, ...]:
        return tuple(sorted({gpu(arch).wave for arch in self.archs}))


class WorkCopy:
    def __init__(self, tree: Tree, context: Context) -> None:
        self.tree = tree
        self.context = context
        self.findings: list[Finding] = []
        self.doubts: list[Finding] = []
        """Code that may compute something else than under CUDA. It calls for the selftest."""
        self._build = self._pristine = Build(tree, context.layout, context.configured)
        self._revision = tree.revision

    @property
    def build(self) -> Build:
        if self._revision != self.tree.revision:
            self._build = Build(self.tree, self.context.layout, self.context.configured, self._build)
            self._revision = self.tree.revision
        return self._build

    @cached_property
    def build_scripts(self) -> dict[str, str]:
        paths = [place(self.context.layout.native_dir, "setup.py")]
        if self.context.layout.uses_cmake:
            paths += cmake_files(self.tree)
        return {path: self.tree.read(path) for path in paths}

    @cached_property
    def knows_rocm(self) -> bool:
        """Whether the project has a ROCm build of its own. Otherwise all its code was written for CUDA."""
        in_code = any(_ROCM_IN_CODE.search(file.text) for file in self._pristine.files.values())
        return in_code or any(map(_ROCM_IN_SCRIPTS.search, self.build_scripts.values()))


def lost_ops(before: Build, after: Build) -> tuple[str, ...]:
    """An op is lost when none of its overloads is left."""
    was, left = ({op.partition(".")[0] for op in build.ops} for build in (before, after))
    return tuple(sorted(was - left))
