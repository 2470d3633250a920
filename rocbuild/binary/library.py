"""Everything that one shared library says about itself."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rocbuild.binary.bundles import SPIRV, Bundle, CodeObject, read_bundles
from rocbuild.binary.corruption import check_sound
from rocbuild.binary.elf import Elf, open_library
from rocbuild.binary.linkage import Linkage, linkage_of
from rocbuild.binary.ops import Op, collect_ops, redefined_ops
from rocbuild.binary.targets import runs_on

_CUDA_LIBRARIES = ("libcudart.so", "libcuda.so", "libc10_cuda.so", "libtorch_cuda.so")


@dataclass(frozen=True)
class Library(Linkage):
    name: str
    """Its path inside its wheel or folder."""
    ops: tuple[Op, ...]
    classes: tuple[str, ...]
    """Custom classes, as `namespace::Name`."""
    host_kernels: frozenset[str] = field(repr=False)
    """The kernels that its initialisers register with HIP."""
    bundles: tuple[Bundle, ...] = field(repr=False)
    """Its AMD GPU code: for each source file, one code object a target."""
    cuda: bool
    """Whether it was built for NVIDIA cards."""
    op_gaps: tuple[str, ...]
    """Why `ops`, `classes` and `host_kernels` may lack something."""
    code_gaps: tuple[str, ...]
    """Why `bundles` may lack something."""
    redefined: tuple[str, ...] = ()
    """The ops that it defines more than once."""

    @property
    def complete(self) -> bool:
        return not (self.op_gaps or self.code_gaps)

    @property
    def op_names(self) -> tuple[str, ...]:
        """The ops that it defines, sorted."""
        return tuple(sorted({op.name for op in self.ops if op.defined}))

    @property
    def cxx11_abi(self) -> bool | None:
        """Whether it hands torch strings of the C++11 ABI. None when it opens no `torch::Library`."""
        opens = (each.name for each in self.imports if each.name.startswith("_ZN5torch7LibraryC"))
        return next(("__cxx11" in name for name in opens), None)

    @property
    def code(self) -> tuple[CodeObject, ...]:
        return tuple(code for bundle in self.bundles for code in bundle)

    @property
    def archs(self) -> tuple[str, ...]:
        return tuple(sorted({code.target for code in self.code}))

    @cached_property
    def kernels(self) -> frozenset[str]:
        """The kernels in its GPU code, for any target."""
        return frozenset().union(*(code.kernels for code in self.code))

    def code_for(self, arch: str) -> list[CodeObject]:
        """The code objects that the runtime would choose: a card's own, else generic ones, else SPIR-V."""
        chosen = []
        for bundle in self.bundles:
            fitting = [code for code in bundle if runs_on(code.target, arch)]
            own = [code for code in fitting if "generic" not in code.target]
            chosen += own or fitting or [code for code in bundle if code.target == SPIRV]
        return chosen


def read_library(path: Path | str, *, name: str = "", torch: str = "") -> Library:
    """Read a library, or raise `FormatError`. torch's version, if known, settles the dispatch keys' names."""
    from rocbuild.binary.emulation import emulate  # unicorn is slow to import

    path = Path(path)
    with open_library(path, name) as elf:
        linkage = linkage_of(elf)
        bundles, code_gaps = _gpu_code(elf, path)
        cuda = ".nv_fatbin" in elf.by_name or any(need.startswith(_CUDA_LIBRARIES) for need in linkage.needed)
        emulation = emulate(elf)
        if bundles or emulation.registry.schemas:
            check_sound(elf)
    registry = emulation.registry
    return Library(
        **vars(linkage),
        name=name or path.name,
        ops=collect_ops(
            registry.schemas, registry.implementations, torch=torch, has_gpu_code=bool(bundles) or cuda
        ),
        classes=tuple(sorted(registry.classes.names)),
        host_kernels=frozenset(registry.kernels),
        bundles=tuple(bundles),
        cuda=cuda,
        op_gaps=emulation.gaps,
        code_gaps=code_gaps,
        redefined=() if emulation.gaps else redefined_ops(registry.schemas),
    )


def _gpu_code(elf: Elf, path: Path) -> tuple[list[Bundle], tuple[str, ...]]:
    if marker := elf.by_name.get(".rocm_kpack_ref"):
        from rocbuild.binary.kpack import read_kpacks

        bundles = read_kpacks(elf.contents(marker), path)
        return bundles, () if bundles else ("its GPU code is in .kpack files that were not found",)
    section = elf.by_name.get(".hip_fatbin")
    return list(read_bundles(elf.contents(section))) if section else [], ()
