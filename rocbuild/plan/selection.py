"""Choosing what to build, and how fast: archs, extensions, ops and the job count."""

import re
from collections.abc import Sequence

from rocbuild.base.arch import Arch, processors
from rocbuild.base.files import sha256_of
from rocbuild.base.text import count, did_you_mean
from rocbuild.catalog.arches import parse_archs
from rocbuild.catalog.profile import AbortingOps, Profile
from rocbuild.catalog.profiles import split_patches
from rocbuild.catalog.record import ModelNeeds
from rocbuild.errors import InputError
from rocbuild.host.cards import native_archs
from rocbuild.host.machine import GB, JOB_BYTES
from rocbuild.plan.facts import Facts, Notes, file_of, is_users, variable
from rocbuild.plan.host import HostFacts
from rocbuild.plan.model import Request
from rocbuild.project.cpp.directives import Reach
from rocbuild.project.layout import Layout
from rocbuild.store.units import format_gb


class NoArchError(InputError):
    """Nothing names an arch, and the machine has no card."""


def choose_archs(request: Request, profile: Profile, host: HostFacts, notes: Notes) -> tuple[Arch, ...]:
    native = native_archs(host.cards)
    exported, exported_by = variable(profile, host, "PYTORCH_ROCM_ARCH")
    candidates = (
        (request.archs, "--arch"),
        (profile.build.archs if is_users(profile, "archs") else (), file_of(profile, "archs")),
        ((exported,) if exported else (), exported_by),
        (("native",) if native else (), "this machine's cards"),
        (profile.build.archs, file_of(profile, "archs")),
    )
    values, origin = next((candidate for candidate in candidates if candidate[0]), ((), ""))
    try:
        archs = parse_archs(values, native)
    except InputError as error:
        if request.archs:
            raise
        raise InputError(f"In {origin}: {error.message}", fix=error.fix) from error
    if not archs:
        raise (InputError if origin else NoArchError)(
            f"{origin} names no GPU." if origin else "No AMD card was found, and no arch was named.",
            fix="Name the card to build for: --arch gfx906, --arch MI50. `rocbuild arches` lists them.",
        )
    if "native" in " ".join(values).lower():
        built = processors(archs)
        for arch in dict.fromkeys(card.arch for card in host.cards if card.arch not in built):
            notes.tell(
                "igpu", f"The integrated GPU ({arch}) is left out.", f"To add it: --arch native,{arch}"
            )
    return notes.chose("archs", archs, origin)


def choose_extensions(facts: Facts, layout: Layout, notes: Notes) -> tuple[tuple[str, ...], bool]:
    """The extensions to build, and whether the user left any out."""
    profile, defined = facts.profile, layout.extensions
    names = [name.rpartition(".")[2] for name in re.findall(r"[^\s,;]+", ",".join(facts.request.extensions))]
    if not layout.listing.names_extensions:  # The configured build checks what is asked for here.
        defined = tuple(dict.fromkeys((*defined, *profile.build.extensions, *names)))
        notes.tell("extensions-unknown", "The extensions are unknown until setup.py has run.")
    by_profile = tuple(name for name in defined if name in (profile.build.extensions or defined))
    for name in profile.build.extensions:
        if name not in defined and is_users(profile, "extensions"):
            message = f"{file_of(profile, 'extensions')} lists {name}, which this release lacks on ROCm."
            notes.warn("left-out", message, did_you_mean(name, defined))
    if facts.request.extensions:
        chosen, origin = tuple(name for name in defined if name in names), "--ext"
        for name in names:
            if name not in defined:
                raise _no_extension(f"Unknown extension `{name}`. {did_you_mean(name, defined)}", layout)
    else:
        chosen = by_profile
        origin = file_of(profile, "extensions") if profile.build.extensions else "the source"
    if not chosen and profile.build.driver != "none" and layout.listing.names_extensions:
        raise _no_extension(f"{origin} names no extension that this source has.", layout)
    for name in chosen:
        if layout.listing.extensions.get(name) is Reach.MAYBE:
            notes.tell("left-out", f"Whether {name} is built is unknown until CMake is configured.")
    whole = defined if is_users(profile, "extensions") else by_profile
    return notes.chose("extensions", chosen, origin), not set(whole) <= set(chosen)


def choose_needs(request: Request, lacks_extensions: bool) -> ModelNeeds | None:
    if (request.for_model or request.needs) and (request.plain or lacks_extensions):
        other = "--plain compiles everything" if request.plain else "Some extensions are left out already"
        raise InputError(
            f"{other}, so --for-model cannot choose what is compiled.", fix="Pass only one of them."
        )
    return request.needs


def aborting_ops(facts: Facts, archs: Sequence[Arch]) -> tuple[AbortingOps, ...]:
    """A user's patch may be the very one that ports those kernels."""
    if facts.request.plain or facts.request.patch_files or split_patches(facts.profile.build.patches)[1]:
        return ()
    return tuple(
        entry
        for entry in facts.profile.ops.aborting
        if all(arch.matches(entry.archs) for arch in archs)
        if (file := facts.source.root / entry.file).is_file() and sha256_of(file) == entry.sha256
    )


def choose_jobs(facts: Facts, notes: Notes) -> int:
    machine = facts.host.machine
    memory = "unknown memory" if machine.free_bytes is None else f"{format_gb(machine.free_bytes)} free"
    jobs, origin = _asked_jobs(facts, notes) or (machine.jobs, f"{count(machine.cores, 'core')}, {memory}")
    if machine.jobs_in_memory is not None and jobs > machine.jobs_in_memory:
        notes.warn(
            "oom-kill",
            f"{jobs} jobs ({origin}) can need {jobs * JOB_BYTES // GB} GB, and there is {memory}.",
            f"Pass -j {machine.jobs}.",
        )
    return notes.chose("jobs", jobs, origin)


def _asked_jobs(facts: Facts, notes: Notes) -> tuple[int, str] | None:
    profile = facts.profile
    if facts.request.jobs:
        return facts.request.jobs, "-j"
    if profile.build.jobs and is_users(profile, "jobs"):
        return profile.build.jobs, file_of(profile, "jobs")
    value, origin = variable(profile, facts.host, "MAX_JOBS")
    if re.fullmatch(r"[0-9]{1,6}", value.strip()) and int(value):
        return int(value), origin
    if value:
        notes.warn("setting-overruled", f"MAX_JOBS={value} is ignored: it is not a number of jobs.")
    return (profile.build.jobs, file_of(profile, "jobs")) if profile.build.jobs else None


def _no_extension(message: str, layout: Layout) -> InputError:
    return InputError(message.rstrip(), fix=f"On ROCm this source has {', '.join(layout.extensions)}.")
