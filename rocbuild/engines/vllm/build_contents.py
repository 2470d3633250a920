"""What a wheel or an installed engine holds, as `verify` finds it."""

from collections.abc import Iterator
from dataclasses import replace
from zipfile import ZipFile

from rocbuild.engines.model_report import UNCHECKED, UNKNOWN
from rocbuild.engines.vllm.deployment import Accelerator, BuildContents, Deployment
from rocbuild.engines.vllm.source import in_archives, in_folders, package_of
from rocbuild.findings import Finding
from rocbuild.host.python import PythonFacts
from rocbuild.verify import Report, verify
from rocbuild.wheels.engine import InstalledEngine

_DEAD_STATES = ("stub", "none", "unimplemented")


def with_build(target: Deployment, engine: InstalledEngine, python: PythonFacts | None) -> Deployment:
    card, record = target.card, engine.record
    wheels = tuple(each.path for each in engine.distributions if each.path.suffix == ".whl")
    archs = [card.arch] if card.vendor == "amd" else []
    executable = python.executable if python else None
    report = verify(wheels or engine.names, archs=archs, python=executable, profile=engine.unmerged)
    torch, rocm = (record.toolchain.torch, record.toolchain.rocm) if record else ("", "")
    if python and python.torch:
        torch, rocm = python.torch.version, python.torch.rocm or rocm
    # An emulated install has the CPU's torch, to which the emulator adds what the libraries link to.
    findings = tuple(f for f in _findings(report, card) if not (engine.emulated and f.kind == "torch-abi"))
    ops = frozenset((*_working_ops(report, card), *report.fallback_ops))
    build = BuildContents(ops, report.complete, record, python, torch, findings)
    if python and not wheels:
        source = in_folders(target.profile, python.site_dirs, {})
    else:
        source = in_archives(package_of(target.profile), *map(ZipFile, wheels))
    return replace(target, rocm=target.rocm or rocm, build=build, source=source)


def _working_ops(report: Report, card: Accelerator) -> Iterator[str]:
    # Where a whole library lacks the card, verify says so once.
    whole = card.vendor == "nvidia" or any(finding.kind == "no-kernel-image" for finding in report.findings)
    table = {} if whole else report.op_table()
    return (op for op in report.ops if table.get(op, {}).get(card.arch) not in _DEAD_STATES)


def _findings(report: Report, card: Accelerator) -> Iterator[Finding]:
    """verify's errors hold for every model. Its warnings are about ops that this one may never call."""
    errors = [finding for finding in report.findings if finding.severity == "error"]
    if card.vendor == "amd":
        yield from errors
    elif report.archs:
        yield Finding("no-kernel-image", "error", f"This is a ROCm build, and {card.arch} is NVIDIA's.")
    else:
        yield from (finding for finding in errors if finding.kind == "op-missing")
        yield Finding(UNCHECKED, "info", f"Whether the build holds code for {card.arch} is unchecked.")
    if not report.complete:
        yield Finding(UNKNOWN, "warning", "Not every library could be read.", "rocbuild verify says why.")
    if report.record and report.record.lacks_extensions:
        built = ", ".join(report.record.extensions)
        yield Finding(
            UNKNOWN, "warning", f"The build is partial: it has only {built}.", "Build without --ext."
        )
