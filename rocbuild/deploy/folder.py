"""The folder that `install` fills. It works as a virtual environment, and is replaced in one step.

Each environment is made in `.rocbuild/env-*`, and the folder's `bin`, `lib`, `pyvenv.cfg` and lock are links
through `.rocbuild/current`. Replacing that one link is atomic, even where the folder is a mount point.
"""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from rocbuild.base.files import atomic_write, errors_name, flock, remove, sha256_of
from rocbuild.base.progress import Progress
from rocbuild.errors import InputError
from rocbuild.wheels.manifest import MANIFEST, Manifest, read_manifest

LOCK = "pylock.toml"
_LINKED = ("bin", "lib", "pyvenv.cfg")
_NO_ONES = {"lost+found"}  # A new file system has it.
_ENVIRONMENT = f"env-{'[0-9a-f]' * 8}"
_UNFINISHED = re.compile(r"busy|scratch|env-[0-9a-f]{8}|\.[0-9a-f]{16}\.partial")
"""What a first install has made by the time that it is killed, or that another looks."""
_MARK = re.compile(rb"rocbuild install folder ([0-9a-f]{32})\n")


@dataclass(frozen=True)
class InstallFolder:
    root: Path

    @property
    def lock(self) -> Path:
        return self.root / LOCK

    @property
    def next_lock(self) -> Path:
        """Where `--lock-only` writes once something is installed, which the lock must go on describing."""
        return self.root / "pylock.next.toml"

    @property
    def python(self) -> Path:
        return self.root / "bin/python"

    @property
    def venv(self) -> Path:
        """The present environment's real place."""
        return (self._own / "current").resolve()

    @property
    def identity(self) -> str:
        """A random name that stays with the folder when it moves. Empty until it has been claimed."""
        mark = self._own / "identity"
        found = _MARK.fullmatch(mark.read_bytes()) if mark.is_file() else None
        return found[1].decode() if found else ""

    @property
    def _own(self) -> Path:
        return self.root / ".rocbuild"

    def manifest(self) -> Manifest | None:
        """None unless rocbuild has installed here."""
        return read_manifest(self.root)

    def lock_of(self, venv: Path) -> Path:
        """The lock that an environment of this folder was installed from."""
        return venv / LOCK if (venv / LOCK).is_file() else self.lock

    def check(self) -> None:
        """Refuse a folder in which installing could destroy something."""
        if os.path.lexists(self.root) and not self.root.is_dir():
            raise InputError(f"{self.root} is not a folder.", fix="Name another with --into.")
        if not (self.identity or self._is_ours_by_content()):
            raise InputError(
                f"{self.root} is not empty, and rocbuild did not make it.",
                fix="Name a new folder with --into. To add an engine to an environment of your own, "
                "build with --python and --install.",
            )
        for path in (self.root / name for name in _LINKED):
            if os.path.lexists(path) and not self._is_linked(path.name):
                raise InputError(f"{path} is not the link that rocbuild made.", fix="Move it away.")

    @contextmanager
    def claimed(self, progress: Progress) -> Iterator[Path]:
        """Have the folder to oneself. Yields a scratch folder on the same disk."""
        self.check()
        waiting = f"Waiting for another rocbuild that is installing into {self.root}"
        with flock(self._own / "busy", fcntl.LOCK_EX, lambda: progress.note(waiting)):
            self._sweep()
            if not self.identity:
                mark = f"rocbuild install folder {os.urandom(16).hex()}\n"
                atomic_write(self._own / "identity", mark.encode())
            try:
                (self._own / "scratch").mkdir(0o700)  # It will hold an index's password.
                yield self._own / "scratch"
            finally:
                self._sweep()

    @contextmanager
    def held(self) -> Iterator[Path]:
        """The present environment's real place, which no install deletes meanwhile. This outlasts `exec`."""
        while True:
            venv = self.venv
            with _locked(venv, fcntl.LOCK_SH) as is_held:
                if venv != self.venv:
                    continue  # An install has just replaced it.
                if not is_held:
                    raise InputError(f"{self.root} has lost its environment.", fix="Install again.")
                yield venv
                return

    def earlier_environments(self) -> Iterator[tuple[Path, bool]]:
        """Those that were replaced, each with whether it is unused. It then stays so until the next."""
        for venv in sorted(self._own.glob(_ENVIRONMENT)):
            if venv.name != self.venv.name and (venv / "lib" / MANIFEST).is_file():
                with _locked(venv, fcntl.LOCK_EX | fcntl.LOCK_NB) as is_unused:
                    yield venv, is_unused and not _is_running_from(venv)

    def keep_wheel(self, wheel: Path) -> Path:
        """A copy for the lock to name. A rebuild has the same file name, so the folder is named by hash."""
        digest = sha256_of(wheel)
        copy = self.root / "wheels" / digest[:12] / wheel.name
        if not copy.is_file() or sha256_of(copy) != digest:
            partial = self._own / "scratch/wheel"
            with errors_name(copy):
                shutil.copyfile(wheel, partial)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(partial, copy)
        return copy

    def drop_unlocked_wheels(self) -> None:
        """Only a wheel that lies under its own hash is a copy that `keep_wheel` made."""
        locks = [lock for lock in (self.lock, self.next_lock, self.venv / LOCK) if lock.is_file()]
        if self.venv.is_dir() and not locks:
            return
        named = b"".join(lock.read_bytes() for lock in locks)
        for copy in sorted(self.root.glob(f"wheels/{'[0-9a-f]' * 12}/*.whl")):
            is_locked = f"wheels/{copy.parent.name}/".encode() in named
            if not is_locked and copy.is_file() and sha256_of(copy).startswith(copy.parent.name):
                copy.unlink()
                with suppress(OSError):  # Someone has put more there.
                    copy.parent.rmdir()

    def new_venv(self) -> Path:
        return self._own / f"env-{os.urandom(4).hex()}"

    def switch_to(self, venv: Path, manifest: Manifest, lock: bytes) -> None:
        """After each step the folder's lock is that of its environment."""
        atomic_write(venv / LOCK, lock)
        atomic_write(venv / "lib" / MANIFEST, tomli_w.dumps(manifest.model_dump()).encode())
        is_first = not self.venv.is_dir()
        if not is_first:
            if self.lock.is_file() and not (self.venv / LOCK).exists():
                atomic_write(self.venv / LOCK, self.lock.read_bytes())
            self._link(self.lock, f".rocbuild/current/{LOCK}")
        for name in _LINKED:
            self._link(self.root / name, f".rocbuild/current/{name}")
        if is_first:
            atomic_write(self.lock, lock)
        self._link(self._own / "current", venv.name)
        self._link(self.lock, f".rocbuild/current/{LOCK}")
        self.next_lock.unlink(missing_ok=True)

    def _link(self, place: Path, target: str) -> None:
        (self._own / "next").symlink_to(target)
        (self._own / "next").replace(place)

    def _is_linked(self, name: str) -> bool:
        path = self.root / name
        return path.is_symlink() and path.readlink() == Path(".rocbuild/current", name)

    def _is_ours_by_content(self) -> bool:
        """Whether it is new, or was made by a rocbuild that gave it no identity."""
        names = {path.name for path in self.root.glob("*")} - _NO_ONES
        has_our_lock = self.lock.is_file() and b"[tool.rocbuild]" in self.lock.read_bytes()
        if (self._own / "busy").is_file():
            if (self._is_linked("lib") and (self.venv / "lib" / MANIFEST).is_file()) or has_our_lock:
                return True
            if all(_UNFINISHED.fullmatch(path.name) for path in self._own.iterdir()):
                names -= {self._own.name, "wheels", "pylock.pending.toml"}
        elif self._own.is_dir() and not any(self._own.iterdir()):
            names.discard(self._own.name)
        # Its lock alone may have been copied here.
        return not names - ({LOCK} if has_our_lock else set())

    def _sweep(self) -> None:
        """Remove whatever a failed or killed run left. An environment gets its manifest last."""
        for name in ("scratch", "next"):
            remove(self._own / name)
        for venv in self._own.glob(_ENVIRONMENT):
            if venv.name != self.venv.name and not (venv / "lib" / MANIFEST).exists():
                remove(venv)


def _is_running_from(venv: Path) -> bool:
    """For a program that took no lock: one that is not Python, or that started in an older environment."""
    inside = os.fsencode(f"{venv}/")
    for each in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It has ended, or is another user's.
            if (each / "cmdline").read_bytes().startswith(inside) or inside in (each / "maps").read_bytes():
                return True
    return False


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
