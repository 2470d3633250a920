"""`rocbuild explain`: the root cause in a log."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rocbuild.cli import output
from rocbuild.cli.heartbeat import heartbeat
from rocbuild.explain import explain_file, explain_stream


def command(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A build or server log; - is standard input.")],
    as_json: output.JsonFlag = False,
) -> None:
    """Name the root cause in a build or server log, quote its line, and give the fix."""
    if log == "-":
        heartbeat.name("")  # The wait is the user's, or another program's.
    findings = explain_stream(sys.stdin.buffer, "standard input") if log == "-" else explain_file(Path(log))
    if as_json:
        output.json_object({"findings": findings})
    elif findings:
        output.findings(findings)
    else:
        output.line("No known fault matches, and the log shows no error.")
