"""What a container of the image starts: the engine's server, as `serve` would start it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from rocbuild.base.text import redact_variables
from rocbuild.catalog.arches import parse_archs, processor
from rocbuild.catalog.profiles import for_release, load_profile
from rocbuild.deploy import serve
from rocbuild.deploy.access import holds_secret, policy_of
from rocbuild.deploy.folder import Folder
from rocbuild.deploy.image.layers import ROOT
from rocbuild.deploy.settings import Setting, arguments_of, variables_of
from rocbuild.deploy.site.rocbuild_guard.spelling import without_secrets
from rocbuild.errors import InputError
from rocbuild.findings import Finding
from rocbuild.wheels.manifest import Manifest


@dataclass(frozen=True)
class Entrypoint:
    command: tuple[str, ...]
    env: dict[str, str] = field(default_factory=dict)
    serves: bool = False
    findings: tuple[Finding, ...] = ()
    model_option: str = ""
    prefix: str = ""
    """That of the engine's variables."""
    key_variable: str = ""


def choose_entrypoint(
    folder: Folder, manifest: Manifest, arch: str | None, packages: Collection[str]
) -> Entrypoint:
    """With the settings that all the cards share. An engine that has no server gets Python."""
    archs, python = _cards(manifest, arch), str(ROOT / "bin/python")
    profile = manifest.profile and for_release(load_profile(manifest.profile), manifest.version)
    if not (profile and profile.serve.command):
        return Entrypoint((python,))
    script, *arguments = profile.serve.command
    by_card = {name: serve.settings_elsewhere(folder.python, name, packages) for name in archs}
    shared = [each for each in by_card[archs[0]] if all(each in theirs for theirs in by_card.values())]
    findings = [_left_out(name, each) for name in archs for each in by_card[name] if each not in shared]
    findings += [_withheld(each) for each in shared if holds_secret(each)]
    shared = [each for each in shared if not holds_secret(each)]
    return Entrypoint(
        (python, script if script == "-m" else str(ROOT / "bin" / script), *arguments, *arguments_of(shared)),
        variables_of(shared),
        serves=True,
        model_option=profile.serve.model_option,
        findings=tuple(findings),
        prefix=profile.build.variable_prefix,
        key_variable=policy_of(profile, {}).variable("API_KEY"),
    )


def _cards(manifest: Manifest, arch: str | None) -> Sequence[str]:
    built = [processor(name) for name in manifest.archs]
    named = built if arch is None else [processor(name) for name in parse_archs([arch], ())]
    if not named or set(named) - set(built):
        raise InputError(f"--arch must be among the engine's archs: {', '.join(built)}.")
    return named


def _withheld(setting: Setting) -> Finding:
    message = f"The image lacks a setting of the profile's that holds a secret: {setting.reason}."
    return Finding("setting-needed", "warning", message, "Pass it to the container.")


def _left_out(arch: str, setting: Setting) -> Finding:
    variables = (f"{name}={value}" for name, value in redact_variables(setting.env).items())
    words = " ".join([*without_secrets(setting.arguments), *variables])
    message = f"On {arch} the server also needs {words}: {setting.reason}."
    fix = f"Pass that to the container, or make an image for the card with --arch {arch}."
    return Finding("setting-needed", "warning", message, fix, arch=arch)
