"""What a wheel carries of a user's own profile, so that it can be verified and served without that file."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from rocbuild.base.resources import profile_names
from rocbuild.base.schema import Model
from rocbuild.base.text import redact
from rocbuild.catalog.profile import Profile
from rocbuild.catalog.profiles import load_profile

PROFILE_NAME = "rocbuild-profile.json"
"""Its name in the wheel's `.dist-info` folder."""

_ONLY_FOR_BUILDING = ("description", "source", "build", "releases")
_BUILD_KEYS = ("driver", "variable_prefix", "needs_torch", "needs_triton", "triton", "needs_packages")
_KEY_OPTIONS = ("--api-key", "--admin-key", "--hf-token")
_SECRET = re.compile(r"(?i)secret|passw|credential|authorization|bearer|(\b|_|api)(keys?|token|auth)\b")
# A URL, a path or an IP address, other than loopback's and "any".
_PLACE = re.compile(r"""://|(^|[\s=:,@"'])[~.]*/|\b(?!127\.|0\.0\.0\.0)\d+(\.\d+){3}\b""")


class EmbeddedProfile(Model):
    format: Literal[1] = 1
    """The version of this format."""
    name: str
    """The profile's name."""
    layers: tuple[str | dict[str, Any], ...]
    """Parents first: a bundled profile's name, or what one of the builder's files says."""
    withheld: tuple[str, ...] = ()
    """The entries that were left out, since they hold a secret, a path or an address."""


def embed(profile: Profile) -> EmbeddedProfile | None:
    """None if the profile is a bundled one, which every rocbuild has."""
    bundled = {name: load_profile(name).layers for name in profile_names()}
    used = {layer.path for layer in profile.layers}
    names = {layers[-1].path: name for name, layers in bundled.items() if layers[-1].path in used}
    parents = {layer.path for name in names.values() for layer in bundled[name]}
    layers: list[str | dict[str, Any]] = []
    withheld: list[str] = []
    for layer in profile.layers:
        if layer.path in names:
            layers.append(names[layer.path])
        elif layer.path not in parents:
            own = _portable(layer.unmerged or layer.data, withheld)
            if "source" in layer.data:  # A fork's releases are not those of its parent's package.
                own["source"] = {"package": profile.source.package}
            if own:
                layers.append(own)
    if layers == [profile.name]:
        return None
    return EmbeddedProfile(name=profile.name, layers=tuple(layers), withheld=tuple(dict.fromkeys(withheld)))


def _portable(table: Mapping[str, Any], withheld: list[str]) -> dict[str, Any]:
    """A file's settings, or a `[[releases]]` entry's. What must stay behind is named in `withheld`."""
    kept = {key: value for key, value in table.items() if key not in _ONLY_FOR_BUILDING}
    if build := {key: value for key, value in table.get("build", {}).items() if key in _BUILD_KEYS}:
        kept["build"] = build
    if "serve" in table:
        kept["serve"] = _portable_serve(table["serve"], withheld)
    if "install" in table:
        kept["install"] = _portable_install(table["install"], withheld)
    if "releases" in table:
        kept["releases"] = [_portable(release, withheld) for release in table["releases"]]
    return kept


def _portable_serve(serve: Mapping[str, Any], withheld: list[str]) -> dict[str, Any]:
    kept = {**serve, "settings": {}}
    if any(map(_is_private, serve.get("command", ()))):
        del kept["command"]
        withheld.append("serve.command")
    for name, setting in serve.get("settings", {}).items():
        variables = [f"{variable}={value}" for variable, value in setting.get("env", {}).items()]
        if any(map(_is_private, (*setting.get("arguments", ()), *variables))):
            withheld.append(f"serve.settings.{name}")
        else:
            kept["settings"][name] = {**setting, "reason": redact(setting["reason"])}
    return kept


def _portable_install(install: Mapping[str, Any], withheld: list[str]) -> dict[str, Any]:
    kept = dict(install)
    for key, reasons in install.items():
        if isinstance(reasons, dict):
            # A requirement names a URL or a file after an `@`.
            kept[key] = {need: redact(reason) for need, reason in reasons.items() if "@" not in need}
            withheld += [f"install.{key}.{need.partition('@')[0].strip()}" for need in reasons if "@" in need]
    return kept


def _is_private(word: str) -> bool:
    flag = word.partition("=")[0].replace("_", "-")
    abbreviates_key = len(flag) > len("--a") and any(option.startswith(flag) for option in _KEY_OPTIONS)
    return abbreviates_key or bool(_SECRET.search(word) or _PLACE.search(word))
