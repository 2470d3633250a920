"""The options and variables that an engine's server gets on a card, and reading the user's own."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import yaml

from rocbuild.base.schema import read_text
from rocbuild.catalog.arches import gpu
from rocbuild.catalog.profile import Profile, ServeSetting
from rocbuild.deploy.site.rocbuild_guard.policy import Policy
from rocbuild.deploy.site.rocbuild_guard.spelling import abbreviates
from rocbuild.errors import InputError

_FLAG = re.compile(r"(--?[A-Za-z][\w-]*)(?:[.\w-]*=(.*)|\..*)?", re.DOTALL)


@dataclass(frozen=True)
class Setting:
    reason: str
    arguments: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    unless: tuple[str, ...] = ()
    """Other options and variables by which the user decides the same thing."""
    fixed: bool = False
    """It holds even against the user's variables."""

    @property
    def names(self) -> set[str]:
        return {*read_flags(self.arguments), *self.env, *self.unless}


def choose(profile: Profile, arch: str, packages: Collection[str], emulated: bool = False) -> list[Setting]:
    """The profile's settings for a card, in an environment that holds those packages."""
    return [
        Setting(each.reason, each.arguments, _prefixed(each.env, profile), each.unless)
        for each in profile.serve.settings.values()
        if _applies(each, arch, packages, emulated)
    ]


def arguments_of(settings: Sequence[Setting]) -> list[str]:
    return [word for setting in settings for word in setting.arguments]


def variables_of(settings: Sequence[Setting]) -> dict[str, str]:
    return {name: value for setting in settings for name, value in setting.env.items()}


def private_variables(profile: Profile) -> dict[str, str]:
    """Those that hold on any card. They keep an engine that is merely imported off the network too."""
    general = (each for each in profile.serve.settings.values() if not (each.archs or each.card or each.has))
    variables = {name: value for each in general for name, value in _prefixed(each.env, profile).items()}
    return variables | Policy(profile.build.variable_prefix, {}).loopback_variables


def read_flags(arguments: Sequence[str]) -> dict[str, str]:
    """Each option with its value, spelled one way. The engines take `--a_b` for `--a-b`, and a YAML file."""
    given = []
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if match := _FLAG.fullmatch(word):
            given.append((_spelled(match[1]), following if match[2] is None else match[2]))
    if (file := dict(given).get("--config")) is not None:
        given = [*_from_file(Path(file)), *given]
    flags: dict[str, str] = {}
    for flag, value in given:
        flags.pop(flag, None)  # so that the last to be given comes last
        flags[flag] = value
    return flags


def value_of(flags: Mapping[str, str], option: str, short: str = "") -> str | None:
    """The last that is given, under any abbreviation."""
    return next(
        (flags[flag] for flag in reversed([*flags]) if flag == short or abbreviates(flag, option)), None
    )


def as_engine_reads(arguments: Sequence[str]) -> list[str]:
    """The engines accept `--config=FILE`, and then never open the file."""
    split = (word.split("=", 1) if word.startswith("--config=") else [word] for word in arguments)
    return [word for words in split for word in words]


def _spelled(flag: str) -> str:
    return "-O" if flag.startswith("-O") else re.sub("^--no-", "--", flag.replace("_", "-"))


def _from_file(path: Path) -> Iterator[tuple[str, str]]:
    try:
        options = yaml.safe_load(read_text(path)) or {}
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a key.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path} is not valid YAML, at line {line}.") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(options, dict):
        raise InputError(f"{path} is not a table of the engine's options.")
    for name, value in options.items():
        first = value[0] if isinstance(value, list) and value else value
        yield _spelled(f"--{name}"), "" if isinstance(first, dict | list | bool) else str(first)


def _applies(setting: ServeSetting, arch: str, packages: Collection[str], emulated: bool) -> bool:
    card = gpu(arch)
    facts = {**dict(card), "emulated": emulated}
    return (
        any(fnmatchcase(card.name, pattern) for pattern in setting.archs or ["*"])
        and all(facts[key] == value for key, value in setting.card.items())
        and all((name in packages) == wanted for name, wanted in setting.has.items())
    )


def _prefixed(env: Mapping[str, str], profile: Profile) -> dict[str, str]:
    return {name.replace("{prefix}", profile.build.variable_prefix): value for name, value in env.items()}
