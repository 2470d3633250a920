"""The interpreter that runs an engine's build scripts, and the packages that they import."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocbuild.base import process
from rocbuild.base.progress import Progress
from rocbuild.base.schema import read_toml
from rocbuild.base.versions import in_range
from rocbuild.catalog.pins import AREA, entry_name, load_pins
from rocbuild.errors import UnavailableError
from rocbuild.host import files
from rocbuild.host.python import PythonFacts
from rocbuild.index import IndexFile, uv
from rocbuild.store import Store
from rocbuild.store.settings import load_settings
from rocbuild.toolchain import packages
from rocbuild.wheels.distribution import metadata_folders

_REPORT = "pip-report.json"
"""What a folder holds, in the format of pip's installation report."""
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
        with TemporaryDirectory(prefix="rocbuild-requirements-") as scratch:
            run = uv.Uv(load_settings(), Path(scratch))
            (run.cwd / "needs.in").write_text("\n".join(requirements), encoding="utf-8")
            resolve = ("pip", "compile", "needs.in", "-o", "pylock.toml", "--quiet", "--python", python)
            result = run.run(*resolve, "--exclude-newer", as_of)
            # The engine is newer than the pins, or the index gives no dates. A failing network is neither.
            if uv.NO_SOLUTION in result.output:
                progress.note(f"They do not resolve as of {as_of[:10]}, so the newest are taken and recorded")
                result = run.run(*resolve)
            if result.ok:
                result = run.run("pip", "sync", "pylock.toml", "--python", python, "--target", folder)
            if not result.ok:
                raise uv.failure("Cannot install the engine's build requirements", result)
            installed = [_reported(each, folder) for each in read_toml(run.cwd / "pylock.toml")["packages"]]
        (folder / _REPORT).write_text(json.dumps({"install": installed}), encoding="utf-8")

    interpreter = python.resolve().name
    entry = entry_name("requirements", (), interpreter, as_of, *requirements)
    folder = store.ensure(AREA, entry, fill)
    lock = {}
    for item in json.loads((folder / _REPORT).read_bytes())["install"]:
        pin = f"{canonicalize_name(item['metadata']['name'])}=={item['metadata']['version']}"
        lock[pin] = item["download_info"].get("archive_info", {}).get("hashes", {}).get("sha256", "")
    return folder, dict(sorted(lock.items()))


def _reported(package: dict[str, Any], folder: Path) -> dict[str, object]:
    """A lock's package, with the hash of the file that was installed: the wheel that has the same tags."""
    metadata = metadata_folders([folder])[package["name"]]
    tags = re.findall(r"(?m)^Tag: *(\S+)", files.read(metadata / "WHEEL"))
    candidates = {IndexFile(each.get("url") or each["path"]).tags: each for each in package.get("wheels", ())}
    file = candidates.get(frozenset().union(*map(parse_tag, tags))) or package.get("sdist", {})
    return {
        "metadata": {"name": package["name"], "version": metadata.stem.partition("-")[2]},
        "download_info": {"archive_info": {"hashes": file.get("hashes", {})}},
    }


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
