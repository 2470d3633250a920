"""`HSA_OVERRIDE_GFX_VERSION`, which spells an arch in decimal: gfx90a is 9.0.10."""

import re
from collections.abc import Mapping

from rocbuild.base.arch import Arch
from rocbuild.catalog.arches import known_gpus

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def forced_arch(environ: Mapping[str, str]) -> str:
    """Empty when the variable is unset or malformed."""
    parts = re.fullmatch(r"(\d\d?)\.(\d\d?)\.(\d\d?)", environ.get(OVERRIDE, "").strip(), re.ASCII)
    return Arch.of_version(*map(int, parts.groups())) if parts else ""


def may_run_as(arch: str, other: str) -> bool:
    card, target = known_gpus().get(arch), known_gpus().get(other)
    if not card or not target or card.override_hangs:
        return False
    return card.runs_as == other or card.family == target.family
