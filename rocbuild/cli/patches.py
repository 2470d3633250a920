"""`rocbuild patches`: which patches apply to a source, why, and the exact edits."""

import textwrap
from dataclasses import asdict, replace
from typing import Annotated

import typer

from rocbuild.base.text import count
from rocbuild.cli import output
from rocbuild.cli.heartbeat import heartbeat
from rocbuild.cli.options import build_options
from rocbuild.patching import PatchSet
from rocbuild.plan.gather import Planner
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
    planner = Planner(store)
    try:
        plan = planner.plan(request)
    except NoArchError:
        plan = planner.plan(replace(request, archs=_ONE_OF_EACH_WAVE_SIZE))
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
        output.verbatim(patches.diff())
    else:
        subject = f"{plan.profile.name} {plan.version} for {', '.join(plan.archs)}"
        total = len(patches.applied) + len(patches.skipped)
        output.line(f"{subject}, ROCm {plan.toolchain.rocm}: {len(patches.applied)} of {total} patches apply")
        _print_list(patches)


def _print_list(patches: PatchSet) -> None:
    for patch in patches.applied:
        output.heading(patch.id)
        ops = patch.dropped_ops and f"{count(len(patch.dropped_ops), 'op')}: {', '.join(patch.dropped_ops)}"
        details = {
            "reason": patch.reason,
            "edits": patch.why,
            "drops": ops or "",
            "loss": patch.loss or "nothing",
        }
        output.labelled(((label, _wrapped(text)) for label, text in details.items()), indent="  ")
    if patches.skipped:
        output.heading("Not applied")
        output.table([(patch.id, patch.why) for patch in patches.skipped], indent="  ")
    if patches.findings:
        output.line()
        output.findings(patches.findings)


def _wrapped(text: str) -> list[str]:
    wrapper = textwrap.TextWrapper(100, break_long_words=False, break_on_hyphens=False)
    return [part for line in text.splitlines() for part in wrapper.wrap(line)]
