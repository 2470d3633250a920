"""From the user's question to the answer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rocbuild.base.versions import parse_version
from rocbuild.checkpoint.files import Folder
from rocbuild.checkpoint.model import Checkpoint, read_checkpoint
from rocbuild.engines.vllm.assess import Assessment, assess
from rocbuild.engines.vllm.checks import UNCHECKED, UNKNOWN
from rocbuild.engines.vllm.registry import first_release_with
from rocbuild.engines.vllm.release import published
from rocbuild.engines.vllm.suggest import Suggestion, suggest
from rocbuild.engines.vllm.target import Card, Deployment, find_engine, parse_card, parse_dtype, split_engine
from rocbuild.errors import InputError, UnavailableError
from rocbuild.findings import Finding
from rocbuild.store import Store

MAX_RANKS = 1024
_HUB_ID = re.compile(r"(\w[\w.-]{0,95}/\w[\w.-]{0,95})(?:@(\w[\w./-]{0,255}))?", re.ASCII)


@dataclass(frozen=True)
class Question:
    model: str
    """A folder, its `config.json`, or a Hugging Face id with an optional `@revision`."""
    arch: str
    engine: str = ""
    """`NAME==VERSION`. With `wheels` or `python`, the version or all of it may be left out."""
    tp: int = 1
    dtype: str | None = None
    rocm: str = ""
    vram: str | None = None
    wheels: tuple[Path, ...] = ()
    python: Path | None = None
    emulated: bool = False
    """Whether that Python's torch is the CPU one to which the emulator adds what the libraries link to."""


@dataclass(frozen=True)
class Settings:
    """What the verdict assumes that the engine is started with, beyond what the user chose."""

    arguments: tuple[str, ...]
    env: Mapping[str, str]


@dataclass(frozen=True)
class Answer:
    model: Checkpoint
    assessment: Assessment
    suggestions: tuple[Suggestion, ...]

    @property
    def settings(self) -> Settings:
        return Settings(self.assessment.launch.arguments, self.assessment.launch.env)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The assessment's findings, with the suggestions added to the fix of the first that they cure."""
        found = list(self.assessment.findings)
        for index, finding in enumerate(found):
            decisive = self.assessment.runs or finding.severity == "error" or finding.kind == UNKNOWN
            cures = [str(each) for each in self.suggestions if finding not in each.outcome.findings]
            if decisive and cures and finding.kind != UNCHECKED:
                advice = f"These settings pass: {', or '.join(cures)}."
                found[index] = replace(finding, fix=f"{finding.fix}\n{advice}".lstrip())
                break
        return tuple(found)


def check_model(question: Question) -> Answer:
    target = _target(question)
    if suffix := target.engine.profile.serve.model_file:
        raise InputError(
            f"check-model is for vLLM and its forks, and {target.engine.name} takes a {suffix} file.",
            fix="rocbuild serve --dry-run checks that against the card.",
        )
    model = read_model(question.model)
    store, first = Store.default(), None
    if target.release is None:
        try:
            target = replace(target, release=published(target.engine.profile, target.engine.version, store))
        except UnavailableError as error:
            target = replace(target, unread=error.message)
    assessment = assess(model, target)
    if assessment.lacks_model:
        first = first_release_with(model.config, target.engine, store)
        if first is not None:
            lack, *others = assessment.findings
            news = (
                f"The first release that has it is {first}." if first else "No later release has it either."
            )
            assessment = replace(
                assessment, findings=(replace(lack, fix=f"{lack.fix} {news}".strip()), *others)
            )
    return Answer(model, assessment, suggest(model, assessment, store, first))


def _target(question: Question) -> Deployment:
    if not 1 <= question.tp <= MAX_RANKS:
        raise InputError(f"--tp takes a number of cards from 1 to {MAX_RANKS}, not {question.tp}.")
    if question.rocm and parse_version(question.rocm) is None:
        raise InputError(f"--rocm takes a version such as 6.4, not `{question.rocm}`.")
    dtype = parse_dtype(question.dtype)
    target = _engine_on(parse_card(question.arch, question.vram), question)
    return replace(target, tp=question.tp, dtype=dtype, rocm=question.rocm or target.rocm)


def _engine_on(card: Card, question: Question) -> Deployment:
    name, version = split_engine(question.engine) if question.engine else ("", "")
    if question.wheels or question.python:
        from rocbuild.engines.vllm.installed import inspect_engine

        return inspect_engine(card, name, version, question.wheels, question.python, question.emulated)
    if not version:
        raise InputError(
            "The engine's release is not named.",
            fix="Pass --engine NAME==VERSION, as in vllm==0.7.3, or --wheel or --python.",
        )
    return Deployment(card, find_engine(name, version))


def read_model(model: str) -> Checkpoint:
    path = Path(model)
    if model and path.is_dir():
        names = sorted(file.name for file in path.glob("*") if file.name.lower() == "config.json")
        return read_checkpoint(Folder(path), *names[-1:])
    if path.is_file():
        if path.suffix.lower() != ".json":
            raise InputError(f"{path} is a file.", fix="Name the model's folder. GGUF files are not read.")
        return read_checkpoint(Folder(path.parent), path.name)
    # A mistyped path below a real folder is not sent to the hub.
    match = None if path.parent.is_dir() else _HUB_ID.fullmatch(model)
    if match is None:
        raise InputError(
            f"There is no folder `{model}`.", fix="Name a folder, or a Hugging Face id: OWNER/NAME."
        )
    from rocbuild.checkpoint.hub import open_hub

    with open_hub(match[1], match[2] or "main") as files:
        return read_checkpoint(files)
