"""Who may reach a server: refusing early what its guard would refuse, and starting that guard."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import platformdirs

from rocbuild import guard
from rocbuild.base.files import atomic_write
from rocbuild.base.resources import own_code
from rocbuild.base.text import redact_variables
from rocbuild.catalog.profile import Profile
from rocbuild.engines.command_line import Options, Setting, value_of
from rocbuild.errors import InputError
from rocbuild.guard.rocbuild_guard.policy import OPEN_ACCESS, OPTIONS, ExposedError, Policy
from rocbuild.guard.rocbuild_guard.spelling import option_of, without_secrets

SITE = Path(guard.__file__).parent
GUARD = SITE / "rocbuild_guard"


def check_access(policy: Policy, given: Options) -> None:
    """The guard has the last word, but only after the engine's imports, which take a minute."""
    options = {name: value_of(given, option_of(name)) for name in OPTIONS}
    try:
        policy.check({name: value for name, value in options.items() if value is not None})
    except ExposedError as error:
        raise InputError(error.message, fix=error.fix) from error


def access_settings(profile: Profile, env: Mapping[str, str], opened: bool) -> tuple[Policy, list[Setting]]:
    """They hold whatever is exported: a shell's HOST_IP or NCCL_SOCKET_IFNAME is there for other programs."""
    permission, settings = {OPEN_ACCESS: "1"}, []
    policy = Policy(profile.build.variable_prefix, {**env, **(permission if opened else {})})
    if policy.is_open:
        settings.append(Setting("you have allowed access without a key", env=permission, fixed=True))
    if profile.build.needs_torch and not policy.spans_machines:
        reason = "the workers, gloo and RCCL meet on loopback, and look up no outside address"
        settings.append(Setting(reason, env=policy.loopback_variables, fixed=True))
    return policy, settings


def guard_variables(policy: Policy, python_path: str) -> dict[str, str]:
    paths = filter(None, (str(_lasting_site()), python_path))
    return {"PYTHONPATH": os.pathsep.join(paths), "ROCBUILD_ENGINE_PREFIX": policy.prefix}


def _lasting_site() -> Path:
    """A copy that outlives this rocbuild, as a command in a service's file does. Python would not miss it."""
    copy = platformdirs.user_state_path("rocbuild") / "guards" / own_code("guard")[:16]
    try:
        for file in SITE.rglob("*.py"):
            kept = copy / file.relative_to(SITE)
            if not (kept.is_file() and kept.read_bytes() == file.read_bytes()):
                atomic_write(kept, file.read_bytes())
    except OSError:  # a read-only home
        return SITE
    return copy


def as_typed(env: Mapping[str, str], words: Sequence[str]) -> str:
    """As a shell takes them, without their secrets."""
    variables = [f"{name}={shlex.quote(value)}" for name, value in redact_variables(env).items()]
    return " ".join([*variables, *map(shlex.quote, without_secrets(words))])


def holds_secret(setting: Setting) -> bool:
    """A user's own profile may."""
    shown = (without_secrets(setting.arguments), redact_variables(setting.env))
    return shown != (list(setting.arguments), setting.env)
