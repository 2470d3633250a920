"""The main job: plan, compile, package, verify, and only then deliver."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rocbuild.base.errors import CheckError, InputError, PatchError, UnavailableError
from rocbuild.base.files import errors_name
from rocbuild.base.progress import Progress
from rocbuild.catalog.arches import parse_archs
from rocbuild.catalog.record import BuildRecord
from rocbuild.compiler.run import Failure, Tally
from rocbuild.driver.attempt import Attempt
from rocbuild.driver.delivery import check_writable, deliver
from rocbuild.driver.dropping import Drops, undefined_functions
from rocbuild.driver.failures import compile_error, is_source_fault, reason
from rocbuild.driver.finished import recall, remember
from rocbuild.driver.hipified import original_source
from rocbuild.driver.python_part import build_requirements
from rocbuild.driver.records import check_locked
from rocbuild.driver.workspace import open_workspace
from rocbuild.plan.gather import plan_again
from rocbuild.plan.model import Plan, Request
from rocbuild.store import Store
from rocbuild.toolchain.prepare import prepare_toolchain
from rocbuild.verify import Report, verify

_MAX_ROUNDS = 4
_OFFER = "Pass --drop-failing to build without this file and its ops."


@dataclass(frozen=True)
class Options:
    """What a build takes beyond its plan."""

    output: Path
    drop_failing: bool = False
    compile_only: bool = False
    only_arch: str | None = None
    locked: BuildRecord | None = None


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    record: BuildRecord
    tally: Tally
    log: Path
    wheels: Sequence[Path] = ()
    report: Report | None = None
    saved_patch: Path | None = None
    """The patch file that `--drop-failing` wrote."""


def build(request: Request, plan: Plan, options: Options, store: Store, progress: Progress) -> Outcome:
    request, only_arch = replace(request, needs=plan.needs), _only_arch(options, plan)
    if options.drop_failing or not options.compile_only:
        check_writable(options.output)
    with progress.stage(f"Preparing the {plan.toolchain.kind} toolchain"):
        needs = list(options.locked.build_requirements if options.locked else ()) or build_requirements(plan)
        toolchain = prepare_toolchain(plan.toolchain, needs, store, progress)

    with open_workspace(plan, toolchain, store, progress) as workspace:
        drops = Drops(request, plan, store, scratch=workspace.drafts, output=options.output)
        tally = Tally()
        reusable, restarts = not (options.compile_only or plan.plain), 0
        while True:  # Each further round follows a drop, or a header that was saved meanwhile.
            attempt = Attempt(plan, toolchain, workspace, store, progress, reusable)
            asked = attempt.key
            wheels = _earlier_wheels(drops.request, attempt) if reusable else []
            if not wheels:
                attempt = _confirm(drops.request, attempt)
            if options.locked:
                check_locked(options.locked, attempt.record)
            failures = [] if wheels else attempt.compile(tally, only_arch, keep_going=options.drop_failing)
            if attempt.saved_meanwhile:
                restarts += 1
                _announce_restart(attempt, restarts)
                continue
            if failures:
                plan = _drop(failures, attempt, drops, options)
                continue
            outcome = Outcome(attempt.plan, attempt.record, tally, workspace.log, saved_patch=drops.saved)
            if options.compile_only:
                return outcome

            if not wheels:
                wheels = attempt.package()
                remember(workspace, asked, attempt.key, attempt.configured, wheels)
            report = _verify(wheels, attempt)
            if report.ok:
                delivered = deliver(wheels, options.output)
                return replace(
                    outcome, record=report.record or outcome.record, wheels=delivered, report=report
                )
            plan = _unbind(report, attempt, drops, _rejection(report, wheels, drops))


def _earlier_wheels(request: Request, attempt: Attempt) -> list[Path]:
    """Those of an identical build. If there are any, the attempt takes on their plan."""
    if finished := recall(attempt.workspace, attempt.key):
        plan = plan_again(attempt.plan, request, attempt.store, finished.configured)
        if replace(attempt, plan=plan).key == finished.key:
            attempt.adopt(plan)
            return sorted(finished.wheels)
    return []


def _announce_restart(attempt: Attempt, restarts: int) -> None:
    """Some objects may hold the old text and others the new."""
    header = attempt.saved_meanwhile[0]
    if restarts == _MAX_ROUNDS:
        raise UnavailableError(
            f"{header} keeps changing while it is compiled.", fix="Stop what writes to it."
        )
    attempt.progress.note(f"{header} has changed meanwhile, so the build starts again")


def _confirm(request: Request, attempt: Attempt) -> Attempt:
    """Plan again with the configured build's answer in place of the guess, until the two agree."""
    for _ in range(_MAX_ROUNDS):
        plan = plan_again(attempt.plan, request, attempt.store, attempt.configured)
        if plan.patches.overlay == attempt.plan.patches.overlay:
            attempt.adopt(plan)
            return attempt
        patches = ", ".join(plan.patches.ids) or "no patch"
        attempt.progress.note(f"As configured, the build has {', '.join(plan.extensions)} and {patches}")
        attempt = replace(attempt, plan=plan)
    raise PatchError(
        "The patches change what is compiled, and that keeps changing which patches apply.",
        fix="Make the conditions of your patches independent of each other's edits.",
    )


def _only_arch(options: Options, plan: Plan) -> str | None:
    if options.compile_only and plan.plain:
        raise InputError("--plain uses no compile cache, so there is nothing for --compile-only to fill.")
    if options.only_arch is None:
        return None
    archs = parse_archs([options.only_arch])
    if len(archs) != 1 or archs[0] not in plan.archs:
        raise InputError(f"--only-arch takes one of the build's archs: {', '.join(plan.archs)}.")
    return archs[0]


def _drop(failures: Sequence[Failure], attempt: Attempt, drops: Drops, options: Options) -> Plan:
    """The plan without the failed sources. Raises for the first that may not be dropped."""
    native_dir, log = attempt.plan.layout.native_dir, attempt.workspace.log
    by_source = {original_source(each.unit.source, attempt.files, native_dir): each for each in failures}
    for source, failure in by_source.items():
        if not is_source_fault(failure, log) or source in drops.reasons:
            raise compile_error(failure, source, log)
    for source, failure in sorted(by_source.items()):
        if not options.drop_failing:
            raise compile_error(failure, source, log, _OFFER)
        try:
            plan = drops.drop({source: reason(failure.result)})
        except PatchError as refusal:
            raise compile_error(failure, source, log, f"{refusal.message} {refusal.fix}".strip()) from refusal
        attempt.progress.note(f"Dropping {source}: {drops.reasons[source]}")
    return plan


def _verify(wheels: Sequence[Path], attempt: Attempt) -> Report:
    plan, runtime = attempt.plan, attempt.toolchain.hip_runtime
    with attempt.progress.stage("Verifying"), errors_name(Path(tempfile.gettempdir())):
        return verify(wheels, archs=plan.archs, profile=plan.profile, hip_runtime=runtime)


def _rejection(report: Report, wheels: Sequence[Path], drops: Drops) -> CheckError:
    verdict = "failed verification" if report.complete else "could not be read completely"
    return CheckError(
        f"The wheels {verdict}, so they were not delivered. They are in {wheels[0].parent}",
        fix=f"{drops.saved} lists what was dropped, and why." if drops.saved else "",
        findings=[finding for finding in report.findings if finding.severity != "info"],
    )


def _unbind(report: Report, attempt: Attempt, drops: Drops, rejection: CheckError) -> Plan:
    """The plan without the bindings that a drop left undefined. Raises if there are none to remove."""
    functions = undefined_functions(report) - drops.functions
    if not (drops.saved and functions):
        raise rejection
    attempt.progress.note(f"Unbinding what is no longer defined: {', '.join(sorted(functions))}")
    try:
        return drops.unbind(functions)
    except PatchError as refusal:
        raise rejection from refusal
