"""Environments, records and profiles for the things that are verified."""

import venv
import zipfile
from importlib.util import find_spec
from pathlib import Path

from rocbuild.binary import read_linkage
from rocbuild.catalog.record import BuildRecord
from rocbuild.verify.symbols import library_owner, symbol_owner
from tests.toolchains import managed

PROFILE = """
[ops.required]
_C = ["_C::scale"]

[[ops.optional]]
feature = "Marlin quantization"
ops = ["_C::*marlin*"]

[ops.kernels]
"_C::scale" = "scale_kernel"
"_C::matrix" = "matrix_kernel"
"""


class Environment:
    def __init__(self, root):
        venv.create(root, symlinks=True)
        self.root = root
        self.python = root / "bin/python"
        self.site = next(root.glob("lib/python*/site-packages"))

    def install(self, wheel):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(self.site)

    def borrow_test_packages(self):
        """The real torch of these tests, and pip and setuptools with it."""
        (self.site / "borrowed.pth").write_text(f"{Path(find_spec('torch').origin).parent.parent}\n")

    def add_torch_for(self, library, samples):
        """A ROCm torch that can be read but not imported, with all that the library asks of it."""
        linkage = read_linkage(library)
        symbols = [(each.name, "") for each in linkage.imports if symbol_owner(each.name) == "torch"]
        names = [need for need in linkage.needed if library_owner(need) == "torch"] or ["libtorch_cpu.so"]
        libraries = {name: samples.stand_in(name, symbols) for name in names}
        self.lay_out_torch(
            "2.9.1+rocm6.3", libraries | {"libamdhip64.so": managed().hip_runtime}, hip="6.3.0"
        )

    def lay_out_torch(self, version, libraries, **build):
        """A torch that can be read but not imported. `build` is `hip=` or `cuda=`, as in its version.py."""
        values = {"__version__": version, **build}
        write(
            self.site, {"torch/version.py": "".join(f"{key} = {value!r}\n" for key, value in values.items())}
        )
        write(self.site / "torch/lib", libraries)


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.read_bytes() if isinstance(content, Path) else content.encode())
    return folder


def profile(folder, text=PROFILE):
    return write(folder, {"demo.toml": text}) / "demo.toml"


def record(*, torch="2.9.1", cxx11_abi=True, **changes):
    """The true record of a wheel that holds `samples.bare()`, unless changed."""
    fields = {
        "rocbuild": "1.0",
        "profile": "demo",
        "version": "1.0",
        "source": {"kind": "index", "location": "demo", "digest": "ab" * 32},
        "toolchain": {"kind": "managed", "rocm": "6.3", "torch": torch, "cxx11_abi": cxx11_abi},
        "archs": ["gfx906"],
        "extensions": ["_C"],
        "ops": ["_C::scale"],
    }
    return BuildRecord.model_validate(fields | changes)


def faults(report):
    """The kind and severity of everything worse than a note."""
    return sorted({(each.kind, each.severity) for each in report.findings if each.severity != "info"})


def only(report, kind):
    (finding,) = (each for each in report.findings if each.kind == kind)
    return finding
