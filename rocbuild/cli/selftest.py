"""`rocbuild selftest`: run the installed engine's core ops on the card."""

from pathlib import Path
from typing import Annotated

import typer

from rocbuild.base.errors import CheckError, InputError, UnavailableError
from rocbuild.base.progress import Progress
from rocbuild.cli import output
from rocbuild.host.python import probe_python
from rocbuild.selftest import DEFAULT_TIMEOUT, Outcome, Report, selftest

_MAX_TIMEOUT = 86400


def command(
    engine: Annotated[
        str | None,
        typer.Argument(
            metavar="[ENGINE]", help="A profile or distribution name; by default the one installed."
        ),
    ] = None,
    python: Annotated[Path | None, typer.Option(help="The Python that has the engine.")] = None,
    card: Annotated[int, typer.Option(min=0, max=127, help="The card's number, as torch counts them.")] = 0,
    op: Annotated[list[str] | None, typer.Option(help="Only this op (repeatable, globs allowed).")] = None,
    timeout: Annotated[float, typer.Option(help="The seconds that each op may take.")] = DEFAULT_TIMEOUT,
    as_json: output.JsonFlag = False,
) -> None:
    """Run the installed engine's core ops on the card, and print a report to paste into a bug."""
    if not 0 < timeout <= _MAX_TIMEOUT:
        raise InputError(f"--timeout must be more than 0 and at most {_MAX_TIMEOUT} seconds.")
    report = selftest(
        probe_python(python), engine, only=op or (), device=f"cuda:{card}", timeout=timeout, progress=_Lines()
    )
    if as_json:
        output.json_object(_fields(report))
    else:
        _render(report)
    if not report.ok:
        raise typer.Exit(CheckError.exit_code if report.on_card else UnavailableError.exit_code)


class _Lines(Progress):
    """Names each op before it starts, since a bad kernel can take the whole machine down."""

    def advance(self, done: int, total: int, label: str, seconds_left: float | None = None) -> None:
        output.line(f"[{done + 1}/{total}] {label}", err=True)


def _fields(report: Report) -> dict[str, object]:
    return {
        "ok": report.ok,
        "ran": bool(report.outcomes),
        "complete": report.complete,
        "setup": report.setup,
        "ops": [
            {"op": o.op, "status": o.status, "fallback": o.fallback, "error": o.error}
            for o in report.outcomes
        ],
        "findings": report.findings,
    }


def _render(report: Report) -> None:
    output.table(report.setup.items())
    output.line()
    if report.outcomes:
        output.table(map(_row, report.outcomes), header=("Op", "Result", "Detail"))
        output.line()
    output.findings(report.findings)
    output.line(_verdict(report), bold=True)


def _row(outcome: Outcome) -> tuple[str, str, str]:
    details = (
        "" if outcome.error is None else f"error {outcome.error:.1e}",
        outcome.finding.kind if outcome.finding else "",
        "PyTorch fallback" if outcome.fallback else "",
    )
    return outcome.op, outcome.status, ", ".join(filter(None, details))


def _verdict(report: Report) -> str:
    if not report.outcomes:
        return "selftest could not run: no op was checked."
    statuses = dict.fromkeys(outcome.status for outcome in report.outcomes)
    counts = ", ".join(f"{report.count(status)} {status}" for status in statuses)
    return f"selftest {'passed' if report.ok else 'did not pass'}: {counts}."
