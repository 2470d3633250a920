"""One model on one target: every check, and the verdict that they add up to."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

from rocbuild.base.text import did_you_mean
from rocbuild.checkpoint.model import Checkpoint
from rocbuild.engines.vllm import checks
from rocbuild.engines.vllm.registry import Registry, read_registry
from rocbuild.engines.vllm.rules import Remedy, rules
from rocbuild.engines.vllm.startup import Launch, Startup
from rocbuild.engines.vllm.target import Deployment
from rocbuild.engines.vllm.tracer import Trace
from rocbuild.findings import Finding, has_errors, worst_first

Verdict = Literal["ok", "warn", "fail", "unknown"]


@dataclass(frozen=True)
class Assessment:
    target: Deployment
    dtype: str
    """The dtype in which the model runs."""
    kernels: tuple[str, ...]
    findings: tuple[Finding, ...]
    weight_bytes: int | None = None
    launch: Launch = field(default_factory=Launch)
    """What the checks assume that the engine is started with."""
    lacks_model: bool = False
    """Whether the release has never had the model's architecture. The first finding then says so."""

    @property
    def warnings(self) -> tuple[Finding, ...]:
        """The warnings about the model, as opposed to those about what could not be settled."""
        open_kinds = (checks.UNKNOWN, checks.UNCHECKED)
        return tuple(f for f in self.findings if f.severity == "warning" and f.kind not in open_kinds)

    @property
    def runs(self) -> bool:
        """Whether nothing that was checked fails or is in doubt."""
        return not has_errors(self.findings) and all(f.kind != checks.UNKNOWN for f in self.findings)

    @property
    def verdict(self) -> Verdict:
        if has_errors(self.findings):
            return "fail"
        if self.runs and self.warnings:
            return "warn"
        return "unknown" if any(finding.severity == "warning" for finding in self.findings) else "ok"


@contextmanager
def _without_collection() -> Iterator[None]:
    """Syntax trees are millions of objects that stay, and collecting among them takes most of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_without_collection()
def assess(model: Checkpoint, target: Deployment, size: int | None = None) -> Assessment:
    """`size` is the weights' size by the config, if an earlier assessment has worked that out."""
    chosen = target.dtype if target.dtype not in (None, "auto") else None
    trace, launch = Trace(chosen or model.dtype.replace("float32", "") or "bfloat16"), Launch()
    registry = read_registry(target.release) if target.release else Registry({}, {})
    architecture = registry.find(model.config)
    if architecture is None:
        found = [
            _without_architecture(model, target, registry),
            *checks.hazard_findings(model, target, trace),
        ]
    else:
        fallback = trace.dtype
        launch, trace, found = start(model, registry, target)
        trace.dtype = trace.dtype or fallback
        if size is None and model.weight_bytes(trace.dtype) is None:
            size = Startup(model, registry, replace(target, tp=1), launch).weigh()
    exact = model.weight_bytes(trace.dtype)
    found += [
        *checks.op_findings(target, trace),
        *checks.memory_findings(target, exact or size, exact is not None),
        *checks.triton_findings(target, trace),
        *checks.input_findings(model),
    ]
    named = set(model.config.architectures)
    lacks = bool(architecture is None and registry.models and named and not named & registry.removed.keys())
    size = exact or size or None
    return Assessment(target, trace.dtype, tuple(trace.kernels), worst_first(found), size, launch, lacks)


def _without_architecture(model: Checkpoint, target: Deployment, registry: Registry) -> Finding:
    if not registry.models:
        message = f"The source of {target.engine} was not read, and it decides whether the model runs."
        fix = "Try again with a network, or name a copy of the release with --wheel or --python."
        return Finding(checks.UNKNOWN, "warning", f"{message}\n{target.unread}".strip(), fix)
    if not model.config.architectures:
        return Finding(
            checks.UNKNOWN, "warning", "The config has no `architectures`, by which the engine finds a model."
        )
    name = model.config.architectures[0]
    message = f"{target.engine} has no {name}."
    if last := registry.removed.get(name):
        return Finding("model-unsupported", "error", message, f"The last release that has it is {last}.")
    if registry.has_fallback:
        message += " It would try the model's code in transformers, which seldom knows a model that is newer."
    fix = did_you_mean(name, [each for each in registry.models if each.lower() == name.lower()])
    return Finding("model-unsupported", "error", message, fix, confirmed=not registry.has_fallback)


def start(model: Checkpoint, registry: Registry, target: Deployment) -> tuple[Launch, Trace, list[Finding]]:
    """With the engine's defaults and, if those fail, with the remedies that the failures call for."""

    def attempt(launch: Launch) -> tuple[Launch, Trace, list[Finding]]:
        trace = Startup(model, registry, target, launch).run()
        found = [*checks.engine_findings(target, trace), *checks.hazard_findings(model, target, trace)]
        return launch, trace, list(worst_first(found))

    first = launch, trace, found = attempt(Launch())
    for remedy in rules().remedies:
        if has_errors(found) and _suits(remedy, target, found[0]):
            launch, trace, found = attempt(_with(remedy, launch, model, target))
            first = (launch, trace, found) if has_errors(found) and remedy.options else first
    if has_errors(found) or launch == Launch():
        return first
    settings = " ".join([*(f"{name}={value}" for name, value in launch.env.items()), *launch.arguments])
    steps = [f"Install {name}." for name in launch.modules if target.build.folders is None]
    steps += [f"Start the engine with {settings}."] * bool(settings)
    message = f"{first[2][0].message}\nThat is with its defaults. The other checks assume the fix."
    return launch, trace, [Finding("setting-needed", "warning", message, " ".join(steps)), *found]


def _suits(remedy: Remedy, target: Deployment, failure: Finding) -> bool:
    return (
        remedy.vendor in (None, target.card.vendor)
        and not ("dtype" in remedy.options and target.dtype)
        and re.search(remedy.when, f"{failure.message} {failure.file}", re.I) is not None
    )


def _with(remedy: Remedy, launch: Launch, model: Checkpoint, target: Deployment) -> Launch:
    prefix = target.engine.profile.build.variable_prefix
    return Launch(
        {
            **launch.options,
            **{name: value.format(method=model.method) for name, value in remedy.options.items()},
        },
        {**launch.env, **{f"{prefix}_{name}": value for name, value in remedy.env.items()}},
        (*launch.modules, *remedy.modules),
    )
