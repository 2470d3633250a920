"""One build's folder in the cache, and the environment in which everything there runs."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rocbuild.base import process
from rocbuild.base.progress import Progress
from rocbuild.driver import tools
from rocbuild.plan.model import PLACEHOLDER, Plan
from rocbuild.store import Store, atomic_write, remove
from rocbuild.toolchain.model import Toolchain

AREA = "builds"
_SEAL = "seal"
EPOCH = "315532800"
"""The time in every archive and `__DATE__`: the start of 1980, the earliest that a zip file can hold."""


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode(errors="surrogateescape")).hexdigest()


def patched_bytes(plan: Plan, name: str) -> bytes:
    """Not read from the working copy, where backends rewrite version files."""
    patched = plan.patches.overlay.get(name)
    return (plan.source.root / name).read_bytes() if patched is None else patched


def content_digest(plan: Plan, names: Iterable[str]) -> str:
    return digest([(name, hashlib.sha256(patched_bytes(plan, name)).digest()) for name in names])


@dataclass(frozen=True)
class Workspace:
    root: Path
    top: Path
    """The cache folder that holds the workspace and the managed toolchains."""
    env: Mapping[str, str]

    @property
    def source(self) -> Path:
        return self.root / "source"

    @property
    def build(self) -> Path:
        return self.root / "build"

    @property
    def log(self) -> Path:
        return self.root / "build.log"

    def run(self, *command: str | Path, cwd: Path | None = None, **env: str) -> process.Result:
        return process.run(command, env={**self.env, **env}, cwd=cwd or self.build, log=self.log)

    def ask(self, *command: str | Path) -> process.Result:
        """Run a command whose output is an answer, not something to log."""
        return process.run(command, env=self.env, cwd=self.build)

    def stamp(self, name: str) -> Path:
        return self.root / f"{name}.stamp"

    def is_done(self, name: str, key: str) -> bool:
        stamp = self.stamp(name)
        return (self.root / name).is_dir() and stamp.is_file() and stamp.read_text() == key

    def make(self, name: str, key: str, fill: Callable[[Path], object]) -> Path:
        """The folder `name`, filled afresh unless a finished run made it for the same key."""
        folder = self.root / name
        if not self.is_done(name, key):
            remove(self.stamp(name))
            remove(folder)
            folder.mkdir(parents=True)
            fill(folder)
            atomic_write(self.stamp(name), key.encode())
        return folder


@contextmanager
def open_workspace(plan: Plan, toolchain: Toolchain, store: Store, progress: Progress) -> Iterator[Workspace]:
    """Builds that differ only in archs, extensions, patches or edits share a folder, one at a time."""
    choice = plan.toolchain
    key = digest(
        plan.source.location, plan.version, choice.kind, choice.rocm, choice.torch, plan.plain, plan.debug
    )
    name = f"{plan.layout.projects[0].name or 'engine'}-{plan.version}-{key[:8]}"
    root = store.path(AREA, name)
    with store.lock(AREA, name, progress), store.lend("bytecode", "default"):
        _discard_damage(root)
        remove(root / "tmp")
        (root / "tmp").mkdir(parents=True)
        atomic_write(root / "empty/__init__.py", b"")
        workspace = Workspace(root, store.home, _environment(plan, toolchain, root, store))
        workspace.log.write_text("")
        try:
            yield workspace
        finally:
            with suppress(OSError):
                atomic_write(root / _SEAL, _state(root).encode())


def _state(root: Path) -> str:
    """Changes with any write to what a build keeps. The source is compared with its original anyway."""
    tops = [path for path in root.iterdir() if path.name not in (_SEAL, "build.log", "source", "tmp")]
    below = (f"{folder}/{name}" for top in tops for folder, _, names in os.walk(top) for name in names)
    stats = {path: os.lstat(path) for path in (*map(str, tops), *below)}
    return digest(sorted((path, stat.st_size, stat.st_ctime_ns) for path, stat in stats.items()))


def _discard_damage(root: Path) -> None:
    """Start afresh if anything has changed since the last build ended. The compile cache makes that quick."""
    seal = root / _SEAL
    if not seal.exists():  # It was killed, and may have lost what it last wrote.
        for stamp in {*root.glob("*.stamp"), *root.glob("build/*.stamp")} - {root / "build.stamp"}:
            remove(stamp)
    elif seal.read_bytes() != _state(root).encode():
        remove(root)
    remove(seal)


def _environment(plan: Plan, toolchain: Toolchain, root: Path, store: Store) -> dict[str, str]:
    """Nothing from the user's shell gets in, except through the plan."""
    inherited = ("HOME", "LD_LIBRARY_PATH") if plan.toolchain.kind == "system" else ("HOME",)
    programs = (tools.cmake(), toolchain.rocm_root / "bin/hipcc", toolchain.python, tools.ninja())
    return {
        **{name: os.environ[name] for name in inherited if name in os.environ},
        "PATH": os.pathsep.join(
            [*(str(each.parent) for each in programs), os.environ.get("PATH", os.defpath)]
        ),
        "LC_ALL": "C.UTF-8",
        "TMPDIR": str(root / "tmp"),
        "SOURCE_DATE_EPOCH": EPOCH,
        "SETUPTOOLS_SCM_PRETEND_VERSION": plan.version,
        # Engines ask git for their commit, and the cache may lie inside some other repository.
        "GIT_CEILING_DIRECTORIES": str(root),
        "PYTHONPATH": os.pathsep.join(map(str, toolchain.python_path)),
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        # Keeps bytecode out of the user's environment.
        "PYTHONPYCACHEPREFIX": str(store.path("bytecode", "default")),
        **{name: value.replace(PLACEHOLDER, str(root / "empty")) for name, value in plan.env.items()},
    }
