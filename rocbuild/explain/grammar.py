"""The format of `logs.toml`: what announces a failure, and whose code a frame is in."""

from functools import cache
from typing import Literal

from rocbuild.base.resources import data_file
from rocbuild.base.schema import Model, load
from rocbuild.explain.signatures import Patterns

Form = Literal["exception", "traceback", "diagnostic", "crash", "message", "line"]
Standing = Literal["fatal", "error", "cut-short", "passed-on", "told", "hint", "minor"]
"""How likely a failure is to be the root, the likeliest first.

`cut-short` is a traceback without its exception, `told` a bug report's own words, and `hint` a line
that sound runs print too.
"""


class Shape(Model):
    match: Patterns
    """The words that announce it."""
    form: Form
    """How the lines around them are read."""
    standing: Standing = "fatal"
    in_warnings: bool = False
    """It counts even in a line that is logged as a warning."""
    kind: str = "unrecognised"
    message: str = "No known fault matches. This is the root error."
    step: str = ""
    """The next diagnostic step. Without one, the kind's fix, or for `unrecognised` the component's step."""


class Component(Model):
    name: str
    says: Patterns = ()
    """Words by which a message shows that it comes from here."""
    frames: Patterns = ()
    """Its paths and symbols."""
    step: str
    """The next diagnostic step for a failure that it raises."""
    general: bool = False
    """Faults of every sort surface in it, so any other advice comes before its step."""
    avoid: str = ""
    """How to do without it. Given whenever it has a part in a failure that nothing explains."""


class Feature(Model):
    """A part of the engine that a setting turns off or replaces."""

    name: str
    frames: Patterns = ()
    """Its paths and functions."""
    clue: str = ""
    """The clue, in `faults.toml`, that it is in use. That counts where the frames show no feature."""
    avoid: str


class Grammar(Model):
    consequences: Patterns
    """Errors that only say that something else failed."""
    harmless: Patterns
    """Lines that look like errors and are not."""
    minor: Patterns
    """Errors that a process survives, or meets as it shuts down."""
    handled: Patterns
    """Exceptions that code catches as a matter of course: the next in the chain says more."""
    boilerplate: Patterns
    """Words that a tool adds to every error."""
    continuations: Patterns
    """Lines that go on with the message above them, though they are not indented."""
    remedies: Patterns
    """How a sentence of an error begins if it says what to do."""
    conduits: Patterns
    """Frames that only pass a call on."""
    foreign_paths: Patterns
    """Source files that belong to the toolchain or to torch, not to the engine."""
    step_without_cause: str
    """What to do when a log holds only consequences."""
    shapes: tuple[Shape, ...]
    """Of two on one line, the earlier counts."""
    components: dict[str, Component]
    """Of two that match, the earlier counts."""
    features: tuple[Feature, ...]
    """Likewise."""


@cache
def grammar() -> Grammar:
    return load(Grammar, data_file("logs.toml"))
