"""The nearest settings that work. Each one is found by running every check on it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from rocbuild.checkpoint.model import Checkpoint
from rocbuild.engines.vllm.assess import Assessment, assess
from rocbuild.engines.vllm.registry import later_releases
from rocbuild.engines.vllm.release import published
from rocbuild.engines.vllm.rules import rules
from rocbuild.engines.vllm.target import Build, Deployment, find_engine
from rocbuild.errors import UnavailableError
from rocbuild.store import Store

_RANKS = (1, 2, 4, 8, 16)
_Option = tuple[tuple[str, ...], Deployment]


@dataclass(frozen=True)
class Suggestion:
    arguments: tuple[str, ...]
    """The options of `check-model` to change."""
    outcome: Assessment

    def __str__(self) -> str:
        kinds = ", ".join(dict.fromkeys(finding.kind for finding in self.outcome.warnings))
        return " ".join(self.arguments) + (f" (warns: {kinds})" if kinds else "")


def suggest(
    model: Checkpoint, current: Assessment, store: Store, release: str | None
) -> tuple[Suggestion, ...]:
    """For each option that bears on the failure, the nearest value that passes."""
    errors = [finding for finding in current.findings if finding.severity == "error"]
    kinds, text = {finding.kind for finding in errors}, " ".join(finding.message for finding in errors)
    target = current.target

    def nearest(options: Iterator[_Option]) -> list[Suggestion]:
        tried = (
            Suggestion(words, assess(model, changed, current.weight_bytes)) for words, changed in options
        )
        return [found] if (found := next((each for each in tried if each.outcome.runs), None)) else []

    found = []
    if kinds & {"tp-indivisible", "gpu-memory"} or ("wna16-no-kernel" in kinds and target.tp > 1):
        found += nearest(_ranks(current, more="gpu-memory" in kinds))
    if kinds & {"dtype-unsupported", "wna16-no-kernel", "op-missing"}:
        other = "bfloat16" if current.dtype == "float16" else "float16"
        found += nearest(iter([(("--dtype", other), replace(target, dtype=other))]))
    if "ROCm 7.0" in text and not target.build.torch:
        found += nearest(iter([(("--rocm", "7.0"), replace(target, rocm="7.0"))]))
    # Another release is another build, whose ops are not known.
    if errors and not found and "gpu-memory" not in kinds and target.build == Build() and release != "":
        with suppress(UnavailableError):
            found += nearest(_release(target, store, release))
    return tuple(found)


def _ranks(current: Assessment, more: bool) -> Iterator[_Option]:
    target = current.target
    least = (
        (current.weight_bytes or 0) / (rules().memory_share * target.card.memory[-1])
        if target.card.memory
        else 0
    )
    for tp in sorted(_RANKS, key=lambda tp: abs(tp - target.tp)):
        if tp != target.tp and (tp > target.tp) == more and tp >= least:
            yield ("--tp", str(tp)), replace(target, tp=tp)


def _release(target: Deployment, store: Store, version: str | None) -> Iterator[_Option]:
    """That one, or else the newest: each costs a download."""
    versions = (
        [version] if version else [file.version.public for file in later_releases(target.engine, store)]
    )
    for each in versions[-1:]:
        engine = find_engine(target.engine.name, each)
        changed = replace(target, engine=engine, release=published(engine.profile, each, store))
        yield ("--engine", f"{engine.name}=={each}"), changed
