"""A plan as the variables of a shell in which someone builds by hand."""

import shlex
from collections.abc import Iterator, Mapping

from rocbuild.catalog.pins import managed_variables
from rocbuild.plan.model import PLACEHOLDER, Plan
from rocbuild.store import Store


def shell_variables(plan: Plan, store: Store) -> dict[str, str]:
    """`Plan.env`, and what the driver would otherwise pass itself: compilers and CMake's arguments."""
    variables = dict(plan.env)
    if any(PLACEHOLDER in value for value in variables.values()):
        folder = store.ensure("toolchains", "placeholder", lambda path: (path / "placeholder").touch())
        variables = {name: value.replace(PLACEHOLDER, str(folder)) for name, value in variables.items()}
    if plan.toolchain.install:
        variables["HIPCXX"] = str(plan.toolchain.install.compiler)
    else:
        variables |= managed_variables(store, plan.toolchain.rocm)
    return variables | {"CMAKE_ARGS": shlex.join(plan.cmake_args)}


def shell_lines(variables: Mapping[str, str], unset: tuple[str, ...]) -> Iterator[str]:
    names = [name for name in unset if name.isascii() and name.isidentifier()]
    if names:
        yield f"unset {' '.join(names)}"
    for name, value in variables.items():
        yield f"export {name}={shlex.quote(value)}"
