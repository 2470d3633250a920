"""A project that names an older C++ than its torch's headers are written in is compiled with torch's."""

import re
from dataclasses import replace

from rocbuild.compiler.unit import Unit
from rocbuild.toolchain.model import Toolchain

_STANDARD = re.compile(r"--?std=(c|gnu)\+\+(\w\w)")
_DEFAULT = ("gnu", "17")
_OTHER_NAMES = {"98": "03", "0x": "11", "1y": "14", "1z": "17", "2a": "20", "2b": "23", "2c": "26"}


def with_torchs_standard(unit: Unit, toolchain: Toolchain) -> Unit:
    """A source that cannot see torch's headers, such as a vendored library's, keeps its own."""
    if unit.language == "c" or not any("torch/include" in flag for flag in unit.flags):
        return unit
    named = [found.groups() for flag in unit.flags if (found := _STANDARD.fullmatch(flag))]
    dialect, year = named[-1] if named else _DEFAULT
    if _OTHER_NAMES.get(year, year) >= str(toolchain.cxx_standard):
        return unit
    return replace(unit, flags=(*unit.flags, f"-std={dialect}++{toolchain.cxx_standard}"))
