"""`rocbuild profiles`: the bundled profiles, or one profile with its parents merged in."""

from typing import Annotated

import tomli_w
import typer

from rocbuild.base.resources import profile_names
from rocbuild.base.versions import parse_version
from rocbuild.catalog.profiles import for_release, load_profile
from rocbuild.cli import output
from rocbuild.cli.options import complete_profile
from rocbuild.errors import InputError


def command(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[PROFILE]",
            help="Check this profile, and print it in full.",
            autocompletion=complete_profile,
        ),
    ] = None,
    version: Annotated[
        str | None, typer.Option("--version", metavar="V", help="Apply the settings for this release.")
    ] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """List the bundled profiles, or print one with its parents merged in."""
    if version is not None and (name is None or parse_version(version) is None):
        raise InputError(
            "--version needs a profile and a release.", fix="rocbuild profiles vllm --version 0.7.3"
        )
    if name is None:
        _list(as_json)
        return
    profile = for_release(load_profile(name), version) if version else load_profile(name)
    settings = profile.model_dump(mode="json", exclude_unset=True)
    if as_json:
        output.json_object({"profile": settings, "files": [layer.path for layer in profile.layers]})
    else:
        output.line(tomli_w.dumps(settings).rstrip())


def _list(as_json: bool) -> None:
    rows = [
        {
            "name": name,
            "package": profile.source.package,
            "releases": profile.source.versions,
            "description": profile.description,
        }
        for name, profile in zip(profile_names(), map(load_profile, profile_names()), strict=True)
    ]
    if as_json:
        output.json_object({"profiles": rows})
    else:
        output.table(
            [list(row.values()) for row in rows], header=("Name", "Package", "Releases", "Description")
        )
