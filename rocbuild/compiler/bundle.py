"""Packing each arch's code into the bundle that the host pass embeds, exactly as clang's driver would."""

import shlex
from collections.abc import Mapping

from rocbuild.compiler.unit import Unit


def dry_run(unit: Unit) -> tuple[str, ...]:
    """Makes the driver print its commands. The bundler's options and target names differ between versions."""
    only_devices = ("--offload-device-only", "--gpu-bundle-output", "-###", "-c", "/dev/null")
    return (unit.compiler, *unit.flags, *unit.arch_flags, "-x", "hip", *only_devices, "-o", "bundle")


def bundler_command(printed: str, code_objects: Mapping[str, str], output: str) -> list[str] | None:
    """The bundler's line from the driver's dry run, with our files. None if the driver uses no bundler."""
    lines = [line for line in printed.splitlines() if 'clang-offload-bundler"' in line]
    if len(lines) != 1:
        return None
    options = [word for word in shlex.split(lines[0]) if not word.startswith(("-input", "-output"))]
    _, *devices = next(word for word in options if word.startswith("-targets=")).split(",")
    # The driver puts an arch's features in its own order.
    by_parts = {frozenset(arch.split(":")): path for arch, path in code_objects.items()}
    inputs = [by_parts[frozenset(target[target.index("gfx") :].split(":"))] for target in devices]
    return [*options, *(f"-input={path}" for path in ("/dev/null", *inputs)), f"-output={output}"]
