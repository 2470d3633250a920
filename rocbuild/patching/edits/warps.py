"""Keep warps of 32 for the kernels that were written for them, and leave the others alone.

A kernel that runs as it does under CUDA is right, so it is given 32 throughout: in its warp functions, and
wherever it or its launcher asks for the size. So is every kernel with which it shares such code.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from rocbuild.base.text import count
from rocbuild.errors import PatchError
from rocbuild.findings import Finding
from rocbuild.patching import compatibility
from rocbuild.patching.edits.warp_uses import NAMESPACE, Sign, Use, find_uses, size_macros
from rocbuild.patching.usage import Piece, Usage, follow, usages
from rocbuild.patching.work_copy import WorkCopy
from rocbuild.project.tree import Splice

_HEADER = "warp32.h"
_Edits = dict[tuple[str, int], Splice]
_FIX = (
    "Pass a patch that settles it: a width of 32 and no use of the wave's size, or 64-bit masks throughout."
)


@dataclass(frozen=True, eq=False)
class _Kernel:
    source: str
    uses: tuple[Use, ...]
    """Those in the kernel, in what it calls, and in what launches it."""

    @cached_property
    def signs(self) -> dict[Sign, Use]:
        """The first use with each sign."""
        return {use.sign: use for use in reversed(self.uses)}

    @property
    def mask_32(self) -> Use | None:
        passed_on = self.signs.get(Sign.MASK_UNKNOWN) if Sign.FULL_MASK_32 in self.signs else None
        return self.signs.get(Sign.MASK_32) or (None if Sign.AWARE in self.signs else passed_on)

    @property
    def needs_whole_wave(self) -> Use | None:
        counts_64 = self.signs.get(Sign.LANES_64) if Sign.AWARE in self.signs else None
        return self.signs.get(Sign.WHOLE_WAVE) or counts_64

    def takes_32_for_granted(self, knows_rocm: bool) -> bool:
        """Though it has no 32-bit mask to show for it."""
        signs = self.signs.keys()
        if not knows_rocm and Sign.AWARE not in signs:
            return True
        if signs & {Sign.LANES_64, Sign.WHOLE_WAVE}:
            return False
        if Sign.SIZE in signs:  # Then only the mixture is a fault.
            return Sign.LANES_32 in signs and bool(signs & {Sign.CUDA_WIDTH, Sign.ANY_WIDTH})
        takes_wave = signs & {Sign.WAVE_WIDTH, Sign.MASK_UNKNOWN}
        return Sign.CUDA_WIDTH in signs or (Sign.LANES_32 in signs and bool(takes_wave))

    @property
    def edits_for_32(self) -> _Edits:
        return {use.key: use.for_32 for use in self.uses if use.for_32}


def keep_warps(_: object, work: WorkCopy) -> list[str]:
    build = work.build
    sources = usages(build, (path for path in build.units if not build.is_host(path)))
    known: dict[Piece, list[Use]] = {}
    kernels = [kernel for usage in sources.values() for kernel in _kernels(usage, known, work.knows_rocm)]
    splices = defaultdict(list)
    for (path, _offset), splice in _choose_edits(kernels, work).items():
        splices[path].append(splice)
    for path, found in splices.items():
        work.tree.splice(path, found)
    if callers := [path for path, found in splices.items() if any(NAMESPACE in text for *_, text in found)]:
        compatibility.install(work, _HEADER, ())
        compatibility.include(work, build, callers, f"#include <rocbuild/{_HEADER}>\n")
    return [f"{path}: {count(len(found), 'place')}" for path, found in sorted(splices.items())]


def _choose_edits(kernels: list[_Kernel], work: WorkCopy) -> _Edits:
    sharing = defaultdict(list)
    for kernel in kernels:
        for use in kernel.uses:
            if use.for_32 and use.sign is not Sign.MASK_32:
                sharing[use.key].append(kernel)
    edits: _Edits = {}
    settled: set[_Kernel] = set()
    for kernel in kernels:
        if kernel in settled or not (kernel.mask_32 or kernel.takes_32_for_granted(work.knows_rocm)):
            continue
        group = _group(kernel, sharing)
        obstacle = next(filter(None, (each.needs_whole_wave for each in group)), None)
        if obstacle is None:
            settled.update(group)
            for member in group:
                edits |= member.edits_for_32
        elif 64 in work.context.waves:
            edits = _in_doubt(kernel, obstacle, work) | edits
        elif kernel.mask_32:
            edits |= kernel.edits_for_32
    return edits


def _kernels(usage: Usage, known: dict[Piece, list[Use]], knows_rocm: bool) -> Iterator[_Kernel]:
    sizes = size_macros(usage)

    def uses(pieces: Iterable[Piece]) -> tuple[Use, ...]:
        pieces = list(pieces)
        known.update({piece: find_uses(piece, usage, sizes) for piece in pieces if piece not in known})
        return tuple(use for piece in pieces for use in known[piece])

    def is_part(piece: Piece) -> bool:
        return not piece.is_kernel and piece.name not in sizes

    covered: set[Piece] = set()
    for piece in usage.used:
        if piece.is_kernel:
            parts = usage.callees([*usage.callers(piece), *usage.named.get("operator", ())], is_part)
            covered.update(parts)
            yield _Kernel(usage.source, uses(parts))
    # The rest may run in a library's kernel. And a mask must compile even where nothing calls it.
    used = set(usage.used)
    for piece in usage.pieces:
        if piece in covered or piece.name in sizes:
            continue
        if knows_rocm and ("_sync" not in piece.code or (piece.is_on_demand and piece not in used)):
            continue
        alone = _Kernel(usage.source, uses([piece]))
        if alone.mask_32 if knows_rocm else alone.edits_for_32:
            yield _Kernel(usage.source, uses(usage.callees([piece], is_part)))


def _group(kernel: _Kernel, sharing: Mapping[tuple[str, int], list[_Kernel]]) -> list[_Kernel]:
    """The kernels that an edit for this one would reach."""
    return follow(
        [kernel], lambda member: (other for use in member.uses for other in sharing.get(use.key, ()))
    )


def _in_doubt(kernel: _Kernel, obstacle: Use, work: WorkCopy) -> _Edits:
    """The least that makes its masks compile, where it cannot be given 32 throughout."""
    use = kernel.mask_32 or kernel.signs.get(Sign.CUDA_WIDTH)
    if use is None or (work.knows_rocm and not kernel.mask_32):
        return {}
    if kernel.source not in work.build.sure_sources:  # The configured build will tell.
        return {}
    message = f"{use.place} is written for warps of 32, but runs with {obstacle.place}, which takes the wave."
    # With a 32-bit mask, a split at 32 and the wave's size too, neither width can be right.
    if not work.knows_rocm or kernel.signs.keys() >= {Sign.MASK_32, Sign.LANES_32, Sign.SIZE}:
        raise PatchError(message, fix=f"{_FIX} Or build only for cards with waves of 32.")
    work.doubts.append(Finding("warp-mask", "warning", message, _FIX, file=use.file.path, line=use.line))
    takes_wave = Sign.SIZE in kernel.signs or (kernel.needs_whole_wave and Sign.LANES_32 not in kernel.signs)
    masks = (each for each in kernel.uses if each.sign in (Sign.MASK_32, Sign.MASK_UNKNOWN))
    edits = {each.key: each.for_wave if takes_wave else each.for_32 for each in masks}
    return {key: edit for key, edit in edits.items() if edit}
