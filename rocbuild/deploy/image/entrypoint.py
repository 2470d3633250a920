"""What a container of the image starts: the engine's server, as `serve` would start it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rocbuild.base.arch import processors
from rocbuild.catalog.arches import parse_archs
from rocbuild.catalog.profile import Profile
from rocbuild.deploy.access import access_settings, as_typed, holds_secret
from rocbuild.deploy.image.layers import ROOT
from rocbuild.deploy.settings import card_settings, require_profile
from rocbuild.engines.command_line import Setting, arguments_of, variables_of
from rocbuild.errors import InputError
from rocbuild.findings import Finding
from rocbuild.wheels.engine import InstalledEngine


@dataclass(frozen=True)
class Entrypoint:
    command: tuple[str, ...]
    server: Profile | None = None
    """The profile of the engine that it serves with, if it does."""
    env: dict[str, str] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()


def choose_entrypoint(engine: InstalledEngine, arch: str | None, packages: Mapping[str, str]) -> Entrypoint:
    """With the settings that all the cards share. An engine that has no server gets Python."""
    require_profile(engine)
    built = processors(engine.archs)
    archs = built if arch is None else processors(parse_archs([arch]))
    if not archs or set(archs) - set(built):
        raise InputError(f"--arch must be among the engine's archs: {', '.join(built)}.")
    profile, python = engine.for_archs(archs).profile, str(ROOT / "bin/python")
    if not profile.serve.command:
        return Entrypoint((python,))
    script, *arguments = profile.serve.command
    _, private = access_settings(profile, {}, opened=False)
    by_card = {name: [*card_settings(engine, name, packages), *private] for name in archs}
    shared = [each for each in by_card[archs[0]] if all(each in theirs for theirs in by_card.values())]
    findings = [_left_out(name, each) for name in archs for each in by_card[name] if each not in shared]
    findings += [_withheld(each) for each in shared if holds_secret(each)]
    shared = [each for each in shared if not holds_secret(each)]
    program = script if script == "-m" else str(ROOT / "bin" / script)
    command = (python, program, *arguments, *arguments_of(shared))
    return Entrypoint(command, profile, variables_of(shared), (*engine.findings, *findings))


def _withheld(setting: Setting) -> Finding:
    message = f"The image lacks a setting of the profile's that holds a secret: {setting.reason}."
    return Finding("setting-needed", "warning", message, "Pass it to the container.")


def _left_out(arch: str, setting: Setting) -> Finding:
    message = f"On {arch} the server also needs {as_typed(setting.env, setting.arguments)}: {setting.reason}."
    fix = f"Pass that to the container, or make an image for the card with --arch {arch}."
    return Finding("setting-needed", "warning", message, fix, arch=arch)
