"""What a wheel carries of a user's own profile, so that it can be verified and served without that file.

One filter serves both ways: a wheel tells none of its builder's secrets, and opens none of its user's doors.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from rocbuild.base.schema import Model
from rocbuild.base.text import redact
from rocbuild.catalog.profile import Profile
from rocbuild.catalog.profiles import bundled_profiles, from_layers
from rocbuild.guard.rocbuild_guard.policy import ACCESS_OPTIONS
from rocbuild.guard.rocbuild_guard.spelling import abbreviates, option_of

PROFILE_NAME = "rocbuild-profile.json"
"""Its name in the wheel's `.dist-info` folder."""

_ONLY_FOR_BUILDING = ("description", "source", "build", "releases")
_BUILD_KEYS = ("driver", "variable_prefix", "needs_torch", "needs_triton", "triton", "needs_packages")
_PRIVACY_SETTINGS = ("loopback", "statistics")
_SECRET = re.compile(
    r"(?i)secret|passw|credential|authorization|bearer|(\b|_|api)(keys?|token|auth)(?![a-z])"
)
# A URL, a path, a host with its port, or an IP address other than loopback's and "any".
_PLACE = re.compile(r"/|[a-z\]]:\d+\b|\[[\da-f]*:[\da-f:]+\]|\b(?!127\.|0\.0\.0\.0)\d+(\.\d+){3}\b")
_PLACE_IN_PROSE = re.compile(r"""\w+://\S+|(?<![^\s=("'`])(~|\$\w+)?/\w\S*""")
# Variables that steer the guard, the Python that loads it, or where data goes.
_ACCESS_VARIABLE = re.compile(
    r"(?i)^(ROCBUILD|PYTHON|LD_|UVICORN|\{prefix\}[^_])|HOST|ORIGIN|PROXY|ENDPOINT|IFNAME|CONFIG|STATS|TRACK"
    r"|TELEMETRY|INSECURE|_DEV_"
)
_KEEPS_PRIVATE = re.compile(r"(?<!\S)(--host[ =]127\.0\.0\.1|HOST=--host|[\w{}]*_NO_USAGE_STATS=1)(?!\S)")


class EmbeddedProfile(Model):
    format: Literal[1] = 1
    """The version of this format."""
    name: str
    """The profile's name."""
    layers: tuple[str | dict[str, Any], ...]
    """Parents first: a bundled profile's name, or what one of the builder's files says."""
    withheld: tuple[str, ...] = ()
    """The entries that were left out, since they hold a secret, a path or an address, or bear on access."""


def embed(profile: Profile) -> EmbeddedProfile | None:
    """None if the profile is a bundled one, which every rocbuild has."""
    bundled = {each.name: each.layers for each in bundled_profiles()}
    used = {layer.path for layer in profile.layers}
    names = {layers[-1].path: name for name, layers in bundled.items() if layers[-1].path in used}
    parents = {layer.path for name in names.values() for layer in bundled[name]}
    layers: list[str | dict[str, Any]] = []
    withheld: list[str] = []
    for layer in profile.layers:
        if layer.path in names:
            layers.append(names[layer.path])
        elif layer.path not in parents:
            own = _portable(layer.unmerged or layer.data, bool(names), withheld)
            if "source" in layer.data:  # A fork's releases are not those of its parent's package.
                own["source"] = {"package": profile.source.package}
            if own:
                layers.append(own)
    if layers == [profile.name]:
        return None
    return EmbeddedProfile(name=profile.name, layers=tuple(layers), withheld=tuple(dict.fromkeys(withheld)))


def unpack(embedded: EmbeddedProfile, origin: str, stock: Profile | None = None) -> tuple[Profile, set[str]]:
    """The profile, and the entries that it lacks. Anybody may have written the wheel.

    `stock` is the bundled profile of its distribution, which a wheel cannot cast off.
    """
    layers = (stock.name, *embedded.layers) if stock else embedded.layers
    bundled = EmbeddedProfile(name=embedded.name, layers=(embedded.name,))
    safe = embed(from_layers(embedded.name, layers, origin)) or bundled
    return from_layers(safe.name, safe.layers, origin), {*embedded.withheld, *safe.withheld}


def _portable(table: Mapping[str, Any], inherits: bool, withheld: list[str]) -> dict[str, Any]:
    """A file's settings, or a `[[releases]]` entry's. What must stay behind is named in `withheld`."""
    kept = {key: value for key, value in table.items() if key not in _ONLY_FOR_BUILDING}
    if build := {key: value for key, value in table.get("build", {}).items() if key in _BUILD_KEYS}:
        if _ACCESS_VARIABLE.search(build.get("variable_prefix", "") + "_"):
            del build["variable_prefix"]
            withheld.append("build.variable_prefix")
        if inherits and build.get("driver") == "none":  # `verify` would then ask for no library
            del build["driver"]
        kept["build"] = build
    if optional := table.get("ops", {}).get("optional"):
        kept["ops"] = {**table["ops"], "optional": list(map(_with_public_reason, optional))}
    if "serve" in table:
        kept["serve"] = _portable_serve(table["serve"], inherits, withheld)
    if "install" in table:
        kept["install"] = _portable_install(table["install"], withheld)
    if "releases" in table:
        kept["releases"] = [_portable(release, inherits, withheld) for release in table["releases"]]
    return kept


def _portable_serve(serve: Mapping[str, Any], inherits: bool, withheld: list[str]) -> dict[str, Any]:
    kept = {**serve, "settings": {}}
    for key, is_private in {
        "command": _is_private(serve.get("command", ()), {}),
        "model_option": _is_private([serve.get("model_option", "")], {}),
        "follows": _is_private((), serve.get("follows", {})),
    }.items():
        if is_private:
            del kept[key]
            withheld.append(f"serve.{key}")
    for name, setting in serve.get("settings", {}).items():
        alters_privacy = inherits and name in _PRIVACY_SETTINGS
        if alters_privacy or _is_private(setting.get("arguments", ()), setting.get("env", {})):
            withheld.append(f"serve.settings.{name}")
        else:
            kept["settings"][name] = _with_public_reason(setting)
    return kept


def _portable_install(install: Mapping[str, Any], withheld: list[str]) -> dict[str, Any]:
    kept = dict(install)
    for key, reasons in install.items():
        if isinstance(reasons, dict):
            # A requirement names a URL or a file after an `@`.
            kept[key] = {need: _public(reason) for need, reason in reasons.items() if "@" not in need}
            withheld += [f"install.{key}.{need.partition('@')[0].strip()}" for need in reasons if "@" in need]
    return kept


def _with_public_reason(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _public(value) if key == "reason" else value for key, value in entry.items()}


def _public(reason: str) -> str:
    return _PLACE_IN_PROSE.sub("***", redact(reason))


def _is_private(arguments: Sequence[str], env: Mapping[str, str]) -> bool:
    words = _KEEPS_PRIVATE.sub("", " ".join(arguments)).split()
    flags = [re.split("[=.+]", word)[0].replace("_", "-") for word in words]
    env = {name: value for name, value in env.items() if not _KEEPS_PRIVATE.fullmatch(f"{name}={value}")}
    text = " ".join([*words, *(f"{name}={value}" for name, value in env.items())])
    return (
        any(abbreviates(flag, option_of(name)) for flag in flags for name in ACCESS_OPTIONS)
        or any(map(_ACCESS_VARIABLE.search, env))
        or bool(_SECRET.search(text) or _PLACE.search(text))
    )
