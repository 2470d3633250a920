"""The commands. Each is the function `command` in the module of its name, imported only when it is used."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer
from typer.core import TyperGroup
from typer.main import get_command

from rocbuild import __version__
from rocbuild.base.resources import profile_names
from rocbuild.base.text import did_you_mean
from rocbuild.cli import output
from rocbuild.cli.heartbeat import heartbeat
from rocbuild.errors import InputError

if TYPE_CHECKING:
    from typer._click import Command, Context

COMMANDS = {
    "build": "Build, verify and write wheels. `rocbuild PROFILE` is short for this.",
    "install": "Make a folder a locked, checked environment for an engine.",
    "serve": "Start the installed engine's server, with the card's settings.",
    "image": "Make a container image of an installed engine.",
    "plan": "Show what a build would do, and why.",
    "env": "Print the resolved variables as shell exports.",
    "verify": "Check that wheels or an install hold the ops and GPU code.",
    "doctor": "Check that this machine can build, and can run.",
    "explain": "Name the root cause in a build or server log.",
    "check-model": "Say whether a model will run on a card.",
    "selftest": "Run an engine's ops on the card, or with no card in the emulator.",
    "profiles": "List the bundled profiles.",
    "arches": "List the known GPUs.",
    "patches": "List the patches that apply to a source, and why.",
    "cache": "Show or prune what rocbuild keeps.",
    "matrix": "Print a CI job matrix.",
    "index": "Write a static package index for a folder of wheels.",
}
_DOING = {
    **dict.fromkeys(("plan", "env", "patches", "matrix"), "Reading the source"),
    **dict.fromkeys(("check-model", "serve"), "Checking the model"),
    "verify": "Verifying",
    "doctor": "Checking this machine",
    "explain": "Reading the log",
}


def application() -> Command:
    """The top command. It lists the others without importing them, which keeps `--help` quick."""
    app = typer.Typer(
        cls=_Commands,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_root)
    offered = profile_names() if "_ROCBUILD_COMPLETE" in os.environ else ()
    for name, summary in (COMMANDS | {name: f"Build {name}." for name in offered}).items():
        app.command(name, short_help=summary)(lambda: None)
    return get_command(app)


def function_of(name: str) -> Callable[..., object]:
    module = importlib.import_module(f"{__package__}.{name.replace('-', '_')}")
    return module.command  # type: ignore[no-any-return]


def load_command(name: str) -> Command:
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(name)(function_of(name))
    return get_command(app)


class _Commands(TyperGroup):
    """Running and shell completion both come through here, so both know the short form of `build`."""

    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        if _means_build(args):
            if not ctx.resilient_parsing:
                _check_first_word(args[0])
            args = ["build", *args]
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Context, args: list[str]) -> tuple[str | None, Command | None, list[str]]:
        if args[0] not in COMMANDS:
            raise InputError(f"Unknown command `{args[0]}`.", fix="See rocbuild --help.")
        heartbeat.name(_DOING.get(args[0], "Working"))
        return args[0], load_command(args[0]), args[1:]


def _means_build(args: list[str]) -> bool:
    """`vllm --arch 906` does, and so do `--arch 906 vllm` and `--version 0.7.3 vllm`."""
    if not args or not args[0].startswith("-"):
        return bool(args) and args[0] not in COMMANDS
    words = [word for word in args if not word.startswith("-")]
    return bool(words) and words[0] not in COMMANDS and not args[0].endswith("-completion")


def _check_first_word(word: str) -> None:
    """A mistyped command would otherwise be reported as a build with the wrong options."""
    is_file = "/" in word or "." in word or os.path.isfile(word)  # noqa: PTH113 (Path raises for a long name)
    if not (word.startswith("-") or is_file or word.lower() in profile_names()):
        from rocbuild.catalog.profiles import refuse_untried  # slow to import

        refuse_untried(word)
        hint = did_you_mean(word, [*COMMANDS, *profile_names()])
        raise InputError(
            f"Unknown command or profile `{word}`. {hint}".rstrip(),
            fix=f"See rocbuild --help. A profile is one of {', '.join(profile_names())}, or a TOML file.",
        )


def _show_version(wanted: bool) -> None:
    if wanted:
        output.line(f"rocbuild {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show rocbuild's version.", callback=_show_version)
    ] = False,
) -> None:
    """Build and verify inference engines for AMD GPUs: rocbuild aphrodite --arch gfx906"""
