"""`rocbuild install`: from the wheels of a build to a locked and proven environment."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from packaging.specifiers import SpecifierSet

from rocbuild.base.errors import CheckError, InputError
from rocbuild.base.findings import Finding, has_errors, worst_first
from rocbuild.base.progress import Progress
from rocbuild.base.text import count
from rocbuild.base.versions import series
from rocbuild.catalog.profiles import bundled_names
from rocbuild.deploy import lending, uv
from rocbuild.deploy.emulated import emulated_supplies
from rocbuild.deploy.engine import Engine
from rocbuild.deploy.folder import Folder, Manifest
from rocbuild.deploy.lending import LENT_COMPILER, LENT_PYTHON
from rocbuild.deploy.lock import Lock, Wanted, read_lock, release_date, resolve, today
from rocbuild.deploy.proof import Proof, prove
from rocbuild.deploy.supplies import find_supplies, runtime_supplies, stack_of
from rocbuild.host.python import probe_python
from rocbuild.index import Index
from rocbuild.store import Store
from rocbuild.store.settings import load_settings
from rocbuild.store.urls import without_credentials
from rocbuild.toolchain.python import ensure_managed_python


@dataclass(frozen=True)
class Options:
    into: Path
    python: Path | None = None
    """The interpreter to base the environment on; by default the active one if it suits."""
    lock_only: bool = False
    torch_index: str | None = None
    as_of: date | None = None
    """By default that of the folder's lock, or else of the engine's release."""
    emulate: bool = False


@dataclass(frozen=True)
class Installed:
    folder: Folder
    lock: Lock
    findings: tuple[Finding, ...]
    proof: Proof | None = None
    """None when only the lock was asked for."""


@dataclass(frozen=True)
class _Base:
    python: Path
    series: str
    lent: bool


def install(engine: Engine, options: Options, store: Store, progress: Progress) -> Installed:
    """The folder's earlier environment and lock stay as they are until the new ones are proven."""
    folder, stack = Folder(options.into.resolve()), stack_of(engine.record, engine.needs)
    if not stack.torch:  # The emulator can take the place of its HIP runtime.
        options = replace(options, emulate=False)
    with folder.claimed(progress) as scratch:
        run = uv.Uv(load_settings(), scratch, store.offline)
        has_compiler = options.lock_only or not stack.torch or lending.has_compiler(scratch)
        with progress.stage("Locking"):
            suitable = engine.python & (stack.pair.python if stack.pair else "")
            if not stack.torch:
                supplies = runtime_supplies(stack, engine.library_folder, store, progress)
            elif options.emulate:
                python = _choose_base(options, suitable, has_compiler, store, progress).series
                supplies = emulated_supplies(stack, engine.record, python, store, progress)
            else:
                supplies = find_supplies(stack, options.torch_index, store, progress)
            wheels = [folder.keep_wheel(wheel) for wheel in (*engine.all_wheels, *supplies.wheels)]
            wanted = Wanted(engine, supplies, wheels)
            earlier, installed = read_lock(folder.lock), folder.manifest()
            lock = _reusable(earlier, wanted, options)
            if lock and not options.python:
                suitable &= f"=={lock.origin.python}.*"
            base = _choose_base(options, suitable, has_compiler, store, progress)
            if lock and lock.origin.python == base.series:
                progress.note(f"Using {folder.lock}")
            else:
                is_rebuild = installed and installed.version == engine.record.version
                chosen = options.as_of or (earlier.origin.as_of if earlier and is_rebuild else None)
                as_of = chosen or release_date(engine, Index(store, progress)) or today()
                lock = resolve(wanted, base.python, base.series, as_of, folder.pending_lock, run)
            lock.write(folder.pending_lock)
        findings = [*lock.origin.findings, *supplies.findings, *_age(lock, options)]

        proof = None
        if not options.lock_only:
            venv = folder.new_venv()
            with progress.stage(f"Installing {count(len(lock.packages), 'package')}"):
                _create(venv, base, run, store, progress)
                if not has_compiler:
                    progress.note("Lending the managed compiler to Triton: this machine has none that works")
                    lending.lend_compiler(engine.record.toolchain.rocm, venv / LENT_COMPILER, store, progress)
                _fill(venv, folder.pending_lock, wanted, run)
            with progress.stage("Proving the install"):
                proof = prove(venv / "bin/python", engine, supplies, store, scratch)
            if has_errors(proof.findings):
                raise CheckError(
                    f"The new environment failed its checks, so {folder.root} is as it was.",
                    findings=[found for found in proof.findings if found.severity != "info"],
                )
            findings += proof.findings
            folder.switch_to(venv, _manifest(engine, options))
        folder.accept_lock(wheels)
    return Installed(folder, lock, worst_first(findings), proof)


def _reusable(lock: Lock | None, wanted: Wanted, options: Options) -> Lock | None:
    """An option that is left out agrees with any lock."""
    if lock is None or lock.origin.inputs != wanted.digest or options.as_of not in (None, lock.origin.as_of):
        return None
    same_index = (
        not options.torch_index or without_credentials(options.torch_index) == lock.origin.torch_index
    )
    return lock if same_index and options.as_of != today() else None


def _choose_base(
    options: Options, suitable: SpecifierSet, has_compiler: bool, store: Store, progress: Progress
) -> _Base:
    named, own = options.python, probe_python(options.python)
    suits = suitable.contains(own.version, prereleases=True)
    if named and not suits:
        raise InputError(
            f"{own.executable} is Python {own.version}, and the wheels and their torch need {suitable}.",
            fix="Leave out --python, and rocbuild fetches one that suits.",
        )
    # The managed compiler cannot read the headers of Debian's Python.
    serves = named or (suits and own.has_headers and has_compiler)
    # A Python that was lent to the earlier environment goes when that does.
    if serves and not own.executable.resolve().is_relative_to(options.into.resolve()):
        return _Base(own.executable, series(own.version), lent=False)
    managed = ensure_managed_python(own.version, str(suitable), store, progress)
    return _Base(managed, managed.name.removeprefix("python"), lent=True)


def _age(lock: Lock, options: Options) -> Iterator[Finding]:
    if lock.origin.as_of < today():
        message = f"The dependencies are as of {lock.origin.as_of}, which also holds back security fixes."
        yield Finding("lock-dated", "info", message, "--as-of now takes the newest, which may not work.")
    elif options.as_of is None:
        message = "The package index gives no date for this release, so the dependencies are today's."
        fix = "If they are too new for it, use an index with dates, or a profile's [install.constrain]."
        yield Finding("lock-dated", "info", message, fix)


def _create(venv: Path, base: _Base, run: uv.Uv, store: Store, progress: Progress) -> None:
    python = (
        lending.lend_python(base.series, venv / LENT_PYTHON, store, progress) if base.lent else base.python
    )
    made = run.run("venv", "--no-project", "--allow-existing", "--python", python, "--prompt", "engine", venv)
    if not made.ok:
        raise uv.failure("uv could not make the environment", made)
    # Scripts then find the Python beside them. `uv venv --relocatable` would do that to `activate` too.
    with (venv / "pyvenv.cfg").open("a", encoding="utf-8") as file:
        file.write("relocatable = true\n")


def _fill(venv: Path, lock: Path, wanted: Wanted, run: uv.Uv) -> None:
    paths = {
        "CC": f"{LENT_COMPILER}/bin/clang",
        "CXX": f"{LENT_COMPILER}/bin/clang++",
        "SSL_CERT_FILE": f"{LENT_PYTHON}/ssl/cacert.pem",  # Its OpenSSL looks where it was built.
    }
    paths = {name: path for name, path in paths.items() if (venv / path).exists()}
    # Naming the index gives uv its credentials, which the lock does not hold. A source archive may need CC.
    index = wanted.supplies.torch_index
    env = {"UV_INDEX": f"{os.environ.get('UV_INDEX', '')} torch={index}".strip()} if "@" in index else {}
    env |= {name: str(venv / path) for name, path in paths.items() if name in ("CC", "CXX")}
    sync = ("pip", "sync", "--python", venv, "--require-hashes", lock)
    # Online, uv fetches a cached file again unless its server allowed keeping it, and many mirrors do not.
    synced = replace(run, offline=True).run(*sync, env=env)
    if not (synced.ok or run.offline):
        synced = run.run(*sync, env=env)
    if not synced.ok:
        raise uv.failure("uv could not install the lock", synced, "Put that right, and run this again.")
    site = next(venv.glob("lib/python3*/site-packages"))
    (site / "rocbuild-environment.pth").write_text(_start_up(wanted.supplies.variables, paths))


def _start_up(values: Mapping[str, str], paths: Mapping[str, str]) -> str:
    """Lines that Python runs as it starts, so that the environment works with nothing exported."""
    settings = {name: ascii(value) for name, value in values.items()}
    settings |= {name: f"os.path.join(sys.prefix, {path!a})" for name, path in paths.items()}
    return "".join(
        f"import os, sys; os.environ.setdefault({n!a}, {value})\n" for n, value in settings.items()
    )


def _manifest(engine: Engine, options: Options) -> Manifest:
    profile, record = engine.profile, engine.record
    own = [str(layer.path.resolve()) for layer in profile.layers if not layer.bundled]
    reference = own[-1] if own else profile.name if profile.name in bundled_names() else ""
    return Manifest(profile=reference, version=record.version, archs=record.archs, emulated=options.emulate)
