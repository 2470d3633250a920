"""What a container of the image starts: the engine's server, as `serve` would start it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rocbuild.base.errors import InputError
from rocbuild.base.findings import Finding
from rocbuild.catalog.arches import parse_archs, processor
from rocbuild.catalog.profiles import for_release, load_profile
from rocbuild.deploy import serve
from rocbuild.deploy.folder import Folder, Manifest
from rocbuild.deploy.image.layers import ROOT
from rocbuild.deploy.settings import Setting


@dataclass(frozen=True)
class Entrypoint:
    command: tuple[str, ...]
    env: dict[str, str] = field(default_factory=dict)
    serves: bool = False
    findings: tuple[Finding, ...] = ()
    model_option: str = ""


def choose_entrypoint(folder: Folder, manifest: Manifest, arch: str | None) -> Entrypoint:
    """With the settings that all the cards share. An engine that has no server gets Python."""
    archs, python = _cards(manifest, arch), str(ROOT / "bin/python")
    profile = manifest.profile and for_release(load_profile(manifest.profile), manifest.version)
    if not (profile and profile.serve.command):
        return Entrypoint((python,))
    script, *arguments = profile.serve.command
    by_card = {name: _settings(folder, name) for name in archs}
    shared = [each for each in by_card[archs[0]] if all(each in theirs for theirs in by_card.values())]
    arguments += [word for setting in shared for word in setting.arguments]
    return Entrypoint(
        (python, script if script == "-m" else str(ROOT / "bin" / script), *arguments),
        {name: value for setting in shared for name, value in setting.env.items()},
        serves=True,
        model_option=profile.serve.model_option,
        findings=tuple(
            _left_out(name, each) for name in archs for each in by_card[name] if each not in shared
        ),
    )


def _cards(manifest: Manifest, arch: str | None) -> Sequence[str]:
    built = [processor(name) for name in manifest.archs]
    named = built if arch is None else [processor(name) for name in parse_archs([arch], ())]
    if not named or set(named) - set(built):
        raise InputError(f"--arch must be among the engine's archs: {', '.join(built)}.")
    return named


def _settings(folder: Folder, arch: str) -> list[Setting]:
    """Nothing of this machine counts. A server on a container's loopback could not be reached at all."""
    request = serve.Request("MODEL", folder.python, arch, check=False, dry_run=True)
    return [each for each in serve.prepare(request, {}, ()).settings if "--host" not in each.arguments]


def _left_out(arch: str, setting: Setting) -> Finding:
    words = " ".join([*setting.arguments, *(f"{name}={value}" for name, value in setting.env.items())])
    message = f"On {arch} the server also needs {words}: {setting.reason}."
    fix = f"Pass that to the container, or make an image for the card with --arch {arch}."
    return Finding("setting-needed", "warning", message, fix, arch=arch)
