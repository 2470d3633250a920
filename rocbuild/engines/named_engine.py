"""The engine that `check-model`'s options name: a published release, some wheels, or an install."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rocbuild.base.versions import parse_version
from rocbuild.catalog.profiles import load_profile, profile_for_distribution
from rocbuild.errors import InputError
from rocbuild.host.python import PythonFacts
from rocbuild.wheels.distribution import Distribution, wheels_in
from rocbuild.wheels.engine import InstalledEngine, engine_of, find_engine

_FIX = "Pass --engine NAME==VERSION, as in vllm==0.7.3."


def named_engine(text: str, wheels: Sequence[Path], python: PythonFacts | None) -> InstalledEngine:
    """`text` is `NAME==VERSION`. A build says which engine it is, so with one either part may be left out."""
    name, _, given = (part.strip() for part in text.partition("=="))
    if text and (not name or re.search("[<>=~!]", name)):
        raise InputError(f"--engine takes NAME==VERSION, such as vllm==0.7.3, not `{text}`.")
    parsed = parse_version(given)
    version = parsed.public if parsed else ""
    if given and not version:
        raise InputError(f"`{given}` is not a version.", fix=_FIX)
    if wheels:
        engine = engine_of(
            Distribution.in_wheel(wheel) for path in wheels for wheel in wheels_in(path) or [path]
        )
    elif python:
        engine = find_engine(python, name or None)
    elif version:
        return InstalledEngine((), profile_for_distribution(name) or load_profile(name), version, archs=())
    else:
        raise InputError("The engine's release is not named.", fix=f"{_FIX} Or pass --wheel or --python.")
    named = engine
    if wheels and name:
        named = engine_of(engine.distributions, profile_for_distribution(name) or load_profile(name))
    if engine.unmerged is None:
        if named.unmerged is None:
            raise InputError("The build does not name a known engine and release.", fix=_FIX)
        # A fork under a name and with version numbers of its own: --engine says whose rules it follows.
        return replace(named, version=version or named.version)
    is_other_release = version and parse_version(version) != parse_version(engine.version)
    if named.profile.name != engine.profile.name or is_other_release:
        raise InputError(
            f"The build is {engine.profile.name} {engine.version}, which is not what --engine names.",
            fix="Leave --engine out, or name the build of that release.",
        )
    return named
