"""The folder that `install` fills. It works as a virtual environment, and is replaced in one step.

Each environment is made in `.rocbuild/env-*`, and the folder's `bin`, `lib` and `pyvenv.cfg` are links
through `.rocbuild/current`. Replacing that one link is atomic, even where the folder is a mount point.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from rocbuild.base.errors import InputError
from rocbuild.base.files import atomic_write, flock, remove, sha256_of
from rocbuild.base.progress import Progress
from rocbuild.base.schema import Model, load

_LINKED = ("bin", "lib", "pyvenv.cfg")
MANIFEST = "rocbuild.toml"
_NO_ONES = {"lost+found"}  # A new file system has it.


class Manifest(Model):
    """What an environment was installed from."""

    profile: str
    """A bundled profile's name, or a file's path. Empty when the wheels have none."""
    version: str
    archs: tuple[str, ...]
    emulated: bool = False


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def lock(self) -> Path:
        return self.root / "pylock.toml"

    @property
    def pending_lock(self) -> Path:
        """Beside the lock, so that its relative paths hold."""
        return self.root / "pylock.pending.toml"

    @property
    def python(self) -> Path:
        return self.root / "bin/python"

    @property
    def venv(self) -> Path:
        """The present environment's real place."""
        return (self._own / "current").resolve()

    @property
    def _own(self) -> Path:
        return self.root / ".rocbuild"

    def manifest(self) -> Manifest | None:
        """None unless rocbuild has installed here."""
        file = self.root / "lib" / MANIFEST
        return load(Manifest, file) if file.is_file() else None

    def check(self) -> None:
        """Refuse a folder in which installing could destroy something."""
        if os.path.lexists(self.root) and not self.root.is_dir():
            raise InputError(f"{self.root} is not a folder.", fix="Name another with --into.")
        names = {path.name for path in self.root.glob("*")} - _NO_ONES
        # Its lock alone may have been copied here.
        has_our_lock = self.lock.is_file() and b"[tool.rocbuild]" in self.lock.read_bytes()
        if names - ({self.lock.name} if has_our_lock else set()) and not self._own.is_dir():
            raise InputError(
                f"{self.root} is not empty, and rocbuild did not make it.",
                fix="Name a new folder with --into. To add an engine to an environment of your own, "
                "build with --python and --install.",
            )
        for path in (self.root / name for name in names.intersection(_LINKED)):
            if not path.is_symlink():
                raise InputError(f"{path} is not the link that rocbuild made.", fix="Move it away.")

    @contextmanager
    def claimed(self, progress: Progress) -> Iterator[Path]:
        """Have the folder to oneself. Yields a scratch folder on the same disk."""
        self.check()
        waiting = f"Waiting for another rocbuild that is installing into {self.root}"
        with flock(self._own / "busy", fcntl.LOCK_EX, lambda: progress.note(waiting)):
            self._sweep()
            try:
                (self._own / "scratch").mkdir(0o700)  # It will hold an index's password.
                yield self._own / "scratch"
            finally:
                self._sweep()

    @contextmanager
    def held(self) -> Iterator[Path]:
        """The present environment's real place. No install deletes it while this, or a program that the
        process becomes or passes its descriptors to, is running.
        """
        while True:
            venv = self.venv
            with _locked(venv, fcntl.LOCK_SH) as is_held:
                if venv != self.venv:
                    continue  # An install has just replaced it.
                if not is_held:
                    raise InputError(f"{self.root} has lost its environment.", fix="Install again.")
                yield venv
                return

    def lock_of(self, venv: Path) -> Path:
        """The lock that an environment of this folder was installed from."""
        own = venv / self.lock.name
        return own if own.is_file() else self.lock

    def keep_wheel(self, wheel: Path) -> Path:
        """A copy for the lock to name. A rebuild has the same file name, so the folder is named by hash."""
        digest = sha256_of(wheel)
        copy = self.root / "wheels" / digest[:12] / wheel.name
        if not copy.is_file() or sha256_of(copy) != digest:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(wheel, copy)
        return copy

    def new_venv(self) -> Path:
        return self._own / f"env-{os.urandom(4).hex()}"

    def switch_to(self, venv: Path, manifest: Manifest) -> None:
        atomic_write(venv / "lib" / MANIFEST, tomli_w.dumps(manifest.model_dump()).encode())
        # A shell that has activated the folder must outlive this environment.
        for script in venv.glob("bin/activate*"):
            script.write_bytes(script.read_bytes().replace(f"/.rocbuild/{venv.name}".encode(), b""))
        for name in _LINKED:
            if not (self.root / name).is_symlink():
                (self.root / name).symlink_to(f".rocbuild/current/{name}")
        (self._own / "next").symlink_to(venv.name)
        (self._own / "next").replace(self._own / "current")

    def accept_lock(self, wheels: Sequence[Path]) -> None:
        """Make the pending lock the folder's, and let go of the copies that only the earlier one named."""
        self.pending_lock.replace(self.lock)
        for copy in {*self.root.glob(f"wheels/{'[0-9a-f]' * 12}")} - {wheel.parent for wheel in wheels}:
            remove(copy)

    def _sweep(self) -> None:
        """Remove the earlier environment, and whatever a failed or killed run left."""
        remove(self.pending_lock)
        for path in self._own.iterdir():
            if path.name not in ("busy", "current", self.venv.name):
                with _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB) as is_unused:
                    if is_unused or not path.is_dir():
                        remove(path)


@contextmanager
def _locked(folder: Path, operation: int) -> Iterator[bool]:
    """The folder itself is locked, which needs no right to write. False if it is gone or taken."""
    with ExitStack() as stack:
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            os.set_inheritable(descriptor, True)
            fcntl.flock(descriptor, operation)
            is_locked = True
        except (FileNotFoundError, NotADirectoryError, BlockingIOError):
            is_locked = False
        yield is_locked
