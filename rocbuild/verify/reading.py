"""Reads the targets' libraries, checks that each would load, and has torch confirm the ops where it may."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rocbuild.base.findings import Finding, Severity, has_errors
from rocbuild.binary import FormatError, Library, Linkage, read_library
from rocbuild.host.python import PythonFacts
from rocbuild.verify import loading
from rocbuild.verify.baseline import check_tag
from rocbuild.verify.dispatcher import ask_dispatcher
from rocbuild.verify.metadata import check_requirements, check_tags
from rocbuild.verify.package import Package
from rocbuild.verify.providers import Providers
from rocbuild.verify.symbols import library_owner
from rocbuild.verify.targets import Targets
from rocbuild.verify.wording import some


@dataclass
class Reading:
    libraries: dict[Path, Library] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    unreadable: bool = False
    dispatcher: str = ""

    @property
    def knows_all_ops(self) -> bool:
        return not self.unreadable and not any(library.op_gaps for library in self.libraries.values())

    @property
    def complete(self) -> bool:
        return not self.unreadable and all(library.complete for library in self.libraries.values())

    def of(self, package: Package) -> list[Library]:
        return [self.libraries[path] for path in package.libraries.values() if path in self.libraries]


def read_targets(targets: Targets, hip_runtime: Linkage | None, *, run_code: bool) -> Reading:
    reading = Reading()
    for package in targets.packages:
        reading.findings += package.findings
        for name, path in package.libraries.items():
            try:
                reading.libraries[path] = read_library(path, name=name, torch=package.torch)
            except FormatError as error:
                reading.unreadable = True
                reading.findings.append(Finding("incomplete", "error", error.message, file=name))
    reading.findings += check_requirements(targets.packages)
    providers = Providers(targets.python)
    for package in targets.packages:
        reading.findings += _check_loading(package, reading, providers, hip_runtime)
    if targets.python and reading.libraries and not _does_without_torch(reading, targets, targets.python):
        _consult_torch(reading, targets.packages, targets.python, run_code)
    reading.findings += [finding for each in reading.libraries.values() for finding in _gaps(each)]
    return reading


def _check_loading(
    package: Package, reading: Reading, providers: Providers, hip_runtime: Linkage | None
) -> Iterator[Finding]:
    # What rocbuild built must be portable; other wheels often are not, and still work where they are.
    portability: Severity = "error" if package.record else "warning"
    shipped = list(reading.libraries.values())
    yield from check_tag(package, reading.of(package), portability)
    yield from check_tags(package, reading.of(package), providers.python.version if providers.python else "")
    for library in reading.of(package):
        yield from loading.check_own_symbols(library, shipped, providers)
        yield from loading.check_search_path(library, portability)
        if package.record:
            yield from loading.check_rocm_version(library, package.record.toolchain.rocm)
        if hip_runtime:
            yield from loading.check_hip_runtime(library, hip_runtime)
        if providers.python:
            path = package.libraries[library.name]
            yield from loading.check_python_version(library, providers.python.version)
            torch = None if package.record and not package.torch else providers.python.torch
            yield from loading.check_environment(library, path, shipped, providers, torch)


def _does_without_torch(reading: Reading, targets: Targets, python: PythonFacts) -> bool:
    """Nothing shows a need for it, and either the build records confirm that or there is none to ask."""
    libraries = reading.libraries.values()
    owners = {library_owner(need) for library in libraries for need in library.needed}
    if (
        "torch" in owners
        or any(each.torch for each in targets.packages)
        or any(each.ops for each in libraries)
    ):
        return False
    return python.torch is None or all(package.record for package in targets.packages)


def _consult_torch(
    reading: Reading, packages: Sequence[Package], python: PythonFacts, run_code: bool
) -> None:
    if python.torch is None:
        message = (
            f"{python.executable} has no torch, so nothing was checked against torch or its HIP runtime."
        )
        reading.findings.append(Finding("unchecked", "warning", message, "Install ROCm torch there first."))
        return
    # A library that cannot load already has its finding, with a better reason than the loader gives.
    failing = {finding.file for finding in reading.findings if finding.severity == "error"}
    for package in packages:
        mismatch = list(loading.check_torch_version(package, python.torch))
        reading.findings += mismatch
        if has_errors(mismatch):
            failing |= set(package.libraries)
    loadable = {path: library for path, library in reading.libraries.items() if library.name not in failing}
    if run_code and loadable:
        answer = ask_dispatcher(python.executable, loadable)
        reading.libraries |= answer.libraries
        reading.findings += answer.findings
        if len(answer.libraries) == len(reading.libraries):
            reading.dispatcher = python.torch.full_version


def _gaps(library: Library) -> Iterator[Finding]:
    uses_pybind = any("pybind11" in each.name for each in library.imports)
    if uses_pybind and library.complete and not library.ops:
        message = (
            f"{library.name} is a pybind11 module. Its functions are not torch ops, and were not checked."
        )
        yield Finding("unchecked", "info", message, file=library.name)
    if not library.complete:
        message = (
            f"{library.name} could not be read completely: {some(library.op_gaps + library.code_gaps, 2)}."
        )
        fix = "Pass --python with the matching torch, to ask its dispatcher." if library.op_gaps else ""
        yield Finding(
            "incomplete", "error", message, fix or "Name the wheel that holds them too.", file=library.name
        )
