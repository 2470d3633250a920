"""The options and variables that an engine's server gets on a card, whatever the model."""

from collections.abc import Collection, Iterator, Mapping

from rocbuild.base.arch import Arch
from rocbuild.catalog.arches import gpu
from rocbuild.catalog.profile import Profile, ServeSetting
from rocbuild.deploy.torch_requirements import stack_of
from rocbuild.engines.adapters import adapter_for
from rocbuild.engines.command_line import Setting, layered, variables_of
from rocbuild.errors import InputError
from rocbuild.guard.rocbuild_guard.policy import Policy
from rocbuild.wheels.engine import InstalledEngine


def require_profile(engine: InstalledEngine) -> None:
    """Without its own profile, a server would start with another's settings."""
    for finding in engine.findings:
        if finding.severity == "error":
            raise InputError(finding.message, fix=finding.fix)


def card_settings(
    engine: InstalledEngine, arch: str, packages: Mapping[str, str], emulated: bool = False
) -> list[Setting]:
    """In an environment that holds those packages, at those versions."""
    profile = engine.for_archs([arch]).profile
    chosen = [each for each in profile.serve.settings.values() if _applies(each, arch, packages, emulated)]
    return layered([_setting(each, profile) for each in chosen], _stack_settings(engine, packages))


def private_variables(profile: Profile) -> dict[str, str]:
    """Those that hold on any card. They keep an engine that is merely imported off the network too."""
    general = (each for each in profile.serve.settings.values() if not (each.archs or each.card or each.has))
    variables = variables_of(_setting(each, profile) for each in general)
    return variables | Policy(profile.build.variable_prefix, {}).loopback_variables


def _applies(setting: ServeSetting, arch: str, packages: Collection[str], emulated: bool) -> bool:
    facts = {**dict(gpu(arch)), "emulated": emulated}
    return (
        Arch(arch).matches(setting.archs or ["*"])
        and all(facts[key] == value for key, value in setting.card.items())
        and all((name in packages) == wanted for name, wanted in setting.has.items())
    )


def _setting(entry: ServeSetting, profile: Profile) -> Setting:
    env = {
        name.replace("{prefix}", profile.build.variable_prefix): value for name, value in entry.env.items()
    }
    return Setting(entry.reason, entry.arguments, env, entry.unless)


def _stack_settings(engine: InstalledEngine, packages: Mapping[str, str]) -> Iterator[Setting]:
    """What a Triton other than torch's own needs. It was chosen for all the install's archs together."""
    if engine.record is None:
        return
    stack = stack_of(engine.record, engine.profile.build)
    installed = {f"{name}=={version}" for name, version in packages.items()}
    if installed.issuperset(stack.requirements("package-index")):
        yield from (Setting(each.reason, env={each.name: each.value}) for each in stack.settings)
        if not stack.has_inductor and (eager := adapter_for(engine.profile).EAGER_ARGUMENTS):
            yield Setting(f"torch {stack.torch} cannot compile graphs with this Triton", eager)
