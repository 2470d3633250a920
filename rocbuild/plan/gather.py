"""Reading the machine and the source, for the resolver."""

import os
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rocbuild.base.progress import SILENT, Progress
from rocbuild.catalog import pairs
from rocbuild.catalog.pins import load_pins, managed_rocm_root
from rocbuild.catalog.profile import Profile
from rocbuild.catalog.profiles import (
    for_release,
    load_profile,
    overridden,
    profile_for_distribution,
    split_patches,
)
from rocbuild.errors import InputError, UnavailableError
from rocbuild.findings import Finding
from rocbuild.host.cards import find_cards
from rocbuild.host.machine import probe_machine
from rocbuild.host.python import probe_python
from rocbuild.host.rocm import ROOT_VARIABLES, find_installs
from rocbuild.index import Index
from rocbuild.patching import Context, select_patches
from rocbuild.plan.environment import with_variables
from rocbuild.plan.facts import Facts, Host, Managed, Notes, is_users
from rocbuild.plan.model import Plan, Request
from rocbuild.plan.release import ReleaseChoice, choose_release, is_open, newer_releases, published
from rocbuild.plan.resolve import choose_target, resolve
from rocbuild.plan.runtime import read_flags
from rocbuild.plan.selection import choose_archs
from rocbuild.plan.stack_query import ANY_TORCH, StackQuery, TorchNeed, torch_need
from rocbuild.project.layout import Layout, detect_layout
from rocbuild.project.listing import Configured
from rocbuild.source import Source, fetch_source
from rocbuild.store import Store
from rocbuild.store.settings import load_settings

_LAYOUT_FILES = (".txt", ".cmake", ".toml", "setup.py")


def make_plan(request: Request, store: Store, progress: Progress = SILENT, host: Host | None = None) -> Plan:
    """Plan a build. This fetches the source, and installs and compiles nothing."""
    profile = with_variables(load_profile(request.profile), request.env, host.environ if host else os.environ)
    host = host or probe_host(request.python, store, _environ(profile))
    host = host.without_torch() if request.installs else host
    _check_options(request, profile, host)
    release = _choose_release(request, profile, host, store, progress)
    source = _fetch(
        replace(request, version=release.version) if release else request, profile, store, progress
    )
    archs = choose_archs(request, for_release(profile, source.version), host, Notes())
    profile = for_release(profile, source.version, archs)
    if request.cmake_args:
        own, given = profile.build.cmake_args, request.cmake_args
        arguments = given if set(own) <= set(given) else (*own, *given)  # a record's hold the profile's
        profile = overridden(profile, "--cmake-arg", cmake_args=arguments)
    newer = _newer(request, profile, source, store)
    try:
        layout = detect_layout(source, profile.build)
    except UnavailableError as error:  # An old release may be why.
        raise UnavailableError(error.message, fix=error.fix, findings=newer) from error
    stock = _stock_profile(profile, source, layout, archs)
    findings = (*newer, *_passed_over(source))
    return _plan(Facts(request, profile, host, source, layout, stock, release, findings), store)


def plan_again(plan: Plan, request: Request, store: Store, configured: Configured | None = None) -> Plan:
    """With more patches or needs, or the configured build's answer. Source and machine are not read again."""
    return _plan(replace(plan.facts, request=request), store, configured)


def _plan(facts: Facts, store: Store, configured: Configured | None = None) -> Plan:
    request, profile, source, layout = facts.request, facts.profile, facts.source, facts.layout
    target = choose_target(facts)
    names, files = split_patches(profile.build.patches)
    context = Context(
        layout, target.archs, target.runtime.rocm, target.runtime.torch, profile.ops, configured
    )
    patches = select_patches(source, context, names, (*files, *request.patch_files, *request.drops), store)
    if any(path.endswith(_LAYOUT_FILES) for path in patches.overlay):
        layout = detect_layout(source, profile.build, patches.overlay)
    if configured:
        listing = replace(layout.listing, extensions={}, names_extensions=True)  # no longer in doubt
        layout = replace(layout, extensions=configured.extensions, listing=listing)
    return resolve(facts, replace(target, findings=(*facts.findings, *target.findings)), patches, layout)


def _passed_over(source: Source) -> list[Finding]:
    if not (copies := source.listing.hipified):
        return []
    named = ", ".join(copies[:3]) + (f" and {len(copies) - 3} more" if copies[3:] else "")
    message = f"Not taken as source, since an earlier run of hipify wrote them: {named}."
    return [
        Finding("left-out", "info", message, fix="To keep an edited one, commit it or delete its banner.")
    ]


def _newer(request: Request, profile: Profile, source: Source, store: Store) -> tuple[Finding, ...]:
    if source.kind != "index" or request.version:
        return ()
    settings = load_settings()
    impatient = replace(settings, retries=0, timeout=min(settings.timeout, 5))
    return tuple(newer_releases(profile, source.version, Index(store, settings=impatient)))


def probe_host(
    python: Path | None, store: Store, environ: Mapping[str, str] = os.environ, root: Path = Path("/")
) -> Host:
    target = probe_python(python, environ)
    installed = [target.torch.rocm] if target.torch and target.torch.rocm else []
    managed = {}
    is_supported = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    for rocm in (*pairs.table().amdsmi, *installed) if is_supported else ():
        with suppress(UnavailableError):
            managed[rocm] = Managed(managed_rocm_root(store, rocm), load_pins().line(rocm).clang)
    installs = find_installs(environ, root, target)
    return Host(dict(environ), find_cards(root), probe_machine(root), target, installs, managed)


def _environ(profile: Profile) -> dict[str, str]:
    """The process's environment, in which a user's profile may name the ROCm to use."""
    named = {name: profile.build.env[name] for name in ROOT_VARIABLES if is_users(profile, "env", name)}
    return {**os.environ, **named}


def _check_options(request: Request, profile: Profile, host: Host) -> None:
    """A typo should not have to wait for a download."""
    if read_flags(request)[0] and not profile.build.needs_torch:
        raise InputError(f"{profile.name} is not built against torch, so --torch does not apply.")
    releases = (release.build for release in profile.releases)
    if request.archs or not any(build.archs or "PYTORCH_ROCM_ARCH" in build.env for build in releases):
        choose_archs(request, profile, host, Notes())


def _choose_release(
    request: Request, profile: Profile, host: Host, store: Store, progress: Progress
) -> ReleaseChoice | None:
    if not is_open(request, profile) or not (versions := published(profile, Index(store, progress))):
        return None

    def read_need(version: str) -> TorchNeed:
        source = _fetch(replace(request, version=version), profile, store, progress)
        return torch_need(detect_layout(source, for_release(profile, version).build))

    archs = choose_archs(request, for_release(profile, versions[0]), host, Notes())
    return choose_release(StackQuery(request, profile, host, archs, ANY_TORCH), versions, read_need)


def _fetch(request: Request, profile: Profile, store: Store, progress: Progress) -> Source:
    named = any(option is not None for option in (request.version, request.source, request.ref))
    ref = request.ref if named else profile.source.ref or None
    return fetch_source(
        profile.source,
        version=request.version,
        source=request.source,
        ref=ref,
        store=store,
        progress=progress,
    )


def _stock_profile(profile: Profile, source: Source, layout: Layout, archs: Sequence[str]) -> Profile | None:
    if all(layer.bundled for layer in profile.layers):
        return profile
    stock = profile_for_distribution(layout.projects[0].name)
    return for_release(stock, source.version, archs) if stock else None
