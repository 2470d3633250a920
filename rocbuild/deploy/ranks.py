"""How many ranks a server is asked for, and whether its RCCL can join them."""

import math
import shlex
from collections.abc import Mapping

from rocbuild.deploy.settings import value_of
from rocbuild.deploy.torch_archs import rocm_for_several_ranks, serves_several_ranks
from rocbuild.errors import CheckError, InputError
from rocbuild.host.python import TorchFacts

_SIZES = {
    "--tensor-parallel-size": "-tp",
    "--pipeline-parallel-size": "-pp",
    "--data-parallel-size": "-dp",
    "--prefill-context-parallel-size": "-pcp",
}
"""Their product is the number of ranks."""


def parallel_size(flags: Mapping[str, str], option: str) -> int:
    size = value_of(flags, option, _SIZES[option]) or "1"
    if not size.isdecimal() or len(size) > 6:
        raise InputError(f"{option} takes a number of cards, not `{size}`.")
    return int(size)


def require_rccl(flags: Mapping[str, str], torch: TorchFacts, arch: str, profile: str) -> None:
    ranks = math.prod(parallel_size(flags, option) for option in _SIZES)
    if ranks <= 1 or serves_several_ranks(torch, arch):
        return
    fix = "Serve from one card."
    if rocm := rocm_for_several_ranks(arch):
        install = ("rocbuild", "install", profile, "--arch", arch, "--rocm", rocm, "--into", "NEW_DIR")
        fix = f"Serve from one card, or install for ROCm {rocm}, whose RCCL has it: {shlex.join(install)}"
    raise CheckError(
        f"{ranks} ranks need RCCL, and that of torch {torch.full_version} has no code for {arch}.", fix=fix
    )
