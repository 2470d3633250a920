"""`rocbuild build`, and so `rocbuild PROFILE`."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from rocbuild.cli import output
from rocbuild.cli.options import build_options
from rocbuild.cli.planning import plan_for
from rocbuild.cli.progress import on_github, reporting
from rocbuild.cli.selftest import report_fields, selftest_build
from rocbuild.cli.summary import show_summary
from rocbuild.deploy import existing_environment
from rocbuild.driver.build import Options, Outcome, build
from rocbuild.driver.records import load_record, locked_request
from rocbuild.errors import CheckError, InputError, RocbuildError, UnavailableError
from rocbuild.findings import Finding
from rocbuild.plan.gather import Planner
from rocbuild.plan.model import Plan, Request
from rocbuild.publish import github
from rocbuild.store import Store

_DIST = Path("dist")


@build_options
def command(
    request: Request,
    store: Store,
    folder: Annotated[Path, Option("-o", "--output", metavar="DIR", help="Where the wheels go.")] = _DIST,
    drop_failing: Annotated[
        bool,
        Option("--drop-failing", help="Leave out sources that do not compile, and save that as a patch."),
    ] = False,
    install: Annotated[
        bool, Option("--install", help="Install the wheels into --python, and verify.")
    ] = False,
    locked: Annotated[
        Path | None, Option("--locked", metavar="RECORD", help="Repeat the build of a record, or of a wheel.")
    ] = None,
    compile_only: Annotated[
        bool, Option("--compile-only", help="Fill the compile cache; write no wheel.")
    ] = False,
    only_arch: Annotated[
        str | None, Option("--only-arch", metavar="ARCH", help="--compile-only, for one arch's device code.")
    ] = None,
    selftest: Annotated[
        bool, Option("--selftest", help="Run the wheels' kernels in the emulator, and fail on a wrong one.")
    ] = False,
    verbose: output.VerboseFlag = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Build an engine for AMD GPUs, verify its ops and GPU code, and write wheels."""
    started = time.monotonic()
    with _annotating_errors():
        record = load_record(locked) if locked else None
        flags = {
            "--drop-failing": drop_failing,
            "--install": install,
            "--selftest": selftest,
            "--compile-only": compile_only,
        }
        words = [flag for flag, given in flags.items() if given]
        words += ["--only-arch", only_arch] if only_arch else []
        words += ["-o", str(folder)] if folder != _DIST else []
        options = Options(
            folder, drop_failing, compile_only or only_arch is not None, only_arch, record, tuple(words)
        )
        if install and options.compile_only:
            raise InputError("--compile-only writes no wheel, so there is nothing to --install.")
        if selftest and options.compile_only:
            raise InputError("--compile-only writes no wheel, so there is nothing to --selftest.")
        if record and drop_failing:
            raise InputError(
                "--drop-failing would change the build that --locked repeats.",
                fix="Pass the patch file that the first build saved, with --patch.",
            )
        outcome = _run(
            locked_request(request, record) if record else request, options, store, install, verbose
        )
        earlier = outcome.verdict.report if outcome.verdict else None
        tested = selftest_build(outcome.wheels, outcome.plan, store, earlier) if selftest else None

    findings = [*outcome.plan.findings, *(outcome.report.findings if outcome.report else ())]
    if checked := tested or outcome.verdict:
        findings += checked.findings
    _annotate(findings)
    if on_github() and outcome.wheels and (summary := os.environ.get("GITHUB_STEP_SUMMARY")):
        with Path(summary).open("a", encoding="utf-8") as file:
            file.write(github.step_summary(outcome.wheels))
    if as_json:
        output.json_object(
            {**_fields(outcome), "selftest": tested and report_fields(tested), "findings": findings}
        )
    else:
        show_summary(outcome, time.monotonic() - started, installed=install, verbose=verbose)


def announce_plan(request: Request, planner: Planner, verbose: bool) -> Plan:
    with planner.progress.stage("Planning"):
        plan = plan_for(request, planner)
        choice = plan.toolchain
        planner.progress.note(
            f"{plan.profile.name} {plan.version} for {', '.join(plan.archs)}, "
            f"with {choice.torch and f'torch {choice.torch} and '}ROCm {choice.rocm}"
        )
    output.findings(output.notable(plan.findings, verbose), err=True)
    return plan


def _run(request: Request, options: Options, store: Store, install: bool, verbose: bool) -> Outcome:
    with store.in_use(), reporting() as progress:
        plan = announce_plan(request, Planner(store, progress), verbose)
        if install:
            existing_environment.check_target(plan.toolchain)
        outcome = build(request, plan, options, store, progress)
        if not install:
            return outcome
        report = existing_environment.install(outcome.wheels, outcome.plan, progress)
        if not report.ok:
            raise CheckError("The installed engine failed verification.", findings=report.findings)
        return replace(outcome, report=report)


def _fields(outcome: Outcome) -> dict[str, object]:
    return {
        "ok": True,
        "wheels": outcome.wheels,
        "patches": outcome.plan.patches.ids,
        "dropped_ops": outcome.record.dropped_ops,
        "fallback_ops": outcome.record.fallback_ops,
        "absent_ops": outcome.record.absent_ops,
        "repairs": outcome.verdict and outcome.verdict.to_json(),
        "saved_patch": outcome.saved_patch,
        "ops": outcome.report.ops if outcome.report else (),
        "compiles": vars(outcome.tally),
        "log": outcome.log,
    }


@contextmanager
def _annotating_errors() -> Iterator[None]:
    try:
        yield
    except RocbuildError as error:
        _annotate([*error.findings, error.as_finding()])
        raise
    except OSError as error:  # Stock runners do fill their disks.
        _annotate([UnavailableError(str(error)).as_finding()])
        raise


def _annotate(findings: Iterable[Finding]) -> None:
    for finding in findings:
        if on_github() and finding.severity != "info":
            output.line(github.annotation(finding), err=True)
