"""`rocbuild image`"""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rocbuild.cli import output
from rocbuild.cli.progress import reporting
from rocbuild.deploy.image.assemble import Image, make_image
from rocbuild.guard.rocbuild_guard.policy import Policy
from rocbuild.store import Store

_CARD = "--device /dev/kfd --device /dev/dri --group-add video --ipc host"


def command(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder that rocbuild install made.")],
    base: Annotated[
        str, Option("--base", metavar="REF", help="The image to build on, such as ubuntu:24.04.")
    ],
    to: Annotated[
        str, Option("--to", metavar="REF_OR_FILE", help="REGISTRY/NAME:TAG to push, or a .tar file to write.")
    ],
    arch: Annotated[
        str | None,
        Option(
            "--arch", metavar="ARCH", help="Whose server settings to use; by default those that all share."
        ),
    ] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Make a container image of an installed engine. Needs no daemon and no root."""
    store = Store.default()
    with store.in_use(), reporting() as progress:
        image = make_image(folder.expanduser(), base, to, arch, store, progress)
    if as_json:
        output.json_object(
            {
                "ok": True,
                "digest": image.digest,
                "name": image.name,
                "base": image.base,
                "entrypoint": image.entrypoint.command,
                "findings": image.findings,
            }
        )
    else:
        _show(image)


def _show(image: Image) -> None:
    output.heading(f"Wrote {image.file}" if image.file else f"Pushed {image.name}")
    rows = [("digest", image.digest), ("base", image.base), ("starts", shlex.join(image.entrypoint.command))]
    output.table(rows, indent="  ")
    output.findings(image.findings)
    output.heading("Run with")
    if image.file:
        output.line(f"  docker load --input {shlex.quote(str(image.file))}")
    if profile := image.entrypoint.server:
        model = f"{profile.serve.model_option} /model".lstrip()
        output.line(f"  docker run {_CARD} --network host -v MODEL:/model {image.name} {model}")
        key = Policy(profile.build.variable_prefix, {}).variable("API_KEY")
        output.line(f"For other machines, or with -p, add -e {key} and --host 0.0.0.0.")
    else:
        output.line(f"  docker run {_CARD} -it {image.name}")
