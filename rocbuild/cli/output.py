"""Everything that reaches the terminal. Text is always shown as text: no markup, no escapes."""

import json
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Annotated

import typer

from rocbuild.base.text import count, printable, redact
from rocbuild.cli.heartbeat import heartbeat
from rocbuild.errors import RocbuildError
from rocbuild.findings import Finding

SCHEMA = 1
_SHOWN_ALIKE = 3
_LOSSES = {"partial-build", "left-out", "op-dropped", "op-fallback", "setting-overruled"}
_DOUBTS = {"unchecked", "patch-undecided"}
_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
VerboseFlag = Annotated[
    bool, typer.Option("-v", "--verbose", help="Show every finding, also those that call for no action.")
]


def line(text: str = "", *, err: bool = False, bold: bool = False) -> None:
    _echo(typer.style(_safe(text), bold=True) if bold else _safe(text), err)


def table(rows: Iterable[Sequence[str]], *, header: Sequence[str] = (), indent: str = "") -> None:
    """Left-aligned columns that never wrap, so that paths and commands can be copied."""
    cells = [
        [re.sub("[\n\t]", " ", _safe(cell)) for cell in row] for row in ([header, *rows] if header else rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        text = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        line((indent + text).rstrip(), bold=bool(header) and number == 0)


def heading(title: str) -> None:
    line()
    line(title, bold=True)


def labelled(rows: Iterable[tuple[str, Sequence[str]]], *, indent: str = "") -> None:
    """Each label beside the first of its lines."""
    table(
        (("" if at else label, text) for label, lines in rows for at, text in enumerate(lines)), indent=indent
    )


def verbatim(text: str) -> None:
    """For a shell, a file or a program, where every byte counts. A terminal still gets it made safe."""
    if sys.stdout.isatty():
        line(text.removesuffix("\n"))
    else:
        typer.echo(os.fsencode(text), nl=False)


def findings(found: Iterable[Finding], *, err: bool = False) -> None:
    for finding in found:
        label = typer.style(finding.severity, fg=_COLOURS[finding.severity], bold=True)
        doubt = " (unconfirmed)" if finding.confirmed is False else ""
        first, _, rest = _safe(finding.message).partition("\n")
        _echo(f"{label} [{finding.kind}] {first}{doubt}", err)
        place = ":".join(str(part) for part in (finding.file, finding.line) if part)
        details = (
            rest,
            place and (f"at {place}" if finding.file else f"at line {place}"),
            finding.quote and textwrap.indent(finding.quote, "> "),
            finding.fix and f"fix: {finding.fix}",
        )
        for detail in filter(None, details):
            line(textwrap.indent(detail, "  "), err=err)


def notable(found: Iterable[Finding], verbose: bool) -> list[Finding]:
    """What the user must act on or cannot rely on."""
    return [each for each in found if verbose or each.severity != "info" or _is_caveat(each)]


def _is_caveat(note: Finding) -> bool:
    return bool(note.fix) or note.confirmed is False or note.kind in _LOSSES | _DOUBTS


def remarks(found: Sequence[Finding], verbose: bool) -> None:
    """The findings with which a command ends. Of a long run of like warnings, only the first few."""
    shown = []
    for (severity, _), group in groupby(notable(found, verbose), lambda each: (each.severity, each.kind)):
        alike = list(group)
        is_long = severity == "warning" and len(alike) > 2 * _SHOWN_ALIKE
        shown += alike[:_SHOWN_ALIKE] if is_long and not verbose else alike
    if found:
        line()
    # An op's name says where to look better than its library's does.
    findings(replace(each, file=None) if each.op and each.line is None else each for each in shown)
    if hidden := len(found) - len(shown):
        line(f"--verbose shows {count(hidden, 'more finding')}.")


def json_object(fields: Mapping[str, object]) -> None:
    """Print the command's one JSON object. Findings and paths may be given as they are."""
    _echo(json.dumps({"schema": SCHEMA, **fields}, indent=2, default=_encode))


def failure(error: RocbuildError, *, as_json: bool) -> None:
    found = [*error.findings, error.as_finding()]
    findings(found, err=True)
    if as_json:
        json_object({"ok": False, "exit_code": error.exit_code, "findings": found})


def _echo(text: str, err: bool = False) -> None:
    with heartbeat.writing():
        typer.echo(text, err=err)


def _encode(value: object) -> object:
    if isinstance(value, Finding):
        return {key: redact(item) if isinstance(item, str) else item for key, item in value.to_json().items()}
    return str(value)


def _safe(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return redact(printable(text)).encode(encoding, "backslashreplace").decode(encoding)
