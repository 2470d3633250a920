"""What a wheel or an installed engine holds, as `verify` finds it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rocbuild.base.versions import parse_version
from rocbuild.catalog.profile import Profile
from rocbuild.catalog.profiles import bundled_names, foremost, load_profile
from rocbuild.engines.vllm.checks import UNCHECKED, UNKNOWN
from rocbuild.engines.vllm.release import in_folders, in_wheels
from rocbuild.engines.vllm.target import Build, Card, Deployment, find_engine, find_profile
from rocbuild.errors import InputError
from rocbuild.findings import Finding
from rocbuild.host.python import PythonFacts, probe_python
from rocbuild.verify import Report, verify

_DEAD_STATES = ("stub", "none", "unimplemented")


def inspect_engine(
    card: Card, name: str, version: str, wheels: Sequence[Path], python: Path | None, emulated: bool = False
) -> Deployment:
    """`name` and `version` may be empty, since the build says which engine it is."""
    facts = probe_python(python) if python else None
    profile = find_profile(name) if name else None
    targets: Sequence[Path | str] = [_installed(facts, profile)] if facts and not wheels else wheels
    archs = [card.arch] if card.vendor == "amd" else []
    report = verify(targets, archs=archs, python=python)
    if profile and not report.engine:
        # A fork under a name and with version numbers of its own: --engine says whose rules it follows.
        report = verify(targets, archs=archs, python=python, profile=profile)
        report = replace(report, version=version or report.version)
    _check_identity(report, profile, version)
    torch, toolchain = facts and facts.torch, report.record and report.record.toolchain
    build = Build(
        ops=frozenset((*_working_ops(report, card), *report.fallback_ops)),
        ops_complete=report.complete,
        partial=report.record if report.record and report.record.for_models else None,
        patches=tuple(patch.id for patch in report.record.patches) if report.record else (),
        packages=facts.distributions if facts else None,
        folders=facts.site_dirs if facts else None,
        torch=torch.version if torch else toolchain.torch if toolchain else "",
        findings=tuple(
            each for each in _findings(report, card) if not (emulated and each.kind == "torch-abi")
        ),
    )
    rocm = (torch.rocm if torch else None) or (toolchain.rocm if toolchain else "")
    engine = find_engine(name or report.engine, report.version or version)
    release = in_wheels(engine.profile, wheels) if wheels else in_folders(engine.profile, build.folders or ())
    return Deployment(card, engine, rocm=rocm, build=build, release=release)


def _installed(facts: PythonFacts, profile: Profile | None) -> str:
    profiles = [profile] if profile else [load_profile(name) for name in bundled_names()]
    held = {
        each.name: [name for name in each.distributions if name in facts.distributions] for each in profiles
    }
    found = [held[name][0] for name in foremost([each for each in profiles if held[each.name]])]
    if len(found) > 1:
        raise InputError(f"{facts.executable} has {' and '.join(found)}.", fix="Choose one with --engine.")
    if not found:
        names = " or ".join(each.name for each in profiles if profile or not each.yields)
        raise InputError(f"{facts.executable} has no {names} installed.", fix="Name a build with --wheel.")
    return found[0]


def _check_identity(report: Report, profile: Profile | None, version: str) -> None:
    if not report.engine or not (report.version or version):
        raise InputError(
            "The build does not name a known engine and release.", fix="Pass --engine NAME==VERSION."
        )
    asked, built = parse_version(version), parse_version(report.version)
    if (profile and profile.name != report.engine) or (asked and built and asked.public != built.public):
        raise InputError(
            f"The build is {report.engine} {report.version}, which is not what --engine names.",
            fix="Leave --engine out, or name the build of that release.",
        )


def _working_ops(report: Report, card: Card) -> Iterator[str]:
    # Where a whole library lacks the card, verify says so once.
    whole = card.vendor == "nvidia" or any(finding.kind == "no-kernel-image" for finding in report.findings)
    table = {} if whole else report.op_table()
    return (op for op in report.ops if table.get(op, {}).get(card.arch) not in _DEAD_STATES)


def _findings(report: Report, card: Card) -> Iterator[Finding]:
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
