"""A server that is about to start, its settings, and the options on its command line."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rocbuild.findings import Finding
from rocbuild.host.cards import Card
from rocbuild.host.python import PythonFacts
from rocbuild.wheels.engine import InstalledEngine

_OPTION = re.compile(r"(--?[A-Za-z][\w-]*)(?:[.\w-]*=(.*)|\..*)?", re.DOTALL)


@dataclass(frozen=True)
class Server:
    model: str
    engine: InstalledEngine
    python: PythonFacts
    arch: str
    """Or the product's name, where the user gave one and the machine has no such card."""
    cards: tuple[Card, ...]
    options: Mapping[str, str]
    """The user's own."""


@dataclass(frozen=True)
class Setting:
    reason: str
    arguments: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    unless: tuple[str, ...] = ()
    """Other options and variables by which the user decides the same thing."""
    fixed: bool = False
    """It holds even against the user's variables."""
    resolves: Finding | None = None
    """The finding that asks for it."""

    @property
    def names(self) -> set[str]:
        return {*dict(options_in(self.arguments)), *self.env, *self.unless}


def layered(first: Sequence[Setting], others: Iterable[Setting]) -> list[Setting]:
    """The first, and those of the others that decide something else."""
    taken = {name for setting in first for name in setting.names}
    return [*first, *(each for each in others if not each.names & taken)]


def arguments_of(settings: Iterable[Setting]) -> list[str]:
    return [word for setting in settings for word in setting.arguments]


def variables_of(settings: Iterable[Setting]) -> dict[str, str]:
    return {name: value for setting in settings for name, value in setting.env.items()}


def options_in(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each option with its value, spelled one way: `--a_b` and `--no-a-b` are `--a-b`, and `-O3` is `-O`."""
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if match := _OPTION.fullmatch(word):
            name = re.sub("^--no-", "--", match[1].replace("_", "-"))
            yield name[:2] if name[1].isupper() else name, following if match[2] is None else match[2]


def latest(given: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Each option's last value, in the order in which those were given."""
    options: dict[str, str] = {}
    for name, value in given:
        options.pop(name, None)
        options[name] = value
    return options


def value_of(options: Mapping[str, str], option: str, short: str = "") -> str | None:
    """The last that is given, under any abbreviation."""
    names = [name for name in options if name == short or (len(name) > 3 and option.startswith(name))]
    return options[names[-1]] if names else None
