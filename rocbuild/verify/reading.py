"""Reads the targets' libraries, checks that each would load, and has torch confirm the ops where it may."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rocbuild.binary import FormatError, Library, Linkage, read_library
from rocbuild.findings import Finding, Severity, has_errors
from rocbuild.host.python import TorchFacts
from rocbuild.verify import loading
from rocbuild.verify.artifact import Artifact
from rocbuild.verify.baseline import check_tag
from rocbuild.verify.dispatcher import ask_dispatcher
from rocbuild.verify.metadata import check_requirements, check_tags
from rocbuild.verify.providers import Providers
from rocbuild.verify.schemas import check_definitions
from rocbuild.verify.symbols import library_owner
from rocbuild.verify.targets import Targets
from rocbuild.verify.wording import some


@dataclass
class ReadLibraries:
    libraries: dict[Path, Library] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    unreadable: bool = False
    unsettled: bool = False
    """Whether it is left open that the libraries load: for want of torch, or of a symbol's owner."""
    dispatcher: str = ""

    @property
    def knows_all_ops(self) -> bool:
        return not self.unreadable and not any(library.op_gaps for library in self.libraries.values())

    @property
    def complete(self) -> bool:
        is_read = not self.unreadable and all(library.complete for library in self.libraries.values())
        return is_read and not self.unsettled

    def of(self, artifact: Artifact) -> list[Library]:
        return [self.libraries[path] for path in artifact.binaries.values() if path in self.libraries]


def read_targets(targets: Targets, hip_runtime: Linkage | None, *, run_code: bool) -> ReadLibraries:
    reading = ReadLibraries()
    for artifact in targets.artifacts:
        reading.findings += artifact.findings
        for name, path in artifact.binaries.items():
            try:
                reading.libraries[path] = read_library(path, name=name, torch=artifact.torch)
            except FormatError as error:
                reading.unreadable = True
                reading.findings.append(Finding("incomplete", "error", error.message, file=name))
    reading.findings += check_requirements(targets.artifacts)
    providers = Providers(targets.python)
    for artifact in targets.artifacts:
        found = list(_check_loading(artifact, reading, providers, hip_runtime))
        reading.findings += found
        reading.unsettled |= any(finding.kind == "unchecked" for finding in found)
    if python := targets.python:
        needs_torch = _needs_torch(reading, targets.artifacts)
        if python.torch is None and needs_torch:
            message = f"{python.executable} has no torch, so nothing of the engine can load there."
            reading.findings.append(Finding("library-missing", "error", message, "Install ROCm torch there."))
            reading.unsettled = True
        # Without a build record, a library may use torch in a way that nothing shows.
        elif python.torch and (needs_torch or not all(artifact.record for artifact in targets.artifacts)):
            _consult_torch(reading, targets.artifacts, python.executable, python.torch, run_code)
    reading.findings += [finding for each in reading.libraries.values() for finding in _gaps(each)]
    return reading


def _check_loading(
    artifact: Artifact, reading: ReadLibraries, providers: Providers, hip_runtime: Linkage | None
) -> Iterator[Finding]:
    # What rocbuild built must be portable; other wheels often are not, and still work where they are.
    portability: Severity = "error" if artifact.record else "warning"
    shipped, own = list(reading.libraries.values()), reading.of(artifact)
    yield from check_tag(artifact, own, portability)
    yield from check_tags(artifact, own, providers.python.version if providers.python else "")
    for library in own:
        path = artifact.binaries[library.name]
        yield from check_definitions(library)
        yield from loading.check_own_symbols(library, path, shipped, providers)
        yield from loading.check_needed(library, path, shipped, providers)
        yield from loading.check_search_path(library, portability)
        if artifact.record:
            yield from loading.check_rocm_version(library, artifact.record.toolchain.rocm)
        if hip_runtime:
            yield from loading.check_hip_runtime(library, hip_runtime)
        if providers.python:
            yield from loading.check_python_version(library, providers.python.version)
            torch = None if artifact.record and not artifact.torch else providers.python.torch
            yield from loading.check_environment(library, path, shipped, providers, torch)


def _needs_torch(reading: ReadLibraries, artifacts: Sequence[Artifact]) -> bool:
    libraries = reading.libraries.values()
    requirements = (need for artifact in artifacts for need in artifact.requirements)
    return (
        any(library.ops or "torch" in map(library_owner, library.needed) for library in libraries)
        or any(artifact.torch for artifact in artifacts)
        or any(need.name == "torch" and not need.marker for need in requirements)
    )


def _consult_torch(
    reading: ReadLibraries, artifacts: Sequence[Artifact], python: Path, torch: TorchFacts, run_code: bool
) -> None:
    # A library that cannot load already has its finding, with a better reason than the loader gives.
    failing = {finding.file for finding in reading.findings if finding.severity == "error"}
    for artifact in artifacts:
        mismatch = list(loading.check_torch_version(artifact, torch))
        reading.findings += mismatch
        if has_errors(mismatch):
            failing |= set(artifact.binaries)
    loadable = {path: library for path, library in reading.libraries.items() if library.name not in failing}
    if run_code and loadable:
        answer = ask_dispatcher(python, loadable)
        reading.libraries |= answer.libraries
        reading.findings += answer.findings
        if len(answer.libraries) == len(reading.libraries):
            reading.dispatcher, reading.unsettled = torch.full_version, False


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
