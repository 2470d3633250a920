"""`rocbuild index`"""

from pathlib import Path
from typing import Annotated

import typer

from rocbuild.cli import output
from rocbuild.errors import InputError
from rocbuild.publish.site import write_site


def command(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A folder of wheels, at any depth.")],
    as_json: output.JsonFlag = False,
) -> None:
    """Write a static package index into a folder of wheels, split by ROCm, torch and arch."""
    if not folder:  # An unset shell variable must not stand for the current folder.
        raise InputError("DIR is empty.", fix="Name the folder that holds the wheels.")
    site = write_site(Path(folder))
    if as_json:
        indexes = {path: [wheel.path for wheel in wheels] for path, wheels in site.indexes.items()}
        output.json_object({"ok": True, "indexes": indexes, "findings": site.findings})
        return
    output.findings(site.findings, err=True)
    rows = [(path, wheel.path.name) for path, wheels in site.indexes.items() for wheel in wheels]
    output.table(rows, header=("Index", "Wheel"))
    output.line(
        f"\nServe {folder} at some URL, then: pip install --extra-index-url URL/{rows[0][0]}/ NAME==VERSION"
    )
