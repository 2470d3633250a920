"""A server's settings, and the options on its command line."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from rocbuild.findings import Finding
from rocbuild.guard.rocbuild_guard.spelling import abbreviates

Options = Sequence[tuple[str, str]]
"""Each option with its value, in the order given."""
_OPTION = re.compile(r"(--?[A-Za-z][\w-]*)(?:[.\w-]*=(.*)|\..*)?", re.DOTALL)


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


def options_in(arguments: Sequence[str]) -> Options:
    """Spelled one way: `--a_b` and `--no-a-b` are `--a-b`, and `-O3` is `-O`."""
    options = []
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if match := _OPTION.fullmatch(word):
            name = (
                match[1][:2] if match[1][1].isupper() else re.sub("^--no-", "--", match[1].replace("_", "-"))
            )
            options.append((name, following if match[2] is None else match[2]))
    return options


def value_of(options: Options, option: str, short: str = "") -> str | None:
    """The last that is given, under any abbreviation."""
    values = [value for name, value in options if name == short or abbreviates(name, option)]
    return values[-1] if values else None
