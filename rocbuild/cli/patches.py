"""`rocbuild patches`: which patches apply to a source, why, and the exact edits."""

import sys
import textwrap
from dataclasses import asdict, replace
from typing import Annotated

import typer

from rocbuild.base.text import count
from rocbuild.cli import output
from rocbuild.cli.heartbeat import heartbeat
from rocbuild.cli.options import build_options
from rocbuild.patching import PatchSet
from rocbuild.plan.gather import make_plan
from rocbuild.plan.model import Request
from rocbuild.plan.selection import NoArchError
from rocbuild.store import Store

_ONE_OF_EACH_WAVE_SIZE = ("gfx906", "gfx1100")


@build_options
def command(
    request: Request,
    store: Store,
    diff: Annotated[bool, typer.Option("--diff", help="Print only the edits, as a unified diff.")] = False,
    as_json: output.JsonFlag = False,
) -> None:
    """List the patches that apply to a source, and why. Installs and compiles nothing."""
    try:
        plan = make_plan(request, store)
    except NoArchError:
        plan = make_plan(replace(request, archs=_ONE_OF_EACH_WAVE_SIZE), store)
    patches = plan.patches
    heartbeat.name("")
    if as_json:
        output.json_object(
            {
                "version": plan.version,
                "archs": plan.archs,
                "patches": patches.ids,
                "applied": [asdict(patch) for patch in patches.applied],
                "skipped": [asdict(patch) for patch in patches.skipped],
                "dropped_ops": patches.dropped_ops,
                "dropped_sources": patches.dropped_sources,
                "findings": patches.findings,
                **({"diff": patches.diff()} if diff else {}),
            }
        )
    elif diff:
        output.findings(patches.findings, err=True)
        if not patches.applied:
            output.line("No patch applies. Leave out --diff to see why.", err=True)
        _print_diff(patches.diff())
    else:
        subject = f"{plan.profile.name} {plan.version} for {', '.join(plan.archs)}"
        total = len(patches.applied) + len(patches.skipped)
        output.line(f"{subject}, ROCm {plan.toolchain.rocm}: {len(patches.applied)} of {total} patches apply")
        _print_list(patches)


def _print_diff(diff: str) -> None:
    if sys.stdout.isatty():
        output.line(diff.removesuffix("\n"))
    else:
        # Bound for a file or a program, so every byte counts.
        typer.echo(diff.encode("utf-8", "surrogateescape"), nl=False)


def _print_list(patches: PatchSet) -> None:
    for patch in patches.applied:
        output.line()
        output.line(patch.id, bold=True)
        ops = patch.dropped_ops and f"{count(len(patch.dropped_ops), 'op')}: {', '.join(patch.dropped_ops)}"
        details = {
            "reason": patch.reason,
            "edits": patch.why,
            "drops": ops or "",
            "loss": patch.loss or "nothing",
        }
        rows = [
            (label if number == 0 else "", line)
            for label, text in details.items()
            for number, line in enumerate(_wrapped(text))
        ]
        output.table(rows, indent="  ")
    if patches.skipped:
        output.line()
        output.line("Not applied", bold=True)
        output.table([(patch.id, patch.why) for patch in patches.skipped], indent="  ")
    if patches.findings:
        output.line()
        output.findings(patches.findings)


def _wrapped(text: str) -> list[str]:
    wrapper = textwrap.TextWrapper(100, break_long_words=False, break_on_hyphens=False)
    return [part for line in text.splitlines() for part in wrapper.wrap(line)]
