"""The last wheels of a workspace, which the same command may have again while all their inputs hold."""

import pickle
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rocbuild.driver.dropping import Dropped
from rocbuild.driver.inputs import Observed
from rocbuild.driver.workspace import Workspace
from rocbuild.project.listing import Configured
from rocbuild.store import atomic_write, sha256_of


@dataclass(frozen=True)
class Finished:
    configured: Configured
    key: str
    """Of the plan that the configured build led to."""
    dropped: Dropped
    """What the build dropped unasked."""
    inputs: Observed
    wheels: Mapping[Path, str]
    """Each with its hash."""


def remember(
    workspace: Workspace,
    asked: str,
    key: str,
    configured: Configured,
    dropped: Dropped,
    wheels: Sequence[Path],
) -> None:
    """`asked` is the key of the plan before it was configured."""
    if inputs := workspace.inputs.observed():
        finished = Finished(configured, key, dropped, inputs, {wheel: sha256_of(wheel) for wheel in wheels})
        atomic_write(_file(workspace, asked), zlib.compress(pickle.dumps(finished), 1))


def recall(workspace: Workspace, asked: str) -> Finished | None:
    with suppress(OSError, zlib.error):
        finished: Finished = pickle.loads(zlib.decompress(_file(workspace, asked).read_bytes()))
        intact = all(sha256_of(wheel) == sha256 for wheel, sha256 in finished.wheels.items())
        if intact and finished.inputs.still_hold():
            return finished
    return None


def _file(workspace: Workspace, asked: str) -> Path:
    return workspace.wheels / f"{asked}.inputs"
