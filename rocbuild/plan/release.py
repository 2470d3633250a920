"""Choosing the release, when the user names none: the newest whose stack has the fewest faults."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from rocbuild.base.findings import Finding
from rocbuild.base.versions import in_range
from rocbuild.catalog.profile import Profile
from rocbuild.index import Index
from rocbuild.plan.faults import faults_in
from rocbuild.plan.model import Request
from rocbuild.plan.situation import Situation, TorchNeed, recorded_need


@dataclass(frozen=True)
class ReleaseChoice:
    version: str
    origin: str
    findings: tuple[Finding, ...]


def is_open(request: Request, profile: Profile) -> bool:
    """Whether nothing names a release, and the profile remembers enough to compare them."""
    source = profile.source
    named = any(option is not None for option in (request.version, request.source, request.ref))
    return bool(source.package and source.torch) and not (
        named or source.version or source.path or source.ref
    )


def published(profile: Profile, index: Index) -> list[str]:
    """The final releases that have a source archive and that the profile is for, newest first."""
    files = index.files(profile.source.package)
    versions = {f.version for f in files if not (f.is_wheel or f.yanked or f.version.is_prerelease)}
    wanted = profile.source.versions or ">=0"
    return [each.public for each in sorted(versions, reverse=True) if in_range(each.public, wanted)]


def choose_release(
    situation: Situation, versions: Sequence[str], read_need: Callable[[str], TorchNeed]
) -> ReleaseChoice:
    """At most the newest source is read. It stands for all that are newer than the profile's memory."""
    newest = recorded_need(situation.profile, versions[0]) or read_need(versions[0])
    verdicts: list[tuple[list[str], list[Finding]]] = []
    for need, group in groupby(versions, lambda each: recorded_need(situation.profile, each) or newest):
        alike = list(group)
        verdicts.append((alike, faults_in(situation.for_release(alike[0], need))))
        if not verdicts[-1][1]:
            break
    best = min(range(len(verdicts)), key=lambda number: len(verdicts[number][1]))
    (version, *_), left = verdicts[best]
    origin = "the newest with a complete stack"
    if left:
        origin = f"none has a complete stack; {'this comes nearest' if best else 'the newest'}"
    return ReleaseChoice(version, origin, tuple(_passed_over(situation.profile, verdicts[:best], left)))


def _passed_over(
    profile: Profile, verdicts: Sequence[tuple[list[str], list[Finding]]], shared: Sequence[Finding]
) -> Iterator[Finding]:
    marks = {(fault.kind, fault.arch) for fault in shared}
    lines = []
    for alike, faults in verdicts:
        span = alike[0] if len(alike) == 1 else f"{alike[-1]} to {alike[0]}"
        own = [fault for fault in faults if (fault.kind, fault.arch) not in marks]
        lines.append(f"{span}: {min(own, key=lambda fault: fault.arch is None).message}")
    if lines:
        message = "\n".join([f"Newer releases of {profile.name} were passed over.", *lines])
        yield Finding("release-passed-over", "info", message)
