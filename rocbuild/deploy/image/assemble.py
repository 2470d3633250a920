"""From a folder that `install` made to an image in a registry or a file."""

import os
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path, PurePosixPath

from packaging.version import Version

from rocbuild.base import process
from rocbuild.base.progress import Progress
from rocbuild.base.resources import own_code
from rocbuild.catalog.pins import entry_name
from rocbuild.deploy.bundled_tools import BUNDLED_COMPILER, BUNDLED_PYTHON
from rocbuild.deploy.folder import InstallFolder
from rocbuild.deploy.image.base import Base, read_base
from rocbuild.deploy.image.contents import environment_layers, guard_files
from rocbuild.deploy.image.crane import Additions, Crane
from rocbuild.deploy.image.entrypoint import Entrypoint, choose_entrypoint
from rocbuild.deploy.image.layers import ROOT, Tree, read_tree, write_layer
from rocbuild.deploy.inventory import Inventory
from rocbuild.deploy.lock import read_lock
from rocbuild.errors import CheckError, InputError, UnavailableError
from rocbuild.findings import Finding
from rocbuild.host.python import probe_python
from rocbuild.store import Store
from rocbuild.toolchain.packages import ensure_tool
from rocbuild.toolchain.python import ensure_managed_python
from rocbuild.toolchain.rocm import ensure_rocm
from rocbuild.verify.baseline import glibc_minor
from rocbuild.wheels.distribution import Distribution
from rocbuild.wheels.engine import find_engine
from rocbuild.wheels.manifest import Manifest

_MANAGED_GLIBC = Version("2.28")
# With no registry in its name, an image would go to Docker Hub, and so would a mistyped file.
_TAGGED = re.compile(
    r"(localhost|\w[\w.-]*[.:]\w+)(:\d+)?(/[a-z0-9]+([._-]+[a-z0-9]+)*)+(:\w[\w.-]{0,127})?", re.ASCII
)


@dataclass(frozen=True)
class Image:
    name: str
    """What to run: the tag that was pushed, or the one that the file loads as."""
    file: Path | None
    digest: str
    base: str
    entrypoint: Entrypoint
    findings: tuple[Finding, ...]


def make_image(root: Path, base: str, to: str, arch: str | None, store: Store, progress: Progress) -> Image:
    folder, file = InstallFolder(root.resolve()), _file(to)
    _manifest(folder)  # Claiming would write into a folder that is not ours.
    if store.offline:
        raise UnavailableError("The base image is in a registry, and rocbuild is offline.")
    crane = Crane(ensure_tool("crane", store, progress))
    with folder.claimed(progress) as scratch:
        manifest, inventory = _manifest(folder), Inventory(folder.venv)
        with progress.stage("Checking the environment against its lock"):
            locked = _audited(folder, inventory)
        engine = find_engine(probe_python(folder.python, {}))
        if engine.record is None:
            raise InputError("The environment no longer holds the engine.", fix="Run rocbuild install again.")
        installed = [inventory.packages[name] for name in locked]
        entrypoint = choose_entrypoint(engine, arch, {each.key: each.version for each in installed})
        series = inventory.series
        findings = (*entrypoint.findings, *_unlocked(inventory, locked))
        glibc = max(map(_glibc_needed, installed), default=_MANAGED_GLIBC)
        with progress.stage(f"Reading {base}"):
            found = read_base(base, glibc, crane, scratch)
        with progress.stage("Packing the environment"):
            guard = guard_files(series, entrypoint.server.build.variable_prefix) if entrypoint.server else {}
            trees = environment_layers(folder.venv, inventory.files_of(locked), series, guard)
            python = ensure_managed_python(series, f"=={series}.*", store, progress)
            bundled = {BUNDLED_PYTHON: python.parents[1]}
            if not found.compiler:
                rocm = ensure_rocm(engine.record.toolchain.rocm, store, progress)
                bundled[BUNDLED_COMPILER] = (rocm / "llvm").resolve()
            layers = [_bundled_layer(tree, place, python, store, progress) for place, tree in bundled.items()]
            layers += _write_layers(trees, python, scratch)
        env = _variables(found) | entrypoint.env
        additions = Additions(layers, entrypoint.command, env, _labels(manifest, found))
        name = f"localhost/rocbuild:{_tag(manifest)}" if file else to
        with progress.stage(f"Writing {to}"):
            if file:
                digest = _save(crane, found, additions, name, file)
            else:
                digest = crane.push(found.pinned, additions, name)
    return Image(name, file, digest, found.pinned, entrypoint, findings)


def _file(to: str) -> Path | None:
    """None for an image in a registry."""
    if not to.endswith(".tar"):
        if not _TAGGED.fullmatch(to):
            raise InputError(
                "--to is neither a file that ends in .tar nor an image's name with its registry.",
                fix="For example: engine.tar, or registry.example/me/engine:gfx906 (in lower case).",
            )
        return None
    file = Path(os.path.expanduser(to)).absolute()  # noqa: PTH111 - never raises
    if os.path.isdir(file) or not os.access(f"{file.parent}/", os.W_OK):  # noqa: PTH112 - likewise
        raise InputError(f"Cannot write {file}.", fix="Name a file in a folder that you can write to.")
    return file


def _manifest(folder: InstallFolder) -> Manifest:
    manifest = folder.manifest()
    if manifest is None:
        raise InputError(
            f"{folder.root} holds no environment that rocbuild made.",
            fix="Name the --into folder of rocbuild install.",
        )
    if manifest.emulated:
        raise InputError(
            f"{folder.root} is for emulation: its torch cannot use a card.", fix="Install without --emulate."
        )
    return manifest


def _audited(folder: InstallFolder, inventory: Inventory) -> Collection[str]:
    """The locked packages."""
    lock = read_lock(folder.lock_of(folder.venv))
    if lock is None:
        raise CheckError(f"{folder.root} has lost its lock.", fix="Run rocbuild install again.")
    if faults := inventory.audit(lock.packages):
        raise CheckError(f"{folder.root} is not as its lock says, so no image was made.", findings=faults)
    return lock.packages


def _unlocked(inventory: Inventory, locked: Collection[str]) -> Iterator[Finding]:
    if names := sorted(inventory.packages.keys() - locked):
        message = f"The image lacks what was installed by hand, and is not in the lock: {', '.join(names)}."
        yield Finding("package-left-out", "warning", message, "Add it in a layer of your own.")


def _glibc_needed(package: Distribution) -> Version:
    """The installer chose each wheel for this machine's glibc, which may be newer than the base's."""
    minors = filter(None, (glibc_minor(tag.platform) for tag in package.tags))
    return max(_MANAGED_GLIBC, Version(f"2.{min(minors, default=0)}"))


def _write_layers(trees: Sequence[Tree], python: Path, scratch: Path) -> list[Path]:
    """A layer takes minutes, and unlike an executor this pool does not make Ctrl-C wait for it."""
    jobs = [(tree, python, scratch / f"{number}.tgz") for number, tree in enumerate(trees)]
    with ThreadPool(len(os.sched_getaffinity(0))) as pool:
        try:
            return pool.starmap(write_layer, jobs, chunksize=1)
        finally:
            process.kill_all()


def _bundled_layer(tree: Path, place: str, python: Path, store: Store, progress: Progress) -> Path:
    """Kept in the cache, since the folder's name holds the digest of its pins."""

    def fill(entry: Path) -> None:
        write_layer(dict(read_tree(tree, PurePosixPath(place))), python, entry / "layer.tgz")

    inputs = (place, python.parents[1].name, own_code("deploy/image/layers.py"), zlib.ZLIB_RUNTIME_VERSION)
    return store.ensure("layers", entry_name(tree.name, (), *inputs), fill, progress) / "layer.tgz"


def _variables(base: Base) -> dict[str, str]:
    compiler = base.compiler or f"{ROOT / BUNDLED_COMPILER}/bin/clang"
    return {
        "PATH": f"{ROOT}/bin:{base.path}",
        "CC": compiler,
        "CXX": f"{compiler.removesuffix('cc')}++",
        "SSL_CERT_FILE": f"{ROOT / BUNDLED_PYTHON}/ssl/cacert.pem",
    }


def _labels(manifest: Manifest, base: Base) -> dict[str, str]:
    """Not the base's name: the same base from a mirror gives the same image."""
    return {
        "org.opencontainers.image.version": _tag(manifest),
        "org.opencontainers.image.base.digest": base.pinned.rpartition("@")[2],
    }


def _tag(manifest: Manifest) -> str:
    words = (Path(manifest.profile).stem or "engine", manifest.version, *manifest.archs)
    return re.sub(r"[^\w.-]", "_", "-".join(words), flags=re.ASCII).lstrip(".-")[:128]


def _save(crane: Crane, base: Base, additions: Additions, name: str, file: Path) -> str:
    partial = file.with_name(f".{file.name}.partial")
    try:
        digest = crane.save(base.pinned, additions, name, partial)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
    return digest
