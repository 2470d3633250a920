"""`rocbuild serve`"""

import os
import signal
import sys
from contextlib import nullcontext
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated

from typer import Argument, Option

from rocbuild.base import process
from rocbuild.base.text import redact_variables
from rocbuild.cli import output
from rocbuild.cli.heartbeat import heartbeat
from rocbuild.cli.progress import reporting
from rocbuild.deploy.access import as_typed
from rocbuild.deploy.serve import Launch, ServeRequest, holding, prepare
from rocbuild.emulator.host import journal
from rocbuild.errors import CheckError, InputError, StoppedError
from rocbuild.guard.rocbuild_guard.spelling import without_secrets
from rocbuild.store import Store

_COLUMN = 48


def command(
    model: Annotated[str, Argument(help="A model's folder, or a Hugging Face id: OWNER/NAME[@REVISION].")],
    arguments: Annotated[
        list[str] | None, Argument(metavar="[-- ENGINE_ARGS]", help="The engine's own options, which win.")
    ] = None,
    python: Annotated[
        Path | None,
        Option(
            metavar="PATH", help="The folder that `install` made, or a Python; by default the active one."
        ),
    ] = None,
    arch: Annotated[
        str | None,
        Option(metavar="CARD", help="The card to run on; by default the one that the build is for."),
    ] = None,
    engine: Annotated[
        str | None, Option(metavar="PROFILE", help="The engine, where several or a fork are installed.")
    ] = None,
    no_check: Annotated[bool, Option("--no-check", help="Start without checking the model.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the command, and do not run it.")] = False,
    emulate: Annotated[
        bool, Option("--emulate", help="With no card: run the kernels on the CPU, and count their launches.")
    ] = False,
    open_access: Annotated[
        bool,
        Option("--open-access", help="Allow a --host beyond loopback with no key, and workers elsewhere."),
    ] = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Check a model, then become the engine's own server, with the settings that this card needs."""
    if as_json and not dry_run:
        raise InputError("--json needs --dry-run: a running server's output is its own.")
    own = tuple(arguments or ())
    request = ServeRequest(model, python, arch, own, engine, not no_check, dry_run, emulate, open_access)
    # The emulator compiles each new kernel with a toolchain in the cache.
    with Store.default().in_use() if emulate else nullcontext(), holding(request) as held:
        _serve(held, as_json)


def _serve(request: ServeRequest, as_json: bool) -> None:
    with reporting() as progress:
        launch = prepare(request, progress=progress)
    heartbeat.name("")
    if as_json:
        output.json_object(_fields(launch))
        return
    _show(launch)
    output.line(as_typed(launch.env, launch.command), err=not request.dry_run)
    if request.dry_run:
        return
    if request.emulate:
        _emulate(launch)
    else:
        sys.stderr.flush()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on.
        os.execve(launch.command[0], launch.command, os.environ | launch.env)


def _emulate(launch: Launch) -> None:
    """Stay beside the server, so as to tell what it launched once it has ended or been stopped."""
    with NamedTemporaryFile(prefix="rocbuild-journal-") as file:
        env = {**os.environ, **launch.env, journal.VARIABLE: file.name, "PYTHONUNBUFFERED": "1"}
        try:
            result = process.run(
                launch.command, env=env, on_line=lambda line: output.line(line.rstrip(), err=True)
            )
        except KeyboardInterrupt:  # That is how a server is meant to end, so there is no error to report.
            sys.exit(StoppedError.exit_code)
        finally:
            ran = journal.read_journal(Path(file.name))
            rows = [(name, str(count)) for name, count in ran.launches.most_common()]
            output.table(rows, header=("Kernel", "Emulated launches"))
            output.findings(ran.faults)
    if not result.ok or ran.faults:
        raise CheckError(f"The emulated server ended with status {result.code}.")


def _fields(launch: Launch) -> dict[str, object]:
    return {
        "command": without_secrets(launch.command),
        "env": redact_variables(launch.env),
        "settings": [
            {"arguments": without_secrets(s.arguments), "env": redact_variables(s.env), "reason": s.reason}
            for s in launch.settings
        ],
        "findings": launch.findings,
    }


def _show(launch: Launch) -> None:
    """On standard error, so that a dry run's standard output is the command alone."""
    output.findings(launch.findings, err=True)
    output.line(f"Serving with {launch.title}", bold=True, err=True)
    rows = [(as_typed(each.env, each.arguments), each.reason) for each in launch.settings]
    rows += [(as_typed(each.env, each.arguments), "not set: yours wins") for each in launch.overruled]
    width = max((len(typed) for typed, _ in rows if len(typed) <= _COLUMN), default=0)
    for typed, reason in rows:
        output.line(f"  {typed:{width}}  {reason}", err=True)
    output.line(err=True)
