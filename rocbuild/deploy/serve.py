"""`rocbuild serve`: the command that starts an installed engine on this machine's card, with its reasons."""

import fnmatch
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from rocbuild.base.progress import SILENT, Progress
from rocbuild.catalog.arches import parse_archs, processor
from rocbuild.catalog.profile import Profile
from rocbuild.catalog.profiles import bundled_names, for_release, foremost, load_profile
from rocbuild.catalog.record import BuildRecord
from rocbuild.deploy.access import access_settings, check_access, guard_variables, policy_of
from rocbuild.deploy.devices import Devices, choose_devices
from rocbuild.deploy.emulated import emulated_arch, emulator_variables
from rocbuild.deploy.folder import Folder
from rocbuild.deploy.ranks import parallel_size, require_rccl
from rocbuild.deploy.settings import (
    Setting,
    arguments_of,
    as_engine_reads,
    choose,
    read_flags,
    variables_of,
)
from rocbuild.deploy.torch_requirements import stack_of
from rocbuild.engines.vllm.check import Answer, Question, check_model
from rocbuild.errors import CheckError, InputError, UnavailableError
from rocbuild.findings import Finding
from rocbuild.host.cards import Card, offered_cards
from rocbuild.host.python import PythonFacts, probe_python
from rocbuild.store.units import format_size
from rocbuild.wheels.distribution import Distribution, metadata_folders

_GGUF = b"GGUF"


@dataclass(frozen=True)
class Request:
    model: str
    python: Path | None = None
    arch: str | None = None
    arguments: tuple[str, ...] = ()
    """The user's own, for the engine."""
    engine: str | None = None
    """A profile; by default that of the engine which is installed."""
    check: bool = True
    dry_run: bool = False
    emulate: bool = False
    open_access: bool = False


@dataclass(frozen=True)
class Launch:
    title: str
    command: tuple[str, ...]
    settings: tuple[Setting, ...]
    overruled: tuple[Setting, ...]
    """Those that the user's own arguments and variables took the place of."""
    findings: tuple[Finding, ...]
    emulator: Mapping[str, str] = field(default_factory=dict)
    """The variables that put the emulator in the card's place."""
    following: Mapping[str, str] = field(default_factory=dict)
    """The user's variables that would otherwise override an option."""
    guard: Mapping[str, str] = field(default_factory=dict)
    """The variables that start the guard in the server's processes."""

    @property
    def env(self) -> dict[str, str]:
        """The variables to add."""
        return {**variables_of(self.settings), **self.following, **self.emulator, **self.guard}


@dataclass(frozen=True)
class _Installed:
    python: PythonFacts
    reference: str
    profile: Profile
    version: str
    record: BuildRecord | None


@contextmanager
def holding(request: Request) -> Iterator[Request]:
    """The request for an installed environment by its real place, which no install replaces meanwhile."""
    prefix = probe_python(request.python).prefix
    if prefix is None or request.dry_run or not Folder(prefix).manifest():
        yield request
        return
    root = prefix.parents[1] if prefix.parent.name == ".rocbuild" else prefix
    with Folder(root).held() as venv:
        yield replace(request, python=venv / "bin/python")


def prepare(
    request: Request,
    environ: Mapping[str, str] = os.environ,
    cards: Sequence[Card] | None = None,
    progress: Progress = SILENT,
) -> Launch:
    """Raises for a model that cannot run, and for a server that would be exposed."""
    engine = _find_engine(probe_python(request.python, environ), request.engine)
    start = _start(engine)
    emulated = _emulated(request, engine)
    if emulated:
        devices = Devices(emulated_arch(request.arch, emulated))
    else:
        devices = _devices(request, engine, offered_cards() if cards is None else cards, environ)
    flags = read_flags(request.arguments)
    users = {*flags, *environ}
    settings = [
        *devices.settings,
        *_settings(engine, devices.arch, engine.python.distributions, request.emulate),
    ]
    unopposed = [each for each in settings if not each.names & users]
    policy = policy_of(engine.profile, variables_of(unopposed) | {**environ}, request.open_access)
    check_access(policy, read_flags([*arguments_of(unopposed), *request.arguments]))
    settings += [*access_settings(policy, engine.profile), *_temporary_folder(environ)]
    if engine.python.torch and not request.emulate:
        require_rccl(flags, engine.python.torch, devices.arch, engine.reference)
    findings: Sequence[Finding] = ()
    if engine.profile.serve.model_file:
        findings = list(_check_file(request, engine.profile, devices)) if request.check else []
    elif request.check and Path(request.model).suffix != ".gguf":
        settings, findings = _fit_model(_question(request, engine, devices, flags), settings)
    else:
        if request.check:
            _require_ops_for(Path(request.model).suffix, engine)
        findings = [Finding("unchecked", "warning", "The model was not checked against the card.")]
    kept = tuple(setting for setting in settings if setting.fixed or not setting.names & users)
    model = _model_arguments(request.model)
    chosen = arguments_of(kept)
    final, follows = read_flags(chosen) | flags, engine.profile.serve.follows
    emulator = emulator_variables(engine.python, emulated, devices.arch, progress) if emulated else {}
    return Launch(
        title=f"{engine.profile.name} {engine.version} on {'an emulated ' * request.emulate}{devices.arch}",
        # The user's come last, where they also win when abbreviated.
        command=(
            *start,
            *filter(None, [engine.profile.serve.model_option]),
            *model,
            *chosen,
            *as_engine_reads(request.arguments),
        ),
        settings=kept,
        overruled=tuple(setting for setting in settings if setting not in kept),
        findings=tuple(findings),
        following={name: final[flag] for name, flag in follows.items() if name in environ and flag in final},
        emulator=emulator,
        guard=guard_variables(policy, {**environ, **emulator}.get("PYTHONPATH", "")),
    )


def settings_elsewhere(python: Path, arch: str, packages: Collection[str]) -> list[Setting]:
    """For a machine of which only the card is known, and which has only these of the packages."""
    engine = _find_engine(probe_python(python, {}), None)
    versions = {name: version for name, version in engine.python.distributions.items() if name in packages}
    return [
        *_settings(engine, arch, versions),
        *access_settings(policy_of(engine.profile, {}), engine.profile),
    ]


def _settings(
    engine: _Installed, arch: str, packages: Mapping[str, str], emulate: bool = False
) -> list[Setting]:
    chosen = choose(engine.profile, arch, packages, emulate)
    taken = {name for setting in chosen for name in setting.names}
    return [*chosen, *(each for each in _stack_settings(engine, packages) if not each.names & taken)]


def _emulated(request: Request, engine: _Installed) -> BuildRecord | None:
    """The build to emulate, if that is asked for. An environment serves a card or the emulator."""
    manifest = engine.python.prefix and Folder(engine.python.prefix).manifest()
    needs_torch = (
        engine.profile.build.needs_torch
    )  # The emulator can take any HIP runtime's place, but not torch's.
    if needs_torch and request.emulate != bool(manifest and manifest.emulated):
        raise InputError(
            f"{engine.python.executable} was {'not ' * request.emulate}installed with --emulate.",
            fix="Pass --emulate to both install and serve, or to neither.",
        )
    return engine.record if request.emulate else None


def _find_engine(python: PythonFacts, named: str | None) -> _Installed:
    manifest = python.prefix and Folder(python.prefix).manifest()
    named = named or (manifest and manifest.profile) or None
    folders = metadata_folders(python.site_dirs)
    found = []
    for reference in [named] if named else bundled_names():
        profile = load_profile(reference)
        names = [name for name in map(canonicalize_name, profile.distributions) if name in folders]
        if names:
            main = Distribution.in_folder(folders[names[0]])
            version = main.version.partition("+")[0]
            found.append(_Installed(python, reference, for_release(profile, version), version, main.record))
    meant = foremost([each.profile for each in found])
    found = [each for each in found if each.profile.name in meant]
    if len(found) > 1:
        engines = " and ".join(each.profile.name for each in found)
        raise InputError(f"{python.executable} has {engines}.", fix="Choose one with --engine.")
    if not found:
        raise InputError(
            f"{python.executable} has no {named or 'engine'} installed.",
            fix="Name the folder that rocbuild install made with --python.",
        )
    return found[0]


def _start(engine: _Installed) -> tuple[str, ...]:
    if not engine.profile.serve.command:
        raise InputError(f"{engine.profile.name} has no server.", fix="Set `command` in its [serve] table.")
    name, *arguments = engine.profile.serve.command
    python = engine.python.executable
    if name == "-m":
        return (str(python), name, *arguments)
    places = (python.parent, *(site.parent.parent.parent / "bin" for site in engine.python.site_dirs))
    script = next((folder / name for folder in places if (folder / name).is_file()), None)
    if script is None:
        raise UnavailableError(
            f"The engine's program {python.parent / name} is missing.", fix="Reinstall it."
        )
    # Left to itself the script would follow the folder's links, to files that the next install removes.
    return (str(python), str(script), *arguments)


def _devices(
    request: Request, engine: _Installed, cards: Sequence[Card], environ: Mapping[str, str]
) -> Devices:
    named = parse_archs([request.arch], [card.arch for card in cards]) if request.arch is not None else ()
    wanted = tuple(map(processor, named or (engine.record.archs if engine.record else ())))
    # Without a card there is still a command to show, and under WSL the kernel lists none.
    if len(wanted) == 1 and (request.dry_run or named) and wanted[0] not in (card.arch for card in cards):
        if not cards or (request.dry_run and named):
            return Devices(wanted[0])
    elif not cards and request.dry_run:
        raise InputError("This machine has no AMD card to choose the settings for.", fix="Pass --arch.")
    return choose_devices(cards, wanted, environ)


def _stack_settings(engine: _Installed, packages: Mapping[str, str]) -> Iterator[Setting]:
    """What a Triton other than torch's own needs, where it is the one that is installed."""
    if engine.record is None:
        return
    stack = stack_of(engine.record, engine.profile.build)
    installed = {f"{name}=={version}" for name, version in packages.items()}
    if installed.issuperset(stack.requirements("package-index")):
        yield from (Setting(each.reason, env={each.name: each.value}) for each in stack.settings)
        if not stack.has_inductor:
            yield Setting(f"torch {stack.torch} cannot compile graphs with this Triton", ("--enforce-eager",))


def _temporary_folder(environ: Mapping[str, str]) -> Iterator[Setting]:
    """HIP compiles its first kernels there. Unlike Python it tries no other, and crashes without a word."""
    name = next((name for name in ("TMPDIR", "TMP", "TEMP", "TEMPDIR") if name in environ), "TMPDIR")
    folder = environ.get(name, "/tmp")
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = f"HIP needs a temporary folder, and {name} ({folder}) is unusable: {error.strerror}"
        yield Setting(reason, env={"TMPDIR": tempfile.gettempdir()}, fixed=True)


def _question(request: Request, engine: _Installed, devices: Devices, flags: Mapping[str, str]) -> Question:
    ranks = parallel_size(flags, "--tensor-parallel-size")
    if ranks > len(devices.cards) > 0 and not {"--nnodes", "--distributed-executor-backend"} & {*flags}:
        raise CheckError(f"{ranks} ranks need as many cards, and {len(devices.cards)} can run this engine.")
    # A built-in GPU borrows from the system, and weights that are split or offloaded need less.
    shared = {"--pipeline-parallel-size", "-pp", "--cpu-offload-gb"} & {*flags}
    sizes = [card.vram_bytes for card in devices.cards if card.vram_bytes and not card.integrated]
    return Question(
        request.model,
        arch=request.arch if request.arch and not devices.cards else devices.arch,  # MI50 also gives a size.
        engine=engine.reference,
        tp=ranks,
        dtype=flags.get("--dtype"),
        vram="4096" if shared else f"{min(sizes) >> 20}M" if sizes else None,
        python=engine.python.executable,
        emulated=request.emulate,
    )


def _require_ops_for(suffix: str, engine: _Installed) -> None:
    record = engine.record
    for needed in (each for each in engine.profile.ops.optional if each.model_file == suffix):
        if record and any(fnmatch.filter(record.absent_ops, glob) for glob in needed.ops):
            raise CheckError(
                f"The build is partial, and lacks the ops for {needed.feature}.",
                fix=f"Build everything: {record.whole_build}",
            )


def _check_file(request: Request, profile: Profile, devices: Devices) -> Iterator[Finding]:
    """For a server that takes one file. What follows GGUF's mark is the engine's to judge."""
    path, suffix = Path(request.model), profile.serve.model_file
    if not path.is_file():
        inside = sorted(path.glob(f"*{suffix}")) if path.is_dir() else []
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(
            f"{profile.name} serves a {suffix} file, and {path} {problem}.",
            fix=f"Name {inside[0]}." if inside else "",
        )
    with path.open("rb") as file:
        if suffix == ".gguf" and file.read(len(_GGUF)) != _GGUF:
            raise InputError(
                f"{path} is not a GGUF file.", fix="If it is a Git LFS pointer, download the real one."
            )
    memory = sum(card.vram_bytes for card in devices.cards if not card.integrated)
    if 0 < memory < path.stat().st_size:
        message = (
            f"{path.name} has {format_size(path.stat().st_size)}, and the cards have {format_size(memory)}."
        )
        yield Finding(
            "gpu-memory", "warning", message, "Keep some layers on the CPU, with the engine's own option."
        )


def _fit_model(question: Question, settings: list[Setting]) -> tuple[list[Setting], Sequence[Finding]]:
    """The card's dtype gives way to a model that cannot run in it, and all give way to the model's needs."""
    card_dtype = next((each for each in settings if "--dtype" in each.arguments), None)
    preferred = read_flags(card_dtype.arguments)["--dtype"] if card_dtype else None
    answer = check_model(replace(question, dtype=question.dtype or preferred))
    if preferred and not question.dtype and answer.assessment.verdict == "fail":
        other = check_model(question)
        if other.assessment.verdict != "fail":
            answer, settings = other, [each for each in settings if each is not card_dtype]
    if answer.assessment.verdict == "fail":
        raise CheckError(
            f"{question.model} will not run on {question.arch} with these settings.",
            fix="Give the engine's options after `--`. --no-check starts it regardless.",
            findings=[
                replace(found, fix=found.fix.replace("--tp ", "--tensor-parallel-size "))
                for found in answer.findings
                if found.severity != "info"
            ],
        )
    needed = list(_model_settings(answer))
    taken = {name for setting in needed for name in setting.names}
    findings = [found for found in answer.findings if not (needed and found.kind == "setting-needed")]
    return [*needed, *(each for each in settings if not each.names & taken)], findings


def _model_settings(answer: Answer) -> Iterator[Setting]:
    def reason(name: str) -> str:
        found = (f.message for f in answer.findings if f.kind == "setting-needed" and name in f.fix)
        return next(found, "the model needs it")

    arguments = answer.settings.arguments
    starts = [index for index, word in enumerate(arguments) if word.startswith("--")]
    for start, end in zip(starts, [*starts[1:], None], strict=False):
        yield Setting(reason(arguments[start]), arguments[start:end])
    for name, value in answer.settings.env.items():
        yield Setting(reason(name), env={name: value})


def _model_arguments(model: str) -> tuple[str, ...]:
    """check-model also takes a folder's config.json, and `ID@REVISION`. The engines take neither."""
    path = Path(model)
    if path.exists():
        folder = str(path.parent) if path.name == "config.json" else model
        return (f"./{folder}" if folder.startswith("-") else folder,)
    name, _, revision = model.partition("@")
    return (name, "--revision", revision) if revision else (name,)
