"""What follows from the kernels chosen: refusals, known hazards, and what the kernels need."""

from collections.abc import Iterator, Sequence

from rocbuild.advice.models.checkpoint import Checkpoint
from rocbuild.advice.models.checks import UNCHECKED, UNKNOWN
from rocbuild.advice.models.kernels import Choice, applies, possible_pairs
from rocbuild.advice.models.rules import Hazard, Kernel, Route, rules
from rocbuild.advice.models.target import Target
from rocbuild.base.findings import Finding
from rocbuild.base.text import count
from rocbuild.catalog import arches, pairs


def kernel_findings(model: Checkpoint, target: Target, choices: Sequence[Choice]) -> Iterator[Finding]:
    for layer in (choice.layer for choice in choices if choice.layer.mixed):
        message = f"The engine fuses {layer.name} from parts that this model quantizes differently."
        yield Finding("quant-unsupported", "error", message, "Use another quantization of the model.")
    alike: dict[object, list[Choice]] = {}
    for choice in choices:
        if choice.kernel is None:
            refused = choice.route.refused if choice.route else ""
            alike.setdefault(choice.doubt or refused or choice.refusals, []).append(choice)
    for group in alike.values():
        first = group[0]
        if first.doubt or first.route is None:
            yield _in_doubt(model, target, group)
        else:
            yield _without_kernel(model, target, first.route, group)


def _in_doubt(model: Checkpoint, target: Target, group: Sequence[Choice]) -> Finding:
    first = group[0]
    if model.quantization is None:
        message = f"{first.layer.name} is stored quantized, but the model has no quantization config."
        return Finding(UNKNOWN, "warning", message, "Restore the `quantization_config` of config.json.")
    head = f"Whether {target.engine} runs these {model.method} weights on {target.card.arch} is unknown"
    lines = [f"{head}: {first.doubt}.", _layers(group), *(f"{name}: {why}." for name, why in first.refusals)]
    return Finding(UNKNOWN, "warning", "\n".join(filter(None, lines)), arch=target.card.arch)


def _without_kernel(model: Checkpoint, target: Target, route: Route, group: Sequence[Choice]) -> Finding:
    if route.refused:
        lines = [fill(route.refused, model, target)]
    else:
        head = f"{target.engine} has no kernel on {target.card.arch} for {_layers(group)}"
        lines = [head, *(f"{name}: {why}." for name, why in group[0].refusals)]
    guessed = not model.from_headers and not route.refused and route.kind == "wna16-no-kernel"
    return Finding(
        route.kind,
        "error",
        "\n".join(lines),
        fill(route.fix, model, target),
        arch=target.card.arch,
        confirmed=route.confirmed and not guessed,
    )


def _layers(group: Sequence[Choice]) -> str:
    layer, shard = group[0].layer, group[0].shard
    if layer.scheme is None or layer.scheme.format == "other":
        return ""
    per_rank = " per rank" if shard and shard.split != "none" else ""
    shape = f"; K = {shard.k}, N = {shard.n}{per_rank}" if shard and shard.k and shard.n else ""
    others = sum(choice.layer.count for choice in group) - 1
    more = f" and {count(others, 'more layer')}" if others else ""
    return f"{layer.name} ({layer.scheme}{shape}){more}."


def hazard_findings(
    model: Checkpoint, target: Target, choices: Sequence[Choice], dtype: str
) -> Iterator[Finding]:
    for hazard in rules().hazards:
        if _threatens(hazard, model, target, choices, dtype) and not _repaired(hazard, target):
            message, fix = (fill(text, model, target) for text in (hazard.message, hazard.fix))
            yield Finding(hazard.kind, hazard.severity, message, fix, hazard.op, confirmed=hazard.confirmed)


def _threatens(
    hazard: Hazard, model: Checkpoint, target: Target, choices: Sequence[Choice], dtype: str
) -> bool:
    layers = [(choice.layer, choice.kernel.name if choice.kernel else None) for choice in choices]
    return (
        (not hazard.dtypes or dtype in hazard.dtypes)
        and (not hazard.saved_dtypes or model.dtype in hazard.saved_dtypes)
        and hazard.native_bf16 in (None, target.card.bf16)
        and any(
            (not hazard.kernels or kernel in hazard.kernels) and applies(hazard, layer, model, target)
            for layer, kernel in [*layers, (None, None)]
        )
    )


def _repaired(hazard: Hazard, target: Target) -> bool:
    # Given a build, verify finds from its own Python whether a missing op is called.
    verified = hazard.op is not None and target.build.ops is not None and target.build.ops_complete
    return verified or any(map(target.build.has_patch, hazard.patches))


def fill(text: str, model: Checkpoint, target: Target) -> str:
    return text.format(
        engine=target.engine,
        profile=target.engine.name,
        version=target.engine.version,
        arch=target.card.arch,
        method=model.method,
        model_type=model.config.model_type,
    )


def triton_findings(target: Target, kernels: Sequence[Kernel]) -> Iterator[Finding]:
    names = [kernel.name for kernel in kernels if kernel.triton]
    if not names or target.card.vendor != "amd":
        return
    arch = target.card.arch
    possible = possible_pairs(target)
    usable = [pair for pair in possible if pairs.has_rocblas(arch, pair.rocm)] or list(possible)
    packages = target.build.packages or {}
    installed = [
        packages[name] for name in ("triton", *(p.triton_package for p in possible)) if name in packages
    ]
    if not all(pairs.has_triton(arch, version) for version in installed[:1] or [p.triton for p in usable]):
        gpu = arches.gpu(arch)
        ways = [gpu.triton and f"Triton {gpu.triton}", gpu.triton_fork and f"the fork at {gpu.triton_fork}"]
        yield Finding(
            "triton-target",
            "warning",
            f"{names[0]} is a Triton kernel, and torch's Triton may have no back end for {arch}.",
            f"Install {' or '.join(filter(None, ways))}."
            if any(ways)
            else "Use GPTQ or unquantized weights.",
            arch=arch,
        )


def op_findings(model: Checkpoint, target: Target, kernels: Sequence[Kernel]) -> Iterator[Finding]:
    build = target.build
    if build.ops is None:
        yield Finding(UNCHECKED, "info", "The engine's ops are unchecked.", "Pass --wheel or --python.")
        return
    yield from build.findings
    users = {op: f"the {kernel.name} kernel" for kernel in kernels for op in kernel.ops}
    if model.config.experts > 1 or any(layer.experts for layer in model.layers):
        users |= dict.fromkeys(rules().general.expert_ops, "its experts")
    reported = {finding.op for finding in build.findings}
    for op, user in users.items():
        if build.has_op(op) or op in reported:
            continue
        need = f"This model needs {op} for {user}"
        if build.ops_complete:
            fix = fill(
                "Build the whole engine: rocbuild {profile} --version {version} --arch {arch}", model, target
            )
            amd = target.card.vendor == "amd"
            yield Finding("op-missing", "error", f"{need}, and the build does not provide it.", fix * amd, op)
        else:
            yield Finding(UNKNOWN, "warning", f"{need}, and not every library could be read.", op=op)
