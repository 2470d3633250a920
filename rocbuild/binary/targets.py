"""Which cards run the code for a target id."""

import tomllib
from functools import cache

from rocbuild.base.arch import Arch
from rocbuild.base.resources import data_file


def runs_on(target: str, arch: str) -> bool:
    """Whether code built for `target` can run on `arch`. A feature that `arch` leaves open is no bar."""
    code, card = Arch(target), Arch(arch)
    if card.processor not in (code.processor, *_generic_targets().get(code.processor, ())):
        return False
    return not any(
        one[:-1] == other[:-1] and one != other for one in code.features for other in card.features
    )


@cache
def _generic_targets() -> dict[str, list[str]]:
    return tomllib.loads(data_file("generic-targets.toml").read_text(encoding="utf-8"))
