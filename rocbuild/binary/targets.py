"""Which cards run the code for a target id."""

import tomllib
from functools import cache

from rocbuild.base.resources import data_file


def runs_on(target: str, arch: str) -> bool:
    """Whether code built for `target` can run on `arch`. A feature that `arch` leaves open is no bar."""
    (built_for, *demands), (processor, *settings) = target.split(":"), arch.split(":")
    if built_for != processor and processor not in _generic_targets().get(built_for, ()):
        return False
    return not any(one[:-1] == other[:-1] and one != other for one in demands for other in settings)


@cache
def _generic_targets() -> dict[str, list[str]]:
    return tomllib.loads(data_file("generic-targets.toml").read_text(encoding="utf-8"))
