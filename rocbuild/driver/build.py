"""The main job: plan, compile, package, verify, and only then deliver."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rocbuild.base.files import errors_name
from rocbuild.base.progress import Progress
from rocbuild.catalog.arches import parse_archs
from rocbuild.catalog.record import BuildRecord
from rocbuild.compiler.run import CompileFailure, Tally
from rocbuild.driver.attempt import Attempt
from rocbuild.driver.cuda_only import cuda_only_cause
from rocbuild.driver.delivery import check_writable, deliver
from rocbuild.driver.dropping import CUDA_ONLY, Dropped, Drops, undefined_functions
from rocbuild.driver.failures import compile_error, is_source_fault, reason
from rocbuild.driver.fixes import Fixer, drop_or_patch
from rocbuild.driver.flags import header_flags
from rocbuild.driver.hipified import original_source
from rocbuild.driver.pure_wheel import build_requirements
from rocbuild.driver.records import check_locked
from rocbuild.driver.selftest_gate import Verdict, check_repairs
from rocbuild.driver.wheel_cache import recall, remember
from rocbuild.driver.workspace import open_workspace
from rocbuild.errors import CheckError, CompileError, InputError, PatchError, UnavailableError
from rocbuild.plan.gather import plan_again
from rocbuild.plan.model import Plan, Request
from rocbuild.store import Store
from rocbuild.toolchain.prepare import prepare_toolchain
from rocbuild.verify import Report, verify

_MAX_ROUNDS = 4


@dataclass(frozen=True)
class Options:
    """What a build takes beyond its plan."""

    output: Path
    drop_failing: bool = False
    compile_only: bool = False
    only_arch: str | None = None
    locked: BuildRecord | None = None
    words: tuple[str, ...] = ()
    """These options as typed, for the commands that a fix names."""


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
    verdict: Verdict | None = None
    """Of the selftest that a repair called for."""


def build(request: Request, plan: Plan, options: Options, store: Store, progress: Progress) -> Outcome:
    request = replace(request, needs=plan.needs)
    try:
        return _build(request, plan, options, store, progress)
    except (CheckError, CompileError) as error:
        fixer = Fixer(_as_typed(request, options), plan, store)
        error.findings = tuple(map(fixer.fixed, error.findings))
        raise


def _build(request: Request, plan: Plan, options: Options, store: Store, progress: Progress) -> Outcome:
    only_arch = _only_arch(options, plan)
    if options.drop_failing or not options.compile_only:
        check_writable(options.output)
    with progress.stage(f"Preparing the {plan.toolchain.kind} toolchain"):
        needs = list(options.locked.build_requirements if options.locked else ()) or build_requirements(plan)
        toolchain = prepare_toolchain(plan.toolchain, needs, store, progress)

    with open_workspace(plan, toolchain, store, progress) as workspace:
        patch_folder = options.output if options.drop_failing else None
        drops = Drops(request, plan, store, workspace.drafts, patch_folder)
        tally, asked = Tally(), ""
        reusable, restarts = not (options.compile_only or plan.plain), 0
        headers: tuple[str, ...] = ()
        while True:  # Each further round follows a drop, or a header that was saved meanwhile.
            attempt = Attempt(plan, toolchain, workspace, store, progress, reusable)
            if drops.is_asked or not asked:  # What is dropped unasked belongs to the command as typed.
                asked = attempt.key
            wheels = _earlier_wheels(attempt, asked, drops) if reusable else []
            if not wheels:
                attempt = _confirm(drops.request, attempt)
            drops.check(attempt.plan)
            if options.locked:
                check_locked(_before_drops(options.locked), _before_drops(attempt.record))
            # They stay though their last user is dropped, or every source would be compiled again.
            headers = headers or header_flags(attempt.plan.patches.overlay)
            failures = (
                [] if wheels else attempt.compile(tally, only_arch, headers, keep_going=options.drop_failing)
            )
            if attempt.saved_meanwhile:
                restarts += 1
                _announce_restart(attempt, restarts)
                continue
            if failures:
                plan = _drop(failures, attempt, drops, _as_typed(request, options))
                continue
            if options.locked:
                for change in check_locked(options.locked, attempt.record):
                    progress.note(f"Changed since rocbuild {options.locked.rocbuild}, {change}")
            reported = drops.reported(attempt.plan)
            outcome = Outcome(reported, attempt.record, tally, workspace.log, saved_patch=drops.saved)
            if options.compile_only:
                return outcome

            is_new, wheels = not wheels, wheels or attempt.package()
            report = _verify(wheels, attempt)
            if report.ok:
                if is_new:
                    unasked = Dropped() if drops.is_asked else drops.dropped
                    remember(workspace, asked, attempt.key, attempt.configured, unasked, wheels)
                return _delivered(outcome, wheels, report, attempt, options)
            plan = _unbind(report, attempt, drops, _rejection(report, wheels, drops))


def _delivered(
    outcome: Outcome, wheels: Sequence[Path], report: Report, attempt: Attempt, options: Options
) -> Outcome:
    verdict = check_repairs(wheels, attempt.plan, attempt.store, attempt.progress)
    delivered = deliver(wheels, options.output)
    if verdict:
        for wheel in delivered:
            verdict.save(wheel)
    record = report.record or outcome.record
    return replace(outcome, record=record, wheels=delivered, report=report, verdict=verdict)


def _as_typed(request: Request, options: Options) -> Request:
    return replace(request, command=(*request.command, *options.words))


def _before_drops(record: BuildRecord) -> BuildRecord:
    """Only the compiler can tell whether the same sources are dropped again."""
    return record.model_copy(update={"patches": [each for each in record.patches if each.id != CUDA_ONLY]})


def _earlier_wheels(attempt: Attempt, asked: str, drops: Drops) -> list[Path]:
    """Those of an identical build. If there are any, the attempt takes on their plan and their drops."""
    finished = recall(attempt.workspace, asked)
    if not finished or (finished.dropped.reasons and drops.is_asked):
        return []
    request = drops.asking_for(finished.dropped) if finished.dropped.reasons else drops.request
    plan = plan_again(attempt.plan, request, attempt.store, finished.configured)
    if replace(attempt, plan=plan).key != finished.key:
        return []
    if finished.dropped.reasons:
        drops.take(finished.dropped)
    attempt.adopt(plan)
    return sorted(finished.wheels)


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


def _drop(failures: Sequence[CompileFailure], attempt: Attempt, drops: Drops, typed: Request) -> Plan:
    """The plan without the failed sources. Raises for the first that may not be dropped."""
    native_dir, log = attempt.plan.layout.native_dir, attempt.workspace.log
    by_source = {original_source(each.unit.source, attempt.files, native_dir): each for each in failures}
    causes = {source: cuda_only_cause(failure.result.output) for source, failure in by_source.items()}
    for source, failure in by_source.items():
        if not (causes[source] or is_source_fault(failure, log)) or source in drops.dropped.reasons:
            raise compile_error(failure, source, log)
    for source, failure in sorted(by_source.items()):
        why = reason(failure.result) if drops.is_asked else causes[source]
        dropped = drops.dropped.with_source(source, why)
        try:
            plan = drops.try_out(dropped)
        except PatchError as refusal:
            raise compile_error(failure, source, log, f"{refusal.message} {refusal.fix}".strip()) from refusal
        lost, obstacle = drops.lost_ops(plan), drops.obstacle(plan)
        if not drops.is_asked and (obstacle or not why):
            stays = f"Only CUDA has {why}, and the file stays because {obstacle}.\n" if why else ""
            raise compile_error(failure, source, log, stays + drop_or_patch(typed, plan, lost))
        drops.take(dropped)
        attempt.progress.note(f"Dropping {source}: {why if drops.is_asked else f'only CUDA has {why}'}")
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
    functions = undefined_functions(report) - drops.dropped.functions
    if not (drops.dropped.reasons and functions):
        raise rejection
    attempt.progress.note(f"Unbinding what is no longer defined: {', '.join(sorted(functions))}")
    try:
        return drops.take(drops.dropped.with_functions(functions))
    except PatchError as refusal:
        raise rejection from refusal
