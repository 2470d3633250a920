"""Finding profiles, and merging them with their parents and their releases."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from rocbuild.base.arch import Arch
from rocbuild.base.resources import bundled, data_file, profile_names
from rocbuild.base.schema import read_toml, validate
from rocbuild.base.text import did_you_mean
from rocbuild.base.versions import in_range
from rocbuild.catalog.profile import Layer, Profile
from rocbuild.errors import InputError

MAX_PARENTS = 32

_APPENDING = {("releases",), ("ops", "optional"), ("ops", "aborting"), ("build", "patches")}
_PATCH_SUFFIXES = (".toml", ".patch", ".diff")


def load_profile(name_or_path: str | Path) -> Profile:
    """A bundled profile by name, or a file. Its parents are merged in; its releases are not yet."""
    path = _locate(os.fspath(name_or_path), None)
    layers: dict[Path, Layer] = {}
    _read_layers(path, (), layers)
    profile = _combine(tuple(layers.values()))
    return profile if profile.name else profile.model_copy(update={"name": path.stem})


def for_release(profile: Profile, version: str, archs: Sequence[str] = ()) -> Profile:
    """Apply the `releases` entries that match. A file's own settings outrank its parents' entries."""
    layers = profile.layers or (Layer(Path(profile.name), False, profile.model_dump(exclude_unset=True)),)
    applied = tuple(
        replace(layer, data=_at_release(layer.data, version, archs), unmerged=layer.unmerged or layer.data)
        for layer in layers
    )
    return _combine(applied).model_copy(update={"name": profile.name})


def from_layers(name: str, parts: Sequence[str | Mapping[str, Any]], origin: str) -> Profile:
    """From bundled profiles' names and tables of settings, parents first. No file of the user's is read."""
    layers: dict[Path, Layer] = {}
    for number, part in enumerate((*parts, {"name": name})):
        if not isinstance(part, str):
            data = validate(Profile, part, origin).model_dump(exclude_unset=True, exclude={"extends"})
            layers[Path(str(number))] = Layer(Path(origin), False, data)
        elif part in profile_names():
            _read_layers(_locate(part, None), (), layers)
        else:
            raise InputError(f"{origin} extends `{part}`, which is not bundled.", fix="Upgrade rocbuild.")
    return _combine(tuple(layers.values()))


def overridden(profile: Profile, flag: str, **build: object) -> Profile:
    """A flag's `[build]` settings, as a last file of the user's that is named after the flag."""
    data = validate(Profile, {"build": build}, flag).model_dump(exclude_unset=True)
    merged = _combine((*profile.layers, Layer(Path(flag), False, data)))
    return merged.model_copy(update={"name": profile.name})


@cache
def bundled_profiles() -> tuple[Profile, ...]:
    return tuple(map(load_profile, profile_names()))


def profile_for_distribution(name: str) -> Profile | None:
    """The bundled profile of the engine that a distribution belongs to."""
    for profile in bundled_profiles():
        if canonicalize_name(name) in map(canonicalize_name, profile.distributions):
            return profile
    return None


def split_patches(patches: Sequence[str]) -> tuple[tuple[str, ...], tuple[Path, ...]]:
    """A profile's `patches`, as bundled ids and as files."""
    return tuple(p for p in patches if not _is_file(p)), tuple(Path(p) for p in patches if _is_file(p))


def _is_file(entry: str) -> bool:
    return "/" in entry or entry.lower().endswith(_PATCH_SUFFIXES)


def untried_packages() -> dict[str, Any]:
    return read_toml(data_file("untried.toml"))


def refuse_untried(name: str) -> None:
    for package in (each for each in untried_packages().values() if canonicalize_name(name) in each["names"]):
        raise InputError(
            f"There is no profile for {name}: {package['why']}. Building it from git is untried.",
            fix="To try, write a profile as docs/profiles.md describes, then run: "
            f"rocbuild ./PROFILE.toml --source {package['git']} --ref TAG --arch ARCH",
        )


def _locate(reference: str, parent: Path | None) -> Path:
    if reference.lower() in profile_names():
        return bundled("profiles") / f"{reference.lower()}.toml"
    path = _beside(parent, reference) if parent else Path(reference)
    if os.path.exists(path) and not path.is_dir():  # noqa: PTH110 (Path.exists raises for an overlong name)
        return path
    where = f"{parent}: `extends`: " if parent else ""
    if _is_file(reference):
        raise InputError(f"{where}There is no profile file at {path}.")
    refuse_untried(reference)
    raise InputError(
        f"{where}Unknown profile `{reference}`. {did_you_mean(reference, profile_names())}".rstrip(),
        fix=f"Name one of {', '.join(profile_names())}, or a TOML file.",
    )


def _beside(file: Path, reference: str) -> Path:
    return file.resolve().parent / os.path.expanduser(reference)  # noqa: PTH111 (that raises for `~nobody`)


def _read_layers(path: Path, children: tuple[Path, ...], layers: dict[Path, Layer]) -> None:
    """Add a file after its parents. A parent that is reached twice counts once."""
    real = path.resolve()
    if real in children:
        cycle = " -> ".join(each.name for each in (*children[children.index(real) :], real))
        raise InputError(f"{path} extends itself: {cycle}.")
    if len(children) + len(layers) > MAX_PARENTS:
        raise InputError(f"{path}: a profile can have at most {MAX_PARENTS} parents.")
    if real in layers:
        return
    own = validate(Profile, read_toml(path), path)
    if not own.model_fields_set:
        raise InputError(f"{path} is empty.", fix='The smallest profile is one line: extends = "vllm"')
    for reference in own.extends:
        _read_layers(_locate(reference, path), (*children, real), layers)
    data = own.model_dump(exclude_unset=True, exclude={"extends"})
    _anchor_paths(data, path)
    layers[real] = Layer(path, real.is_relative_to(bundled("profiles").resolve()), data)


def _anchor_paths(data: dict[str, Any], file: Path) -> None:
    if data.get("source", {}).get("path"):
        data["source"]["path"] = str(_beside(file, data["source"]["path"]))
    if data.get("source", {}).get("git", "").startswith((".", "~")):
        data["source"]["git"] = str(_beside(file, data["source"]["git"]))
    for table in (data, *data.get("releases", ())):
        if patches := table.get("build", {}).get("patches"):
            table["build"]["patches"] = tuple(str(_beside(file, p)) if _is_file(p) else p for p in patches)


def _at_release(data: Mapping[str, Any], version: str, archs: Sequence[str]) -> dict[str, Any]:
    merged = {key: value for key, value in data.items() if key != "releases"}
    for release in data.get("releases", ()):
        settings = dict(release)
        versions, globs = settings.pop("versions"), settings.pop("archs", ())
        served = [Arch(arch).matches(globs) for arch in archs]
        if in_range(version, versions) and (not globs or (served and all(served))):
            merged = _merge(merged, settings)
    return merged


def _combine(layers: tuple[Layer, ...]) -> Profile:
    data: dict[str, Any] = {}
    for layer in layers:
        if "source" in data:
            data["source"] = _inherited_source(data["source"], layer.data.get("source", {}))
        data = _merge(data, layer.data)
    return validate(Profile, data, layers[-1].path).with_layers(layers)


def _inherited_source(parent: Mapping[str, Any], own: Mapping[str, Any]) -> Mapping[str, Any]:
    """A fork's profile must not fetch its parent's source."""
    if own.get("package"):
        if parent.get("package", own["package"]) != own["package"]:
            return {}  # Under another name it shares neither archives nor version numbers.
        return {key: value for key, value in parent.items() if key not in ("path", "ref")}
    if own.get("git") and own["git"] != parent.get("git"):
        return {key: value for key, value in parent.items() if key == "versions"}
    return parent


def _merge(base: Mapping[str, Any], over: Mapping[str, Any], key: tuple[str, ...] = ()) -> dict[str, Any]:
    merged = dict(base)
    for name, value in over.items():
        if isinstance(value, dict) and name in base:
            merged[name] = _merge(base[name], value, (*key, name))
        elif (*key, name) in _APPENDING:
            before = tuple(base.get(name, ()))
            merged[name] = (*before, *(item for item in value if item not in before))
        else:
            merged[name] = value
    return merged
