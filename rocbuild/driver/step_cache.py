"""A step's results, kept by the content of all that it read. Editing a kernel then repacks no Python file."""

import os
import pickle
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from rocbuild.base import process
from rocbuild.base.resources import own_code
from rocbuild.driver.inputs import Inputs, Observed
from rocbuild.driver.tracing import Access, Trace
from rocbuild.driver.workspace import Workspace, digest
from rocbuild.store import remove, sha256_of

_AREA = "steps"


@dataclass(frozen=True)
class _Entry:
    mode: int
    content: str | tuple[str, ...]
    """A file's hash, or the names in a folder."""


_Manifest = Mapping[str, _Entry]


@dataclass(frozen=True)
class _Step:
    inside: Mapping[Access, object]
    outside: Observed
    written: Mapping[str, tuple[int, bytes] | None]
    """Each file's mode and content, or None if it was deleted."""


def run_or_replay(
    workspace: Workspace, name: str, command: process.Command, cwd: Path, output: Path, **env: str
) -> process.Result:
    """For a command that leaves its results in the working copy and in `output`. The last run is kept."""
    if workspace.strace is None:
        return workspace.run(*command, cwd=cwd, **env)
    store, entry = workspace.store, f"{workspace.root.name}-{name}"
    key = digest(command, cwd, workspace.settings, env, own_code()).encode()
    before = _manifest(workspace.root)
    kept_key, _, data = store.read(_AREA, entry).partition(b" ")
    if kept_key == key and _still_holds(kept := pickle.loads(data), before):
        store.mark_used(_AREA, entry)
        workspace.inputs.add(Trace(set(kept.outside.states)))
        _write(kept.written)
        return process.Result(0, "")

    inputs = Inputs(store)
    result, trace = workspace.trace(*command, cwd=cwd, **env)
    inputs.add(trace)
    if result.ok and trace and (outside := inputs.observed()):
        used = {Access(posixpath.normpath(each.path), each.opened) for each in trace.used}
        inside = {each: _seen(each, before) for each in used if each.path.startswith(f"{workspace.root}/")}
        written = {path: file for top in (workspace.source, output) for path, file in _changes(top, before)}
        store.write(_AREA, entry, key + b" " + pickle.dumps(_Step(inside, outside, written)))
    return result


def _still_holds(step: _Step, manifest: _Manifest) -> bool:
    is_same_inside = all(_seen(access, manifest) == seen for access, seen in step.inside.items())
    return is_same_inside and step.outside.still_hold()


def _seen(access: Access, manifest: _Manifest) -> object:
    entry = manifest.get(access.path)
    # Python does not open a module whose bytecode it has.
    return entry if access.opened or access.path.endswith(".py") or entry is None else entry.mode


def _manifest(top: Path) -> _Manifest:
    manifest = {}
    for folder, folders, files in os.walk(top):
        manifest[folder] = _Entry(Path(folder).stat().st_mode, tuple(sorted((*folders, *files))))
        for path in (Path(folder, name) for name in files):
            if path.is_file():
                manifest[str(path)] = _Entry(path.stat().st_mode, sha256_of(path))
    return manifest


def _changes(top: Path, before: _Manifest) -> Iterator[tuple[str, tuple[int, bytes] | None]]:
    after = _manifest(top)
    for path in before.keys() - after.keys():
        if path.startswith(f"{top}/"):
            yield path, None
    for path, entry in after.items():
        if isinstance(entry.content, str) and entry != before.get(path):
            yield path, (entry.mode, Path(path).read_bytes())


def _write(files: Mapping[str, tuple[int, bytes] | None]) -> None:
    for name, file in files.items():
        remove(path := Path(name))
        if file:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file[1])
            path.chmod(file[0])
