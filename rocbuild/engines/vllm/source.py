"""An engine's Python files: from an install, from wheels, or from the package index."""

import re
import tarfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from packaging.version import Version

from rocbuild.catalog.profile import Profile
from rocbuild.errors import UnavailableError
from rocbuild.index import Index, IndexFile
from rocbuild.interpreter.walker import SourcePackage
from rocbuild.store import Store

_AREA = "python"
_CMAKE = "CMakeLists.txt"


class EngineSource(SourcePackage):
    def module_named(self, *candidates: str) -> str | None:
        """The first of these modules that it has. Forks and releases move them about."""
        names = (f"{self.name}.{candidate}" for candidate in candidates)
        return next((name for name in names if self.file_of(name)), None)

    @property
    def registry(self) -> str | None:
        return self.module_named(
            *(f"{top}.models{end}" for end in (".registry", "") for top in _MODEL_FOLDERS)
        )

    @property
    def torch(self) -> str:
        """The torch that it is built with on ROCm; empty without its source archive."""
        found = re.search(rb'TORCH_SUPPORTED_VERSION_ROCM "([\d.]+)"', self.read(_CMAKE) or b"")
        return found[1].decode() if found else ""


_MODEL_FOLDERS = ("model_executor", "modeling")


def package_of(profile: Profile) -> str:
    """The name under which the engine is imported."""
    return profile.build.variable_prefix.lower() or profile.name


def in_folders(
    profile: Profile, folders: Sequence[Path], patched: Mapping[Path, bytes | None] | None = None
) -> EngineSource | None:
    def read(name: str) -> bytes | None:
        for path in (folder / name for folder in folders):
            if patched and path in patched:
                return patched[path]
            if path.is_file():
                return path.read_bytes()
        return None

    return _if_engine(EngineSource(package_of(profile), read))


def in_archives(profile: Profile, paths: Sequence[Path]) -> EngineSource | None:
    return _if_engine(_read_archives(package_of(profile), *paths))


def _if_engine(source: EngineSource) -> EngineSource | None:
    return source if source.registry else None


def _read_archives(package: str, *paths: Path) -> EngineSource:
    files: dict[str, bytes] = {}
    for path in paths:
        with zipfile.ZipFile(path) as archive:
            files |= {name: archive.read(name) for name in archive.namelist() if _wanted(name, package)}
    return EngineSource(package, files.get)


_in_cache = lru_cache(maxsize=8)(_read_archives)


def published(profile: Profile, version: str, store: Store) -> EngineSource:
    """From the source archive, which is what rocbuild builds, or else from a wheel."""
    wanted, project, package = Version(version), profile.source.package, package_of(profile)
    if not project:
        raise UnavailableError(f"The profile {profile.name} names no package on the index.")

    def fill(folder: Path) -> None:
        index = Index(store)
        files = index.find(project, lambda file: file.version == wanted)
        if not files:
            raise UnavailableError(f"The package index has no {project} {version}.")
        file = min(files, key=lambda file: file.is_wheel)
        pins = {Version(release): sha256 for release, sha256 in profile.source.sha256.items()}
        if not file.is_wheel:
            file = replace(file, sha256=pins.get(wanted, file.sha256))
        with zipfile.ZipFile(folder / "files.zip", "w") as kept:
            for name, data in _python_files(index, file, package):
                kept.writestr(name, data)

    source = _in_cache(package, store.ensure(_AREA, f"{project}-{wanted}", fill) / "files.zip")
    if source.registry is None:
        raise UnavailableError(
            f"{project} {version} has no model registry where vLLM and its forks keep one."
        )
    return source


def _python_files(index: Index, file: IndexFile, package: str) -> Iterator[tuple[str, bytes]]:
    if file.is_wheel:
        with index.open_wheel(file) as wheel:
            wheel.prefetch(names := [name for name in wheel.namelist() if _wanted(name, package)])
            yield from ((name, wheel.read(name)) for name in names)
        return
    try:
        with tarfile.open(index.download(file)) as archive:
            for member in archive:
                name = member.name.partition("/")[2]
                if member.isfile() and _wanted(name, package) and (content := archive.extractfile(member)):
                    yield name, content.read()
    except (tarfile.TarError, EOFError) as error:
        raise UnavailableError(f"{file.filename} is damaged: {error}.") from error


def _wanted(name: str, package: str) -> bool:
    return name == _CMAKE or (
        name.startswith((f"{package}/", f"{package}_kernels/")) and name.endswith(".py")
    )
