"""What an edit works on."""

from dataclasses import dataclass

from rocbuild.base.findings import Finding
from rocbuild.catalog.arches import gpu
from rocbuild.project.build import Build
from rocbuild.project.layout import Layout
from rocbuild.project.listing import Configured
from rocbuild.project.tree import Tree


@dataclass(frozen=True)
class Context:
    """Everything besides the source on which a patch may depend."""

    layout: Layout
    archs: tuple[str, ...]
    rocm: str
    torch: str
    required_ops: tuple[str, ...] = ()
    configured: Configured | None = None

    @property
    def waves(self) -> tuple[int, ...]:
        return tuple(sorted({gpu(arch).wave for arch in self.archs}))


class Workspace:
    def __init__(self, tree: Tree, context: Context) -> None:
        self.tree = tree
        self.context = context
        self.findings: list[Finding] = []
        self._build = Build(tree, context.layout, context.configured)
        self._revision = tree.revision

    @property
    def build(self) -> Build:
        if self._revision != self.tree.revision:
            self._build = Build(self.tree, self.context.layout, self.context.configured, self._build)
            self._revision = self.tree.revision
        return self._build


def lost_ops(before: Build, after: Build) -> tuple[str, ...]:
    """An op is lost when none of its overloads is left."""
    was, left = ({op.partition(".")[0] for op in build.ops} for build in (before, after))
    return tuple(sorted(was - left))
