"""The local version, which keeps different builds from sharing a file name."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence

from rocbuild.base.arch import Arch
from rocbuild.plan.model import ToolchainChoice

MAX_NAMED_ARCHS = 3


def local_version(
    toolchain: ToolchainChoice, archs: Sequence[Arch], marks: Sequence[str], differences: Mapping[str, object]
) -> str:
    """Such as `rocm63.torch2.9.0.gfx906`, then the marks, then a digest of any other differences."""
    named = [_arch_label(arch) for arch in archs]
    parts = [
        f"rocm{toolchain.rocm.replace('.', '')}",
        *([f"torch{re.sub(r'[^0-9a-z.]', '', toolchain.torch)}"] if toolchain.torch else []),
        *(named if len(named) <= MAX_NAMED_ARCHS else [f"{len(named)}archs", _digest(named)]),
        *marks,
    ]
    if differing := {name: value for name, value in differences.items() if value}:
        parts.append(_digest(differing))
    return ".".join(parts)


def _arch_label(arch: Arch) -> str:
    """`gfx908.sramecc.noxnack` for `gfx908:sramecc+:xnack-`."""
    settings = [("no" if feature.endswith("-") else "") + feature[:-1] for feature in sorted(arch.features)]
    return ".".join([arch.processor.replace("-", ""), *settings])


def _digest(value: object) -> str:
    # The letter keeps an all-digit digest from being read as a number and losing its leading zeros.
    return "h" + hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
