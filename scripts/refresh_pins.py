"""Rewrite rocbuild/data/toolchain.toml from what conda-forge and Debian hold today.

Usage: python scripts/refresh_pins.py

Debian is reached through apt's mirror, or ROCBUILD_DEBIAN_MIRROR.
"""

import asyncio
import hashlib
import lzma
import os
import urllib.request
from datetime import date, timedelta
from email.parser import HeaderParser
from functools import cache
from pathlib import Path

import rattler

from rocbuild.toolchain.mirrors import conda_channels, debian_mirrors

TARGET = Path(__file__).parent.parent / "rocbuild/data/toolchain.toml"
CHANNEL = "conda-forge"
HEADER = f"""\
# The managed toolchain, pinned by hash. scripts/refresh_pins.py writes this file.

conda_channel = "{CHANNEL}"
# For a machine whose apt has no Debian mirror, such as Ubuntu. The snapshot archive is throttled.
debian_mirror = "http://ftp.de.debian.org/debian"
# Debian's development suites drop superseded files; the snapshot archive keeps them.
debian_snapshot = "https://snapshot.debian.org/file/{{sha1}}/{{name}}"
requirements_as_of = "{date.today() - timedelta(weeks=1)}T00:00:00Z"
"""
LIBRARIES = (
    *("amdhip64", "hipblas", "hipblas-common", "hipblaslt", "hipcub", "rocprim", "rocthrust"),
    *("hipsparse", "hipsolver", "hiprand", "rocrand", "rocblas"),
)
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
# The solver pulls these in for tools that rocbuild never runs.
UNUSED = (
    "compiler-rt",
    "libcompiler-rt",
    "libclang13",
    "clang-format",
    "llvm-openmp",
    "binutils",
    "ld_impl",
    "tk",
)
# The oldest machine on which the toolchain must run.
HOST = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}

Pin = dict[str, str]


def solve(*specs: str) -> list[rattler.RepoDataRecord]:
    host = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in HOST.items()
    ]
    channels = conda_channels(CHANNEL, os.environ)[:1]
    solving = rattler.solve(channels, specs, platforms=["linux-64", "noarch"], virtual_packages=host)
    return sorted(asyncio.run(solving), key=lambda record: record.file_name)


def conda_pin(record: rattler.RepoDataRecord) -> Pin:
    return {"path": f"{record.subdir}/{record.file_name}", "sha256": record.sha256.hex()}


def conda_package(name: str, version: str) -> Pin:
    return next(conda_pin(record) for record in solve(f"{name} {version}") if record.name.source == name)


def compiler(clang: int, gcc: str) -> list[Pin]:
    """libgcc and libstdc++ share one version, or clang picks the newer folder and finds no headers."""
    records = solve(
        *(f"{name} {clang}.*" for name in ("clangxx", "clang-tools", "lld", "llvm-tools")),
        *(f"{name}-devel_linux-64 {gcc}.*" for name in ("libgcc", "libstdcxx")),
        "sysroot_linux-64 2.28.*",
        "libjemalloc",
    )

    def needed(record: rattler.RepoDataRecord) -> bool:
        name = record.name.source
        other_llvm = name.startswith(("libllvm", "libclang-cpp")) and str(clang) not in name
        return not (other_llvm or name.startswith(UNUSED))

    return [conda_pin(record) for record in records if needed(record)]


def python(version: str) -> list[Pin]:
    return [conda_pin(r) for r in solve(f"python {version}.*") if not r.name.source.startswith(UNUSED)]


def from_debian(path: str) -> bytes:
    with urllib.request.urlopen(f"{debian_mirrors(os.environ)[0]}/{path}", timeout=120) as response:
        return response.read()


@cache
def debian_suite(suite: str) -> list[str]:
    return lzma.decompress(from_debian(f"dists/{suite}/main/binary-amd64/Packages.xz")).decode().split("\n\n")


def debian_package(suite: str, name: str) -> Pin:
    stanza = next(text for text in debian_suite(suite) if text.startswith(f"Package: {name}\n"))
    fields = HeaderParser().parsestr(stanza)
    sha1 = hashlib.sha1(from_debian(fields["Filename"])).hexdigest()
    return {"path": fields["Filename"], "sha256": fields["SHA256"], "sha1": sha1}


def headers(suite: str) -> list[Pin]:
    return [debian_package(suite, f"lib{name}-dev") for name in LIBRARIES]


def inline(pin: Pin) -> str:
    return "{ " + ", ".join(f'{key} = "{value}"' for key, value in pin.items()) + " }"


def array(key: str, pins: list[Pin]) -> str:
    return f"{key} = [\n" + "".join(f"  {inline(pin)},\n" for pin in pins) + "]\n"


def line(major: int, clang: int, gcc: str, hip: list[Pin], runtimes: dict[str, Pin]) -> str:
    baseline = [conda_package(f"{name}-ng", f"{gcc}.*") for name in ("libgcc", "libstdcxx")]
    return (
        f"\n[lines.{major}]\nclang = {clang}\n"
        + array("compiler", compiler(clang, gcc))
        + array("baseline", baseline)
        + array("hip", hip)
        + "".join(f'runtimes."{version}" = {inline(pin)}\n' for version, pin in runtimes.items())
    )


def main() -> None:
    runtimes = {
        version: conda_package("hip-runtime-amd", f"{version}.*") for version in ("6.0", "6.1", "6.3")
    }
    six = line(
        6,
        clang=19,
        gcc="10.3",
        hip=[conda_package("rocm-device-libs", "6.4.*"), *headers("sid")],
        runtimes={**runtimes, "6.4": debian_package("sid", "libamdhip64-6")},
    )
    seven = line(
        7,
        clang=22,
        gcc="11.4",
        hip=[debian_package("experimental", "rocm-device-libs-22"), *headers("experimental")],
        runtimes={"7.2": debian_package("experimental", "libamdhip64-7")},
    )
    pythons = "".join(array(f'"{version}"', python(version)) for version in PYTHONS)
    tools = "".join(array(name, [conda_package(name, "*")]) for name in ("strace", "crane"))
    tools += array("patchelf", [conda_pin(r) for r in solve("patchelf") if "omp" not in r.name.source])
    TARGET.write_text(f"{HEADER}{six}{seven}\n[pythons]\n{pythons}\n[tools]\n{tools}")


if __name__ == "__main__":
    main()
