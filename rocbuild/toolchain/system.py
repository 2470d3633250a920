"""Asking an installed ROCm's compiler what it is, and whether it can compile C++ on this machine."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from rocbuild.base import process
from rocbuild.base.versions import numbers_in
from rocbuild.errors import UnavailableError
from rocbuild.store import sha256_of

_USE_MANAGED = "pass --toolchain managed, which needs nothing from the system"


def compiler_pins(compiler: Path, device_libs: Path, env: Mapping[str, str]) -> dict[str, str]:
    """What changes when the install is upgraded in place, or a newer GCC appears beside it."""
    banner = process.run((compiler, "-v", "-E", "-xc++", "/dev/null"), env=env)
    if not banner.ok:
        raise UnavailableError(
            f"{compiler} does not run:\n{banner.output.strip()}", fix=f"Repair that ROCm, or {_USE_MANAGED}."
        )
    bitcode = " ".join(sha256_of(path) for path in sorted(device_libs.glob("*.bc")))
    return {
        "clang": banner.output.partition("\n")[0],
        "clang-binary": sha256_of(compiler),
        "gcc": "".join(re.findall(r"(?m)^Selected GCC installation: .*/(.+)", banner.output)),
        "device-libs": hashlib.sha256(bitcode.encode()).hexdigest(),
    }


def standard_library_flags(compiler: Path, env: Mapping[str, str]) -> tuple[str, ...]:
    """clang takes the newest GCC, even one without C++ headers, as Ubuntu 22.04's GCC 12 often is."""

    def find_headers(*flags: str) -> process.Result:
        return process.run((compiler, *flags, "-v", "-M", "-include", "cmath", "-xc++", "/dev/null"), env=env)

    default = find_headers()
    if default.ok:
        return ()
    folders = re.findall(r"(?m)^Found candidate GCC installation: (.+)", default.output)
    for folder in sorted(folders, key=lambda folder: numbers_in(Path(folder).name), reverse=True):
        if find_headers(flag := f"--gcc-install-dir={folder}").ok:
            return (flag,)
    raise UnavailableError(
        f"{compiler} finds no C++ standard library: it cannot include <cmath>.",
        fix=f"Install your distribution's g++, or {_USE_MANAGED}.",
    )
