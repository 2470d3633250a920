"""Every kind of finding: what it means, who is to blame, and the usual fix."""

from collections.abc import Iterable
from functools import cache
from typing import Literal

from rocbuild.base.resources import data_file
from rocbuild.base.schema import Model, Strings, load
from rocbuild.findings import Finding

Blame = Literal["source", "toolchain", "machine", "install", "model", "input", "unknown"]


class Kind(Model):
    blame: Blame
    """What has to change. Only a fault of the `source` goes away when a file is left out of the build."""
    meaning: str
    """What the finding says, in one sentence."""
    fix: str
    """The usual fix. `explain` fills in PROFILE and ARCH where the log names them."""
    follows: Strings = ()
    """Kinds of which this one is a symptom when both occur."""


class _KindsFile(Model):
    kinds: dict[str, Kind]


@cache
def kinds() -> dict[str, Kind]:
    return load(_KindsFile, data_file("kinds.toml")).kinds


def blames_source(findings: Iterable[Finding]) -> bool:
    """Whether a failure is the source's fault alone. A failure that nothing explains is not."""
    errors = [kinds().get(finding.kind) for finding in findings if finding.severity == "error"]
    return bool(errors) and all(kind and kind.blame == "source" for kind in errors)
