"""From what the user typed to artifacts: a wheel, a library, a folder, or an engine's name."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rocbuild.binary import read_linkage
from rocbuild.errors import InputError
from rocbuild.host.python import PythonFacts, probe_python
from rocbuild.verify.artifact import Artifact
from rocbuild.verify.installs import open_distribution, open_folder
from rocbuild.verify.wheels import open_wheel
from rocbuild.wheels.distribution import refuse_repeats, wheels_in
from rocbuild.wheels.engine import InstalledEngine, NoEngineError, find_engine, grouped_by_engine

_DISTRIBUTION_NAME = re.compile(r"[A-Za-z0-9][\w.-]*(?<!\.whl)(?<!\.so)")


@dataclass(frozen=True)
class Targets:
    artifacts: tuple[Artifact, ...]
    python: PythonFacts | None
    """The environment in which they must load: the one that was named, or the one that holds them."""
    named: InstalledEngine | None
    """The engine, if it was given by its name."""


@contextmanager
def open_targets(targets: Sequence[str | os.PathLike[str]], python: Path | None) -> Iterator[Targets]:
    if not targets or "" in targets:  # An unset shell variable must not stand for the current folder.
        raise InputError("There is nothing to verify.", fix="Name a wheel, library, folder or distribution.")
    facts = probe_python(python) if python else None
    engines, paths = [], []
    for target in dict.fromkeys(targets):
        is_name = isinstance(target, str) and _DISTRIBUTION_NAME.fullmatch(target)
        if Path(target).suffix == ".toml" or (is_name and not os.path.lexists(target)):
            facts = facts or probe_python(None)
            try:
                engines.append(find_engine(facts, os.fspath(target)))
            except NoEngineError as error:
                raise InputError(
                    f"No such wheel or folder exists, and {error.message}", fix=error.fix
                ) from error
            continue
        if is_name and python and facts:
            # `vllm` then means the distribution, even in a checkout that has a folder of that name.
            with suppress(NoEngineError):
                engines.append(find_engine(facts, os.fspath(target)))
                continue
        paths.append(Path(target))
    version = facts.version if facts else ""
    with ExitStack() as stack:
        site = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rocbuild-verify-")))
        artifacts = [artifact for path in paths for artifact in _open_path(path, site, stack, version)]
        folders = dict.fromkeys(each.path for engine in engines for each in engine.distributions)
        artifacts += [open_distribution(folder, version) for folder in folders]
        refuse_repeats(artifacts, "Verify one build at a time, or compare two with --against.")
        # Engines share namespaces such as `_C`, so one's ops would pass for the other's.
        if len(held := [group[0].origin for group in grouped_by_engine(artifacts)]) > 1:
            raise InputError(
                f"{held[0]} and {held[1]} belong to different engines.",
                fix="Verify one engine at a time: name only its wheels, or its distribution.",
            )
        yield Targets(tuple(artifacts), facts, next(iter(engines), None))


def _open_path(path: Path, site: Path, stack: ExitStack, python: str) -> list[Artifact]:
    if path.is_dir():
        return [open_wheel(wheel, site, stack) for wheel in wheels_in(path)] or open_folder(path, python)
    if not path.is_file():
        raise InputError(f"There is no wheel, library or folder at {path}.")
    if path.suffix.lower() in (".whl", ".zip"):
        return [open_wheel(path, site, stack)]
    if path.name.endswith((".tar.gz", ".tgz")):
        raise InputError(
            f"{path} is a source archive, not a wheel or a library.",
            fix="Build it first: rocbuild PROFILE --source ARCHIVE",
        )
    read_linkage(path)  # A file that was named outright is refused if it is no library.
    return [Artifact(str(path), {}, binaries={str(path): path})]
