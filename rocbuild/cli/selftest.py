"""`rocbuild selftest`: run an engine's ops, on the card or in the emulator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from rocbuild.base.progress import Progress
from rocbuild.catalog.arches import parse_archs
from rocbuild.cli import output
from rocbuild.errors import CheckError, InputError, UnavailableError
from rocbuild.findings import has_errors
from rocbuild.host.python import probe_python
from rocbuild.plan.model import Plan
from rocbuild.selftest import DEFAULT_TIMEOUT, EMULATED_TIMEOUT, OpResult, SelftestReport, emulate, selftest
from rocbuild.store import Store

_MAX_TIMEOUT = 86400


def command(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ENGINE | WHEEL...]",
            help="A profile or distribution name; by default the one installed. With --emulate, also wheels.",
        ),
    ] = None,
    python: Annotated[Path | None, typer.Option(help="The Python that has the engine.")] = None,
    card: Annotated[int, typer.Option(min=0, max=127, help="The card's number, as torch counts them.")] = 0,
    emulated: Annotated[
        bool, typer.Option("--emulate", help="Run the kernels on the CPU. This executes the wheels' code.")
    ] = False,
    arch: Annotated[
        list[str] | None, typer.Option(help="With --emulate: only this arch (repeatable).")
    ] = None,
    op: Annotated[list[str] | None, typer.Option(help="Only this op (repeatable, globs allowed).")] = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            help=f"The seconds that each op may take: {DEFAULT_TIMEOUT:g}, or {EMULATED_TIMEOUT:g} emulated."
        ),
    ] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Run an engine's ops on the card or in the emulator, and print a report to paste into a bug."""
    if timeout is not None and not 0 < timeout <= _MAX_TIMEOUT:
        raise InputError(f"--timeout must be more than 0 and at most {_MAX_TIMEOUT} seconds.")
    name, wheels = _read_targets(targets or ())
    if not emulated and (wheels or arch):
        raise InputError(
            f"{'A wheel' if wheels else '--arch'} needs --emulate: a card runs only what is installed.",
            fix="Add --emulate.",
        )
    if emulated and card:
        raise InputError("--card names a real card, and --emulate uses none.", fix="Choose with --arch.")
    facts, only = probe_python(python), op or ()
    if emulated:
        archs = parse_archs(arch) if arch else ()
        report = emulate(
            facts,
            Store.default(),
            wheels=wheels,
            name=name,
            archs=archs,
            only=only,
            timeout=timeout or EMULATED_TIMEOUT,
            progress=_Lines(),
        )
    else:
        report = selftest(
            facts,
            name,
            only=only,
            device=f"cuda:{card}",
            timeout=timeout or DEFAULT_TIMEOUT,
            progress=_Lines(),
        )
    if as_json:
        output.json_object(report_fields(report))
    else:
        _render(report)
    if not report.ok:
        raise typer.Exit(CheckError.exit_code if _could_run(report) else UnavailableError.exit_code)


def selftest_build(
    wheels: Sequence[Path], plan: Plan, store: Store, report: SelftestReport | None
) -> SelftestReport:
    """`rocbuild PROFILE --selftest`, given the build's own `report`. What could not be checked only warns."""
    if not (report and report.outcomes):
        report = emulate(plan.toolchain.target, store, wheels=wheels, profile=plan.profile, progress=_Lines())
    if has_errors(report.findings):
        raise CheckError(
            _verdict(report),
            fix=f"The wheels are in {wheels[0].parent} all the same.",
            findings=report.findings,
        )
    output.findings(report.findings, err=True)
    output.line(_verdict(report), err=True, bold=True)
    return report


def _read_targets(targets: Sequence[str]) -> tuple[str | None, list[Path]]:
    if len(targets) == 1 and _is_name(targets[0]):
        return targets[0], []
    wheels = []
    for path in map(Path, targets):
        found = sorted(path.glob("*.whl")) if path.is_dir() else [path]
        if not found:
            raise InputError(f"The folder {path} holds no wheel.")
        wheels += found
    return None, wheels


def _is_name(target: str) -> bool:
    return not ("/" in target or target.endswith(".whl") or any(Path(target).glob("*.whl")))


class _Lines(Progress):
    """Names each op before it starts, since a bad kernel can take the whole machine down."""

    @contextmanager
    def stage(self, title: str) -> Iterator[None]:
        output.line(title, err=True, bold=True)
        yield

    def note(self, text: str) -> None:
        output.line(f"  {text}", err=True)

    def advance(self, done: int, total: int, label: str, seconds_left: float | None = None) -> None:
        if "::" in label:  # not a download
            self.note(f"[{done + 1}/{total}] {label}")


def _could_run(report: SelftestReport) -> bool:
    tried = any(finding.arch for finding in report.obstacles if has_errors([finding]))
    return report.on_card or (report.emulated and (bool(report.outcomes) or tried))


def report_fields(report: SelftestReport) -> dict[str, object]:
    keys = ("op", "arch", "status", "fallback", "error", "launches")
    return {
        "ok": report.ok,
        "ran": bool(report.outcomes),
        "complete": report.complete,
        "emulated": report.emulated,
        "setup": report.setup,
        "required": {
            "ran": sorted(report.required_ran),
            "not_run": sorted(report.required - report.required_ran),
        },
        "ops": [{key: getattr(outcome, key) for key in keys} for outcome in report.outcomes],
        "findings": report.findings,
    }


def _render(report: SelftestReport) -> None:
    output.table(report.setup.items())
    output.line()
    if report.outcomes:
        several = len({outcome.arch for outcome in report.outcomes}) > 1
        rows = [("Arch", "Op", "Result", "Detail"), *map(_row, report.outcomes)]
        header, *body = (row if several else row[1:] for row in rows)
        output.table(body, header=header)
        output.line()
    output.findings(report.findings)
    output.line(_verdict(report), bold=True)


def _row(outcome: OpResult) -> tuple[str, str, str, str]:
    details = (
        "" if outcome.error is None else f"error {outcome.error:.1e}",
        f"{outcome.launches} launches" if outcome.launches else "",
        outcome.finding.kind if outcome.finding else "",
        "never called on this card" if outcome.status == "unused" else "",
        "PyTorch fallback" if outcome.fallback else "",
    )
    return outcome.arch, outcome.op, outcome.status, ", ".join(filter(None, details))


def _verdict(report: SelftestReport) -> str:
    title = "selftest, emulated," if report.emulated else "selftest"
    if not report.outcomes:
        return f"{title} could not run: no op was checked."
    statuses = dict.fromkeys(outcome.status for outcome in report.outcomes)
    counts = ", ".join(f"{report.count(status)} {status}" for status in statuses)
    ran, required = len(report.required_ran), len(report.required)
    share = f" {ran} of the engine's {required} required ops ran ({ran / required:.0%})." if required else ""
    result = "did not pass" if not report.ok else "passed" if report.complete else "is incomplete"
    untried = " Not every arch could be tried." if report.obstacles else ""
    return f"{title} {result}: {counts}.{share}{untried}"
