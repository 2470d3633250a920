"""Making one virtual environment, and filling it with exactly the files of a lock's packages."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

from rocbuild.base import process
from rocbuild.base.files import remove
from rocbuild.base.progress import Progress
from rocbuild.deploy.bundled_tools import BUNDLED_COMPILER, BUNDLED_PYTHON
from rocbuild.deploy.inventory import Damage, Inventory, describe
from rocbuild.deploy.lock import Lock
from rocbuild.errors import CheckError
from rocbuild.findings import Finding
from rocbuild.index import uv

_TOOL_PATHS = {
    "CC": f"{BUNDLED_COMPILER}/bin/clang",
    "CXX": f"{BUNDLED_COMPILER}/bin/clang++",
    "SSL_CERT_FILE": f"{BUNDLED_PYTHON}/ssl/cacert.pem",  # Its OpenSSL looks where it was built.
}
_START_UP = "_rocbuild_start_up"
# `uv venv --relocatable` would follow the links, to a place that the next install deletes.
_FIND_THE_FOLDER = {
    "activate": (
        "VIRTUAL_ENV=",
        """\
_folder=$(realpath -s -- "$(dirname -- "${BASH_SOURCE:-$0}")/..")
if [ -d "$_folder/.rocbuild" ]; then VIRTUAL_ENV=$_folder; fi
unset _folder
if [ ! -d "$VIRTUAL_ENV/.rocbuild" ]; then echo "$VIRTUAL_ENV has moved. Use bash or zsh." >&2; return 1; fi
""",
    ),
    "activate.fish": (
        "set -gx VIRTUAL_ENV ",
        """\
set -l folder (realpath -s -- (dirname -- (status -f))/..)
if test -d "$folder/.rocbuild"; set -gx VIRTUAL_ENV $folder; end
""",
    ),
}


@dataclass(frozen=True)
class Venv:
    path: Path
    python: Path
    """The interpreter that it is based on."""
    run: uv.Uv

    def fill(self, lock: Lock, known: Collection[tuple[str, str]], progress: Progress) -> list[Damage]:
        """Returns the files that their own wheel's RECORD is wrong about. `known` has some, with hashes."""
        # Online, uv fetches a cached file again unless its server allowed keeping it, and many do not.
        if self.run.offline or not self._sync(lock, replace(self.run, offline=True)).ok:
            self._require(self._sync(lock, self.run))
        damage = self._damage(lock)
        suspect = {each.package for each in damage if (each.path, each.found) not in known}
        if not suspect:
            return damage
        if not self.run.offline:
            progress.note(
                f"uv's cached copy of {', '.join(sorted(suspect))} is not as recorded: fetching again"
            )
            self._require(self.run.run("cache", "clean", "--force", *sorted(suspect)))
            self._require(self._sync(lock, self.run))
            first, damage = damage, self._damage(lock)
            # The wheel's own hash was checked, so a file that comes out the same again is as published.
            if all(each.found and each in first for each in damage):
                return damage
        raise CheckError("The new environment is not whole, so it was discarded.", findings=describe(damage))

    def finish(self, variables: Mapping[str, str]) -> None:
        """Make it work with nothing exported, from whichever place its folder is moved to."""
        site = Inventory(self.path).site
        start_up = resources.files("rocbuild.deploy.scripts") / "start_up.py"
        (site / f"{_START_UP}.py").write_bytes(start_up.read_bytes())
        values = {name: ascii(value) for name, value in variables.items()}
        values |= {name: f"os.path.join(start.ROOT, {path!a})" for name, path in self._tool_paths().items()}
        lines = ["start.hold()", *(f"os.environ.setdefault({n!a}, {value})" for n, value in values.items())]
        text = "".join(f"import os, {_START_UP} as start; {line}\n" for line in lines)
        (site / "rocbuild-environment.pth").write_text(text)

        for script in self.path.glob("bin/activate*"):
            # A shell that has activated the folder must outlive this environment.
            content = script.read_bytes().replace(f"/.rocbuild/{self.path.name}".encode(), b"")
            if script.name in _FIND_THE_FOLDER:
                start, added = (part.encode() for part in _FIND_THE_FOLDER[script.name])
                rows = content.splitlines(keepends=True)
                content = b"".join(row + added if row.startswith(start) else row for row in rows)
            script.write_bytes(content)

    def _sync(self, lock: Lock, run: uv.Uv) -> process.Result:
        self._create()
        lock.write_for_uv(file := run.cwd / "pylock.toml")
        # Naming the index gives uv its credentials, which the lock lacks. A source archive may need CC.
        index = run.torch_index
        env = {"UV_INDEX": f"{os.environ.get('UV_INDEX', '')} torch={index}".strip()} if "@" in index else {}
        env |= {name: str(self.path / p) for name, p in self._tool_paths().items() if name in ("CC", "CXX")}
        return run.run("pip", "sync", "--python", self.path, "--require-hashes", file, env=env)

    def _create(self) -> None:
        """Anew for each attempt: uv would take a package that it left half copied for installed."""
        kept = [self.path / place for place in (BUNDLED_PYTHON, BUNDLED_COMPILER, "lib")]
        for path in {*self.path.glob("*"), *self.path.glob("lib/*")}.difference(kept):
            remove(path)
        options = ("--no-project", "--allow-existing", "--prompt", "engine")
        made = self.run.run("venv", *options, "--python", self.python, self.path)
        if not made.ok:
            raise uv.failure("uv could not make the environment", made)
        settings = (self.path / "pyvenv.cfg").read_bytes().splitlines(keepends=True)
        if self.python.is_relative_to(self.path):  # It must move with the folder.
            settings = [line for line in settings if not line.startswith(b"home ")]
            (self.path / "bin/python").unlink()
            (self.path / "bin/python").symlink_to(".." / self.python.relative_to(self.path))
        # Scripts then find the Python beside them.
        (self.path / "pyvenv.cfg").write_bytes(b"".join([*settings, b"relocatable = true\n"]))

    def _damage(self, lock: Lock) -> list[Damage]:
        inventory = Inventory(self.path)
        if wrong := list(inventory.mismatches(lock.packages)):
            raise CheckError("uv did not install what the lock says.", findings=wrong)
        return inventory.damage(inventory.records)

    def _tool_paths(self) -> dict[str, str]:
        return {name: path for name, path in _TOOL_PATHS.items() if (self.path / path).exists()}

    @staticmethod
    def _require(result: process.Result) -> None:
        if not result.ok:
            raise uv.failure("uv could not install the lock", result, "Put that right, and run this again.")


def as_published(damage: list[Damage]) -> list[Finding]:
    return [
        Finding("unchecked", "warning", f"{found.message} Its wheel was published so.")
        for found in describe(damage)
    ]
