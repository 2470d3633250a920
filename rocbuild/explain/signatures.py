"""The format of `faults.toml`: how each fault shows in a log."""

import re
import string
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from rocbuild.base.resources import data_file
from rocbuild.base.schema import Model, Strings, load
from rocbuild.explain.kinds import kinds
from rocbuild.findings import Severity

# A space, or something in which a space must stay: an escape, a class, a look-behind, a repeated space.
_SPACE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?<[=!][^)]*\)| [?*+{]| ")


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """There are more patterns than the `re` module keeps."""
    return re.compile(pattern)


@cache
def any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(patterns) or "(?!)")


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _prepared(pattern: str) -> str:
    """The pattern, checked, with each space standing for any white space."""
    prepared = _SPACE.sub(lambda found: r"\s{1,40}+" if found[0] == " " else found[0], pattern)
    try:
        compiled(prepared)
    except re.error as error:
        raise ValueError(f"{pattern} is not a regular expression: {error.msg}") from error
    return prepared


Patterns = Annotated[Strings, AfterValidator(lambda patterns: tuple(map(_prepared, patterns)))]
Check = Literal["integrated", "discrete", "right-product", "wrong-product", "outside-prompt"]
FAILURE, REASON = "failure", "reason"
"""The clues that any error is, and one that does more than pass a failure on."""


class Clue(Model):
    match: Patterns
    """Regular expressions, of which any may match."""
    wording: str | None = None
    """A list of the tools' ways of saying one thing, which adds to `match`."""
    names: Strings = ()
    """What stands for NAME in that wording."""
    check: Check | None = None
    """A further test of the match, from checks.py."""
    last: bool = False
    """Its last match counts, not its first."""


class Signature(Clue):
    kind: str
    message: str
    """May name the groups that every pattern captures, as in `{symbol}`."""
    fix: str = ""
    """Replaces the kind's usual fix."""
    severity: Severity = "error"
    needs: Strings = ()
    """Clues that must all be somewhere in the log."""
    unless: Strings = ()
    """Clues of which none may be."""
    weak: bool = False
    """Other faults cause the same message, so whatever else is found comes first."""
    last_resort: bool = False
    """Runs that are well, or fail for another reason, print it too. Reported only if nothing else is."""
    root: bool = False
    """Tried only on the root failure, with its notes and its chain, and so may be worded loosely."""
    component: Strings = ()
    """Components of which one must have a part in that failure."""
    until: Strings = ()
    """Clues of which none may come later in the log."""
    source: str = ""
    """The program that prints the message."""
    confirmed: bool = True
    """False when the message makes this cause likely but does not prove it."""
    workaround: str = ""
    """The entry of `models.toml` that `check-model` tries against it."""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.kind not in kinds():
            raise ValueError(f"the kind `{self.kind}` is not in kinds.toml")
        for _, name, _, _ in string.Formatter().parse(self.message + self.fix):
            if name is not None and not all(name in compiled(one).groupindex for one in self.match):
                raise ValueError(f"not every pattern captures `{name}`")
        return self


class FaultCase(Model):
    """Circumstances in which a kind of fault has another meaning or another fix."""

    kinds: Strings
    component: Strings = ()
    """Components of which one must have a part in the failure."""
    raiser: str = ""
    """The component that must have raised it."""
    match: Patterns = ()
    """Patterns of which one must match its message or a frame."""
    needs: Strings = ()
    unless: Strings = ()
    kind: str = ""
    message: str = ""
    fix: str
    workaround: str = ""
    """The entry of `models.toml` that `check-model` tries against it."""


class Faults(Model):
    asides: Patterns
    """What introduces the trouble of an optional part. No signature counts directly after it."""
    wordings: dict[str, Strings]
    clues: dict[str, Clue]
    signatures: tuple[Signature, ...]
    cases: tuple[FaultCase, ...] = ()
    """The first that applies counts."""

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, data: dict[str, Any]) -> dict[str, Any]:
        wordings = data.get("wordings", {})
        for rule in (*data.get("clues", {}).values(), *data.get("signatures", ())):
            if "wording" in rule:
                if rule["wording"] not in wordings or not rule.get("names"):
                    raise ValueError(f"the wording `{rule['wording']}` is unknown, or is given no names")
                names = "|".join(_listed(rule["names"]))
                forms = [form.replace("NAME", names) for form in wordings[rule["wording"]]]
                rule["match"] = [*forms, *_listed(rule.get("match", []))]
        return data

    @model_validator(mode="after")
    def _check_clues(self) -> Self:
        named = {name for rule in self.signatures for name in (*rule.needs, *rule.unless, *rule.until)}
        named |= {name for case in self.cases for name in (*case.needs, *case.unless)}
        if unknown := sorted(named - {FAILURE, REASON, *self.clues}):
            raise ValueError(f"no clue is named `{unknown[0]}`")
        return self


@cache
def faults() -> Faults:
    return load(Faults, data_file("faults.toml"))
