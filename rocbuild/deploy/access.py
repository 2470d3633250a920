"""Who may reach a server: refusing early what its guard would refuse, and starting that guard."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rocbuild.base.errors import InputError
from rocbuild.base.text import redact_variables
from rocbuild.catalog.profile import Profile
from rocbuild.deploy import site
from rocbuild.deploy.settings import Setting, abbreviates, value_of
from rocbuild.deploy.site.rocbuild_guard.policy import (
    HIDDEN,
    OPEN_ACCESS,
    OPTIONS,
    SECRET_OPTIONS,
    ExposedError,
    Policy,
)

SITE = Path(site.__file__).parent
GUARD = SITE / "rocbuild_guard"
_SHORT_OPTION = len("-asc")  # A longer word may be a key that begins with a dash.


def policy_of(profile: Profile, environ: Mapping[str, str], open_access: bool = False) -> Policy:
    asked = {OPEN_ACCESS: "1"} if open_access else {}
    return Policy(profile.build.variable_prefix, {**environ, **asked})


def check_access(policy: Policy, flags: Mapping[str, str]) -> None:
    """The guard has the last word, but only after the engine's imports, which take a minute."""
    options = {name: value_of(flags, _option(name)) for name in OPTIONS}
    try:
        policy.check({name: value for name, value in options.items() if value is not None})
    except ExposedError as error:
        raise InputError(error.message, fix=error.fix) from error


def access_settings(policy: Policy, profile: Profile) -> Iterator[Setting]:
    """They hold whatever is exported: a shell's HOST_IP or NCCL_SOCKET_IFNAME is there for other programs."""
    if policy.is_open:
        yield Setting("you have allowed access without a key", env={OPEN_ACCESS: "1"}, fixed=True)
    if profile.build.needs_torch and not policy.spans_machines:
        reason = "the workers, gloo and RCCL meet on loopback, and look up no outside address"
        yield Setting(reason, env=policy.loopback_variables, fixed=True)


def guard_variables(policy: Policy, python_path: str) -> dict[str, str]:
    paths = filter(None, (str(SITE), python_path))
    return {"PYTHONPATH": os.pathsep.join(paths), "ROCBUILD_ENGINE_PREFIX": policy.prefix}


def without_secrets(command: Sequence[str]) -> list[str]:
    """To show. The guard refuses what stands in a key's place, so a copy of it starts no server."""
    shown, is_secret = [], False
    for word in command:
        if word.startswith("--"):
            flag, equals, _ = word.partition("=")
            is_secret = any(abbreviates(flag.replace("_", "-"), _option(name)) for name in SECRET_OPTIONS)
            shown.append(f"{flag}={HIDDEN}" if is_secret and equals else word)
        elif word.startswith("-") and len(word) <= _SHORT_OPTION:
            shown.append(word)
            is_secret = False
        else:
            shown.append(HIDDEN if is_secret else word)
    return shown


def holds_secret(setting: Setting) -> bool:
    """A user's own profile may."""
    shown = (without_secrets(setting.arguments), redact_variables(setting.env))
    return shown != (list(setting.arguments), setting.env)


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")
