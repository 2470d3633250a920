"""`rocbuild doctor`: can this machine build, and can it run?"""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from rocbuild.base.text import count
from rocbuild.cli import output
from rocbuild.cli.heartbeat import heartbeat
from rocbuild.doctor import Diagnosis, Survey, examine, survey_machine, survey_report
from rocbuild.errors import CheckError, InputError
from rocbuild.host.cards import Card
from rocbuild.host.machine import GB
from rocbuild.host.python import TorchFacts
from rocbuild.host.rocm import RocmInstall
from rocbuild.store import Store
from rocbuild.store.units import format_gb

_ANSWERS = {True: "yes", False: "no", None: "unknown: no fault was found, but not all was checked"}


def command(
    python: Annotated[
        Path | None,
        Option(metavar="PATH", help="The Python that will run the engine; by default the active one."),
    ] = None,
    archs: Annotated[
        list[str] | None,
        Option("--arch", metavar="ARCH", help="Check for this GPU instead of the machine's own. Repeatable."),
    ] = None,
    report: Annotated[
        str | None,
        Option("--from", metavar="FILE", help="Read the output of collect_env.py; - is standard input."),
    ] = None,
    only: Annotated[
        Literal["build", "run"] | None, Option("--for", help="Let only this answer set the exit code.")
    ] = None,
    as_json: output.JsonFlag = False,
) -> int:
    """Check that this machine can build an engine, and that it can run one. Changes nothing."""
    if report is not None and python:
        raise InputError("--python cannot be used with --from: the report describes its own Python.")
    survey = survey_machine(python, Store.default().root) if report is None else _read(report)
    diagnosis = examine(survey, archs or ())
    answers = [diagnosis.can(only)] if only else [diagnosis.can("build"), diagnosis.can("run")]
    ok = False not in answers
    if as_json:
        output.json_object({"ok": ok, **_fields(survey, diagnosis)})
    else:
        _render(survey, diagnosis)
    return 0 if ok else CheckError.exit_code


def _read(report: str) -> Survey:
    if report == "-":
        heartbeat.name("")  # The wait is the user's.
        return survey_report(sys.stdin.buffer, "standard input")
    try:
        with Path(report).open("rb") as file:
            return survey_report(file, report)
    except OSError as error:
        raise InputError(f"Cannot read {report}: {error.strerror}.") from error


def _fields(survey: Survey, diagnosis: Diagnosis) -> dict[str, object]:
    torch, machine = survey.python.torch, survey.machine
    return {
        "can_build": diagnosis.can("build"),
        "can_run": diagnosis.can("run"),
        "findings": diagnosis.findings,
        "archs": diagnosis.archs,
        "cards": [asdict(card) for card in survey.cards],
        "rocm": [
            {"root": None if survey.pasted else each.root, "version": each.version, "missing": each.missing}
            for each in survey.installs
        ],
        "python": {"executable": survey.python.executable, "version": survey.python.version},
        "torch": torch and {"version": torch.full_version, "kind": torch.kind, "rocm": torch.rocm},
        "torch_archs": survey.torch_targets,
        "rocblas_archs": survey.rocblas_archs,
        "triton": diagnosis.tritons,
        "free_memory_bytes": machine.free_bytes,
        "free_disk_bytes": survey.disk and survey.disk.free_bytes,
    }


def _render(survey: Survey, diagnosis: Diagnosis) -> None:
    output.labelled(_facts(survey, diagnosis))
    output.line()
    if diagnosis.findings:
        output.findings(diagnosis.findings)
        output.line()
    install = diagnosis.system_toolchain
    means = f", with the ROCm at {install.root}" if install else ", with the managed toolchain"
    output.line(
        f"can build: {_ANSWERS[diagnosis.can('build')]}{means if diagnosis.can('build') else ''}", bold=True
    )
    output.line(f"can run:   {_ANSWERS[diagnosis.can('run')]}", bold=True)


def _facts(survey: Survey, diagnosis: Diagnosis) -> Iterator[tuple[str, list[str]]]:
    python, machine = survey.python, survey.machine
    alike = Counter(map(_card, survey.cards))
    cards = [card if number == 1 else f"{number} x {card}" for card, number in alike.items()]
    unnamed = [f"{count(survey.unnamed_cards, 'GPU')} not named"] if survey.unnamed_cards else []
    yield "Cards", cards + unnamed or ["none found"]
    yield "ROCm", [_install(each, survey.pasted) for each in survey.installs] or ["none found"]
    yield "Python", [python.version if survey.pasted else f"{python.version} at {python.executable}"]
    yield "torch", [_torch(python.torch)]
    yield "torch's code", [" ".join(survey.torch_targets)] if survey.torch_targets else []
    yield "rocBLAS", [" ".join(survey.rocblas_archs)] if survey.rocblas_archs else []
    yield "Triton", [f"{name} {version}" for name, version in diagnosis.tritons.items()] or ["none found"]
    if survey.amdsmi:
        version = python.distributions.get("amdsmi") or "installed"
        yield "amdsmi", [version if survey.amdsmi.installed else "none found"]
    if machine.free_bytes is not None:
        room = f"{count(machine.jobs, 'compiler')} on {count(machine.cores, 'core')}"
        yield "Memory", [f"{format_gb(machine.free_bytes)} free, for {room}"]
    if survey.disk:
        yield "Disk", [f"{format_gb(survey.disk.free_bytes)} free for {survey.disk.path}"]


def _card(card: Card) -> str:
    memory = card.vram_bytes and f"{card.vram_bytes / GB:.0f} GB"
    details = ", ".join(filter(None, (card.name, "integrated" if card.integrated else memory or "")))
    return f"{card.arch} ({details})" if details else card.arch


def _install(install: RocmInstall, pasted: bool) -> str:
    if pasted:
        return f"{install.version}, by hipcc --version"
    state = "complete" if install.complete else f"lacks {count(len(install.missing), 'part')}"
    return f"{install.version or 'unknown version'} at {install.root}, {state}"


def _torch(torch: TorchFacts | None) -> str:
    if torch is None:
        return "none found"
    made_for = {"rocm": f"ROCm {torch.rocm}", "cuda": f"CUDA {torch.cuda or ''}".strip(), "cpu": "the CPU"}
    return f"{torch.full_version}, for {made_for[torch.kind]}"
