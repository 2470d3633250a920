"""The interpreter that runs an engine's build scripts, and the packages that they import."""

import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocbuild.base import process
from rocbuild.base.progress import Progress
from rocbuild.base.versions import in_range
from rocbuild.catalog.pins import AREA, entry_name, load_pins
from rocbuild.errors import UnavailableError
from rocbuild.host.python import PythonFacts
from rocbuild.store import Store
from rocbuild.toolchain import packages

_REPORT = "pip-report.json"
_PRINT_INCLUDE = "import sysconfig; print(sysconfig.get_path('include'))"


def ensure_interpreter(
    target: PythonFacts, supported: str, compiler: Path, store: Store, progress: Progress
) -> Path:
    """An empty environment, so that nothing installed beside the interpreter takes part in the build."""
    if target.has_headers and in_range(target.version, supported or ">=0"):
        with suppress(UnavailableError):
            return _ensure_venv(target.executable.resolve(), target.version, compiler, store)
    managed = ensure_managed_python(target.version, supported, store, progress)
    return _ensure_venv(managed, target.version, compiler, store)


def ensure_requirements(
    python: Path, requirements: Sequence[str], store: Store, progress: Progress
) -> tuple[Path, dict[str, str]]:
    """The folder that holds them, and its lock. They resolve as of the pins' date, alike everywhere."""
    as_of = load_pins().requirements_as_of

    def fill(folder: Path) -> None:
        if store.offline:
            raise UnavailableError(
                "The engine's build requirements are not in the cache.", fix="Run once without --offline."
            )
        progress.note(f"Installing build requirements: {', '.join(requirements)}")
        pip = (sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-input")
        options = ("--no-compile", "--no-warn-conflicts", "--disable-pip-version-check", "--target", folder)
        # The user's pip settings name the index, so pip gets the whole environment.
        env = {**os.environ, "PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0", "PYTHONPATH": ""}
        command = (*pip, *options, "--report", folder / _REPORT)
        result = process.run((*command, "--uploaded-prior-to", as_of, "--", *requirements), env=env)
        # An engine that is newer than the pins, or an index that gives no dates; but not a failing network.
        if not result.ok and not re.search("Retrying|HTTP error|timed out|Connection", result.output):
            progress.note(f"They do not resolve as of {as_of[:10]}, so the newest are taken and recorded")
            result = process.run((*command, "--", *requirements), env=env)
        _check(result, "Cannot install the engine's build requirements")

    interpreter = python.resolve().name
    entry = entry_name("requirements", (), interpreter, as_of, *requirements)
    folder = store.ensure(AREA, entry, fill)
    lock = {}
    for item in json.loads((folder / _REPORT).read_bytes())["install"]:
        pin = f"{canonicalize_name(item['metadata']['name'])}=={item['metadata']['version']}"
        lock[pin] = item["download_info"].get("archive_info", {}).get("hashes", {}).get("sha256", "")
    return folder, dict(sorted(lock.items()))


def _ensure_venv(base: Path, version: str, compiler: Path, store: Store) -> Path:
    def fill(folder: Path) -> None:
        # Debian's Python.h needs a file in /usr/include, where the managed compiler never looks.
        include = _check(process.run((base, "-IBc", _PRINT_INCLUDE), env={}), f"{base} does not run").strip()
        headers = (compiler, "-M", "-xc++", f"-I{include}", "-include", "Python.h", "/dev/null")
        _check(process.run(headers, env={}), f"The headers of {base} are incomplete")
        _check(process.run((base, "-IBm", "venv", "--without-pip", folder), env={}), f"{base} has no venv")

    return store.ensure(AREA, entry_name("venv", (), str(base), version), fill) / "bin/python"


def ensure_managed_python(wanted: str, supported: str, store: Store, progress: Progress) -> Path:
    pythons = load_pins().pythons
    suitable = list(SpecifierSet(supported).filter(pythons))
    if not suitable:
        raise UnavailableError(
            f"The engine needs Python {supported} with headers, and rocbuild has only {', '.join(pythons)}.",
            fix="Pass such an interpreter with --python.",
        )
    version = min(suitable, key=lambda candidate: abs(Version(candidate).minor - Version(wanted).minor))

    def fill(prefix: Path) -> None:
        progress.note(f"Installing Python {version}: the engine needs one that it supports, with headers")
        packages.install(pythons[version], prefix, store, progress)

    prefix = store.ensure(AREA, entry_name(f"python-{version}", pythons[version]), fill)
    return prefix / f"bin/python{version}"


def _check(result: process.Result, failure: str) -> str:
    if not result.ok:
        raise UnavailableError(f"{failure}:\n{result.output.strip()[-2000:]}")
    return result.output
