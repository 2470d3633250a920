"""A plan as the variables of a shell in which someone builds by hand."""

import shlex
from collections.abc import Mapping

from rocbuild.catalog.pins import managed_libraries, managed_variables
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
    choice, arguments = plan.toolchain, list(plan.cmake_args)
    if not choice.install and (choice.libraries or not choice.torch):
        variables["CMAKE_PREFIX_PATH"] += f":{managed_libraries(store, choice.rocm_root, choice.libraries)}"
    if not choice.torch:  # torch's CMake is what reads PYTORCH_ROCM_ARCH
        arguments.append(f"-DCMAKE_HIP_ARCHITECTURES={';'.join(plan.archs)}")
    return variables | {"CMAKE_ARGS": shlex.join(arguments)}


def shell_script(variables: Mapping[str, str], unset: tuple[str, ...]) -> str:
    names = " ".join(name for name in unset if name.isascii() and name.isidentifier())
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    return f"unset {names}\n{exports}" if names else exports
