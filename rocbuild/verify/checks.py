"""One verification from start to end: read the targets, then run every check over the facts."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from rocbuild.binary import read_linkage
from rocbuild.catalog.arches import parse_archs
from rocbuild.catalog.profile import OpsSettings, Profile
from rocbuild.catalog.profiles import bundled_names, for_release, load_profile, profile_for_distribution
from rocbuild.catalog.record import BuildRecord
from rocbuild.errors import InputError
from rocbuild.findings import Finding, worst_first
from rocbuild.verify.expected import Expectations, check_ops
from rocbuild.verify.gpu import check_gpu_code, common_archs
from rocbuild.verify.libraries import check_libraries
from rocbuild.verify.package import Package
from rocbuild.verify.python_part import check_python, check_python_alone
from rocbuild.verify.reading import Reading, read_targets
from rocbuild.verify.records import check_build, check_record, shipped_fallbacks
from rocbuild.verify.report import Report
from rocbuild.verify.targets import Targets, open_targets
from rocbuild.verify.wording import merge_alike, some

StrPath = str | os.PathLike[str]


def verify(
    targets: StrPath | Iterable[StrPath],
    *,
    archs: str | Iterable[str] = (),
    require: str | Iterable[str] = (),
    python: StrPath | None = None,
    profile: Profile | StrPath | None = None,
    hip_runtime: StrPath | None = None,
) -> Report:
    """Check wheels, libraries, folders or installed distributions, taken together as one install.

    A failed check is a finding in the report. Only input that cannot be used raises `InputError`.
    Code from the targets runs on this machine only when `python` is given.
    """
    wanted = parse_archs([archs] if isinstance(archs, str) else archs)
    demanded = _op_names([require] if isinstance(require, str) else require)
    chosen = profile if profile is None or isinstance(profile, Profile) else load_profile(os.fspath(profile))
    runtime = read_linkage(Path(hip_runtime)) if hip_runtime else None
    listed = [targets] if isinstance(targets, str | os.PathLike) else list(targets)
    with open_targets(listed, Path(python) if python else None) as opened:
        reading = read_targets(opened, runtime, run_code=python is not None)
        return _judge(opened, reading, wanted, demanded, chosen or opened.profile)


def _judge(
    targets: Targets,
    reading: Reading,
    archs: tuple[str, ...],
    demanded: tuple[str, ...],
    chosen: Profile | None,
) -> Report:
    packages, libraries = targets.packages, tuple(reading.libraries.values())
    with_libraries_first = sorted(packages, key=lambda package: not package.libraries)
    record = next((package.record for package in with_libraries_first if package.record), None)
    profile, version = _recognise(packages, record, chosen, common_archs(libraries))
    ops = {op for library in libraries for op in library.op_names}
    fallbacks = {op for package in packages for op in shipped_fallbacks(package)}
    archs = archs or (record.archs if record else ())
    expect = Expectations(
        settings=profile.ops if profile else OpsSettings(),
        demanded=demanded,
        extensions=record.extensions if record and record.lacks_extensions else None,
        absent=record.absent_ops if record else (),
        dropped=record.dropped_ops if record else (),
        fallbacks=tuple(sorted(fallbacks - ops)),
    )
    findings = [*reading.findings]
    open_questions: list[Finding] = []
    main = _main_distribution(packages, profile)
    is_whole = bool(main) and expect.extensions is None and not reading.unreadable
    if any(package.libraries for package in packages):
        files = {name: read for package in packages for name, read in package.files.items()}
        judged = [
            *(check_gpu_code(libraries, archs, expect) if libraries else ()),
            *check_ops(libraries, files, expect, complete=reading.knows_all_ops),
            *check_libraries(libraries, profile.libraries if profile else {}, archs, whole=is_whole),
            *check_python(packages, libraries, expect, whole=main),
        ]
        open_questions = [finding for finding in judged if finding.kind == "unchecked"]
        findings += judged
        if not findings and not any(each.ops or each.bundles for each in libraries):
            message = f"No op and no GPU code was found in {some(each.name for each in libraries)}."
            findings.append(
                Finding("unchecked", "info", message, "Name the engine's extensions, or its wheel.")
            )
        if record:
            findings += check_build(packages, record, fallbacks, expect.settings)
    elif profile and profile.build.driver == "none":
        findings += check_python_alone(packages, expect)
    else:
        findings += _no_libraries(packages, profile, expect)
    for package in packages:
        findings += check_record(package, reading.of(package))
    return Report(
        complete=reading.complete and not open_questions,
        archs=common_archs(libraries),
        ops=tuple(sorted(ops)),
        findings=worst_first(merge_alike(findings)),
        libraries=libraries,
        checked_archs=archs,
        fallback_ops=expect.fallbacks,
        engine=profile.name if profile else "",
        version=version,
        record=record,
        dispatcher=reading.dispatcher,
        op_kernels=expect.settings.kernels,
    )


def _recognise(
    packages: Sequence[Package], record: BuildRecord | None, chosen: Profile | None, built: Sequence[str]
) -> tuple[Profile | None, str]:
    """The profile, with the settings of the engine's release merged in, and that release."""
    profile = chosen or next(
        filter(None, (profile_for_distribution(p.name) for p in packages if p.name)), None
    )
    if profile is None and record and record.profile in bundled_names():
        profile = load_profile(record.profile)
    # A profile lists its main distribution first; a kernels wheel may carry a version of its own.
    order = [canonicalize_name(name) for name in profile.distributions] if profile else []
    versions = {canonicalize_name(package.name): package.version for package in packages if package.version}
    stated = next((versions[name] for name in (*order, *versions) if name in versions), "")
    version = record.version if record else stated.partition("+")[0]
    archs = record.archs if record else built
    return for_release(profile, version, archs) if profile and version else profile, version


def _main_distribution(packages: Sequence[Package], profile: Profile | None) -> str:
    """Empty unless the packages are the whole engine."""
    names = [canonicalize_name(name) for name in profile.distributions] if profile else []
    given = {canonicalize_name(package.name) for package in packages}
    return names[0] if names and given.issuperset(names) else ""


def _no_libraries(
    packages: Sequence[Package], profile: Profile | None, expect: Expectations
) -> Iterator[Finding]:
    given = {canonicalize_name(package.name) for package in packages}
    others = [
        name for name in (profile.distributions if profile else ()) if canonicalize_name(name) not in given
    ]
    yield Finding(
        "op-missing" if expect.required else "no-library",
        "error",
        f"There is no native library in {some(package.origin for package in packages)}, so no op is built.",
        f"If the kernels are in {some(others)}, name that too." if others else "",
    )
    yield from check_ops((), {}, Expectations(OpsSettings(), expect.demanded), complete=True)


def _op_names(values: Iterable[str]) -> tuple[str, ...]:
    names = []
    for text in re.findall(r"[^\s,;]+", " ".join(values)):
        found = re.fullmatch(r"(?:torch\.ops\.)?(\w+)(?:::|\.)(\w+)(?:\.\w+)?", text)
        if found is None:
            raise InputError(
                f"`{text}` does not name an op.", fix="Write namespace::name, such as _C::rms_norm."
            )
        names.append(f"{found[1]}::{found[2]}")
    return tuple(names)
