"""A wheel's build record, against what the wheel really holds."""

import json
import posixpath
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from rocbuild.base.text import count
from rocbuild.base.versions import series
from rocbuild.binary import Library
from rocbuild.catalog.profile import OpsSettings
from rocbuild.catalog.record import BuildRecord
from rocbuild.fallbacks import MODULE_NAME, SCHEMAS_FILE
from rocbuild.findings import Finding
from rocbuild.verify.artifact import Artifact
from rocbuild.verify.wording import some

_REBUILD = "The wheel was changed after it was built, or is mixed with another build. Build it again."


def shipped_fallbacks(artifact: Artifact) -> set[str]:
    """The ops that a fallback module registers, provided that importing an extension would run it."""
    ops = set()
    for library in artifact.binaries:
        folder, name = posixpath.split(library)
        parts = (SCHEMAS_FILE, f"{MODULE_NAME}.py", f"{name.partition('.')[0]}/__init__.py")
        schemas, module, loader = (artifact.texts.get(posixpath.join(folder, part)) for part in parts)
        if schemas and module and loader and MODULE_NAME.encode() in loader():
            try:
                ops |= set(json.loads(schemas()).keys())
            except (ValueError, AttributeError, RecursionError):
                continue  # A damaged list registers nothing, and the record's claim then fails.
    return ops


def check_record(artifact: Artifact, libraries: Sequence[Library]) -> Iterator[Finding]:
    record = artifact.record
    if (
        record is None
        or len(libraries) < len(artifact.binaries)
        or not all(each.complete for each in libraries)
    ):
        return
    ops = {op for library in libraries for op in library.op_names}
    yield from _compare(artifact, "ops", set(record.ops), ops)
    if archs := {arch for library in libraries for arch in library.archs}:
        yield from _compare(artifact, "archs", set(record.archs), archs)
    if others := [
        each.name for each in libraries if each.cxx11_abi not in (None, record.toolchain.cxx11_abi)
    ]:
        message = (
            f"The record of {artifact.origin} states another std::string ABI than that of {some(others)}."
        )
        yield Finding("record-mismatch", "error", message, _REBUILD)


def wrongly_absent(record: BuildRecord, ops: OpsSettings) -> set[str]:
    """The required ops that the record says were left out, though no build of its kind may leave them out."""
    needed = record.for_models.ops if record.for_models else ("*",)
    required = {op for group in ops.required.values() for op in group}
    return {
        op for op in required.intersection(record.absent_ops) if any(fnmatchcase(op, each) for each in needed)
    }


def check_build(
    artifacts: Sequence[Artifact], record: BuildRecord, fallbacks: set[str], ops: OpsSettings
) -> Iterator[Finding]:
    """What the record says of the build as a whole, whichever of its wheels holds the parts."""
    builds = {p.origin: p.record.model_dump(exclude={"ops"}) for p in artifacts if p.record}
    first = next(iter(builds.values()))
    if differing := [key for build in builds.values() for key in build if build[key] != first[key]]:
        message = f"The records of {some(builds)} differ in {some(differing)}: they are not from one build."
        yield Finding("record-mismatch", "error", message, "Use the wheels of one build together.")
    for artifact in artifacts:
        pin = artifact.pinned_torch
        if artifact.record and pin and series(pin) != series(artifact.torch):
            message = f"{artifact.origin} was built for torch {artifact.torch}, but requires torch {pin}."
            yield Finding("record-mismatch", "error", message, _REBUILD)
    if absent := set(record.fallback_ops) - fallbacks:
        message = f"The record promises fallbacks for {some(absent)}, but no shipped module registers them."
        yield Finding("record-mismatch", "error", message, _REBUILD)
    for op in sorted(wrongly_absent(record, ops)):
        message = f"{op} is required, but the build record says that it was left out."
        yield Finding("op-missing", "error", message, "Build it again.", op)
    yield from _left_out(record)
    if record.lacks_extensions:
        message = f"A partial build: only the required ops of {some(record.extensions)} were checked."
        yield Finding("partial-build", "info", message)


def _left_out(record: BuildRecord) -> Iterator[Finding]:
    ops = f"{count(len(record.absent_ops), 'op')} ({some(record.absent_ops)})"
    if needs := record.for_models:
        kernels = "".join(f" and some {dtype} kernels" for dtype in record.absent_dtypes)
        message = f"A partial build, for {some(needs.models)}. Calling what it lacks raises an error"
        fix = f"For other models: {record.whole_build}"
        yield Finding("partial-build", "info", f"{message}: {ops}{kernels}.", fix)
    elif record.absent_ops:
        message = f"Not compiled, since the kernels only abort on {some(record.archs)}: {ops}."
        yield Finding("left-out", "info", message)


def _compare(artifact: Artifact, what: str, recorded: set[str], found: set[str]) -> Iterator[Finding]:
    for items, problem in (
        (recorded - found, f"lists {what} that its libraries lack"),
        (found - recorded, f"omits {what} that its libraries hold"),
    ):
        if items:
            message = f"The record of {artifact.origin} {problem}: {some(items)}."
            yield Finding("record-mismatch", "error", message, _REBUILD)
