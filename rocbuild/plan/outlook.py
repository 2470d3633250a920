"""What will go wrong after a successful build, said before anything compiles."""

from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from rocbuild.base.findings import Finding
from rocbuild.base.schema import read_text
from rocbuild.base.versions import in_range, parse_version, series
from rocbuild.catalog import pairs
from rocbuild.catalog.arches import Gpu, gpu, processor
from rocbuild.plan.facts import Facts, variable
from rocbuild.plan.model import PLACEHOLDER
from rocbuild.plan.runtime import Runtime


def outlook(facts: Facts, archs: Sequence[str], runtime: Runtime, pythons: str) -> Iterator[Finding]:
    for name in dict.fromkeys(map(processor, archs)):
        yield from _rocblas(facts, gpu(name), runtime)
        yield from _triton(facts, gpu(name), runtime)
    yield from _other_engine(facts)
    yield from _versions(facts, runtime, pythons)
    if "amdsmi" in facts.profile.build.needs_packages and not facts.host.own_rocm:
        message = "The engine finds the card through amdsmi, whose library is part of ROCm and not of torch."
        fix = f"On the machine with the card, install AMD's amd-smi-lib for ROCm {series(runtime.rocm)}."
        yield Finding("amdsmi", "info", message, fix)
    for loss in left_out(facts):
        yield Finding("left-out", "info", f"Not built: {loss}")


def left_out(facts: Facts) -> tuple[str, ...]:
    """The profile's losses, where this source has the part and the user has not supplied what it reads."""
    profile, paths = facts.profile, facts.source.files()
    envs = (layer.data.get("build", {}).get("env", {}) for layer in profile.layers)
    stand_ins = [name for env in envs for name, value in env.items() if PLACEHOLDER in value]
    supplied = [name for name in stand_ins if PLACEHOLDER not in variable(profile, facts.host, name)[0]]
    return tuple(
        loss
        for part, loss in profile.build.left_out.items()
        if loss and any(path == part or path.startswith(part.rstrip("/") + "/") for path in paths)
        if not (part in paths and any(name in read_text(facts.source.root / part) for name in supplied))
    )


def _rocblas(facts: Facts, card: Gpu, runtime: Runtime) -> Iterator[Finding]:
    held = facts.host.python.rocm_torch
    on_disk = held.rocblas_archs if held and runtime.installed else None
    if card.name in on_disk if on_disk is not None else pairs.has_rocblas(card.name, runtime.rocm):
        return
    described = runtime.pair and runtime.pair.bundles_rocm
    yield Finding(
        "tensile-missing",
        "warning",
        f"torch {runtime.torch} for ROCm {runtime.rocm} has no rocBLAS kernels for {card.name}, "
        "so the first matrix multiplication will fail.",
        _rocblas_remedy(facts, card, runtime),
        arch=card.name,
        confirmed=None if on_disk is not None or described else False,
    )


def _rocblas_remedy(facts: Facts, card: Gpu, runtime: Runtime) -> str:
    serving = [p for p in pairs.all_pairs() if p.confirmed and pairs.has_rocblas(card.name, p.rocm)]
    if same_torch := [pair for pair in serving if pair.torch == runtime.torch and pair != runtime.pair]:
        return f"Pass --rocm {same_torch[-1].rocm}."
    remedies = [
        f"Use a torch whose rocBLAS was built for {card.name} (ROCBLAS_TENSILE_LIBPATH names the kernels)."
    ]
    if serving and runtime.pair not in serving:
        newer = [pair for pair in serving if in_range(pair.torch, f">{runtime.torch}")]
        pair = newer[0] if newer else serving[-1]
        too_old = _is_too_old(pair.torch, facts)
        remedies.append(
            f"Or build {'an older release ' if too_old else ''}with --torch {pair.torch} --rocm {pair.rocm}."
        )
    if card.runs_as:
        number = card.runs_as.removeprefix("gfx")
        override = f"{number[:-2]}.{int(number[-2], 16)}.{int(number[-1], 16)}"
        remedies.append(f"Or build for {card.runs_as}, and run with HSA_OVERRIDE_GFX_VERSION={override}.")
    return "\n".join(remedies)


def _triton(facts: Facts, card: Gpu, runtime: Runtime) -> Iterator[Finding]:
    use = facts.profile.build.needs_triton
    base = parse_version(runtime.torch)
    version = next((pair.triton for pair in pairs.pairs_for(base.base_version if base else "")), "")
    if not use or not version or pairs.has_triton(card.name, version):
        return
    remedy = f"After the wheels, install a Triton {series(version)} built for {card.name}"
    remedy += f", such as {card.triton_fork}." if card.triton_fork else "."
    if first := next((pair for pair in pairs.all_pairs() if pairs.has_triton(card.name, pair.triton)), None):
        remedy += f"\nStock Triton has the back end from {series(first.triton)} (torch {first.torch})."
    message = (
        f"Stock Triton {series(version)} has no {card.name} back end, and this engine's {use} needs Triton."
    )
    yield Finding("triton-target", "warning", message, remedy, arch=card.name)


def _other_engine(facts: Facts) -> Iterator[Finding]:
    profile, name = facts.profile, facts.layout.projects[0].name
    known = set(map(canonicalize_name, profile.distributions))
    if name and known and canonicalize_name(name) not in known:
        yield Finding(
            "version-unsuited",
            "warning",
            f"This source is {name}, and the {profile.name} profile is for {profile.distributions[0]}.",
            f"If it is a renamed fork, add {name} to `distributions` in a profile that extends this one.",
        )


def _versions(facts: Facts, runtime: Runtime, pythons: str) -> Iterator[Finding]:
    profile, python = facts.profile, facts.host.python
    if profile.source.versions and not in_range(facts.source.version, profile.source.versions):
        message = f"The profile is for releases {profile.source.versions}, not {facts.source.version}."
        yield Finding(
            "version-unsuited", "warning", message, "If that is not this source's version, pass --version."
        )
    if _is_too_old(runtime.torch, facts):
        minimum = facts.layout.torch_minimum
        message = f"This release expects torch {minimum} or newer on ROCm, not {runtime.torch}."
        yield Finding(
            "version-unsuited", "warning", message, f"If it fails to compile, pass --torch {minimum}."
        )
    needs = {"This release": pythons, f"torch {runtime.torch}": runtime.pair.python if runtime.pair else ""}
    for who, specifier in needs.items():
        if specifier and not in_range(python.version, specifier):
            message = (
                f"{who} needs Python {specifier}, so the wheels will not install into {python.executable}"
            )
            fix = "Install them with such a Python, and name it with --python."
            yield Finding("version-unsuited", "warning", f"{message} ({python.version}).", fix)
            return


def _is_too_old(torch: str, facts: Facts) -> bool:
    minimum = parse_version(facts.layout.torch_minimum)
    return minimum is not None and not in_range(torch, f">={minimum.public}")
