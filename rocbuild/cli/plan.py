"""`rocbuild plan`: what a build would do, and why."""

import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import asdict, replace

from rocbuild.base.text import redact, redact_variables
from rocbuild.catalog.stack import Stack
from rocbuild.cli import output
from rocbuild.cli.options import build_options
from rocbuild.cli.planning import plan_for
from rocbuild.plan.gather import Planner
from rocbuild.plan.model import Plan, Request
from rocbuild.store import Store

_WIDEST_VALUE = 44
_REASON_WIDTH = 80
_EVIDENCE = {"checked": "checked without a card", "reported": "reported by users", "untried": "untried"}
_LACKING = {"tensile-missing": "rocBLAS", "triton-target": "Triton", "rocm-too-old": "HIP runtime"}


@build_options
def command(
    request: Request, store: Store, verbose: output.VerboseFlag = False, as_json: output.JsonFlag = False
) -> None:
    """Show what a build would do, and why. This reads the source; it installs and compiles nothing."""
    plan = plan_for(replace(request, command=("plan",)), Planner(store))
    if as_json:
        output.json_object(_fields(plan))
        return
    projects = " and ".join(project.name for project in plan.layout.projects)
    output.line(f"{projects} {plan.wheel_version}", bold=True)
    output.line()
    _with_reasons(list(_settings(plan)))
    output.heading("Stack")
    _stack(plan.stack)
    output.heading("Patches")
    _patches(plan)
    output.heading("Environment")
    for name, value in plan.env.items():
        output.line(f"  {name}={value}")
    output.heading("CMake arguments")
    for argument in plan.cmake_args:
        output.line(f"  {shlex.quote(argument)}")
    if plan.install_commands:
        output.heading("Build and install it all with")
        for line in plan.install_commands:
            output.line(f"  {line}")
    output.remarks(plan.findings, verbose)


def _extensions(plan: Plan) -> str:
    names = " ".join(plan.extensions)
    if plan.layout.listing.names_extensions:
        return names or "none"
    return f"{names}, and what else setup.py defines" if names else "unknown until setup.py has run"


def _settings(plan: Plan) -> Iterator[tuple[str, str, str]]:
    source, toolchain, origin = plan.source, plan.toolchain, plan.origins
    place = "package index" if source.kind == "index" else source.location
    yield "release", plan.version, origin["version"]
    digest = f"{'commit' if source.kind == 'git' else 'sha256'} {source.digest[:12]}"
    yield "source", f"{place}, {digest}", origin["source"]
    yield "archs", " ".join(plan.archs), origin["archs"]
    yield "extensions", _extensions(plan) + (" (partial)" if plan.partial else ""), origin["extensions"]
    abi = "C++11" if toolchain.cxx11_abi else "old"
    yield "torch", f"{toolchain.torch}, {abi} string ABI" if toolchain.torch else "none", origin["torch"]
    if needs := plan.needs:
        yield "models", f"{', '.join(needs.models)}, as {' or '.join(needs.dtypes)}", "--for-model"
    yield "ROCm", toolchain.rocm, origin["rocm"]
    yield "toolchain", toolchain.kind, origin["toolchain"]
    yield "Python", f"{toolchain.target.version} at {toolchain.target.executable}", origin["python"]
    yield "compile", "plain" if plan.plain else "fast", origin["plain"]
    yield "debug info", "yes" if plan.debug else "no", origin["debug"]
    yield "jobs", str(plan.jobs), origin["jobs"]


def _with_reasons(rows: list[tuple[str, str, str]]) -> None:
    """A long value pushes its own reason aside, not everyone's."""
    width = max(len(value) for _, value, _ in rows if len(value) <= _WIDEST_VALUE)
    output.table(((name, f"{value:{width}}  ({reason})") for name, value, reason in rows), indent="  ")


def _stack(stack: Stack) -> None:
    rows = [
        *((p.name, p.requirement or "with torch", _EVIDENCE[p.evidence], p.reason) for p in stack.parts),
        *((_LACKING[gap.kind], f"none for {gap.arch}", "", "") for gap in stack.gaps),
    ]
    output.table(rows, indent="  ")
    for setting in stack.settings:
        output.line(f"  Run with {setting.name}={setting.value}: {setting.reason}")


def _patches(plan: Plan) -> None:
    rows = []
    for patch in plan.patches.applied:
        paragraphs = (patch.reason, patch.loss and f"Lost: {patch.loss}")
        lines = [line for text in paragraphs for line in textwrap.wrap(text, _REASON_WIDTH)]
        rows.append((patch.id, lines or [""]))
    output.labelled(rows or [("none needed", [""])], indent="  ")


def _fields(plan: Plan) -> dict[str, object]:
    source, toolchain = plan.source, plan.toolchain
    return {
        "ok": True,
        "profile": plan.profile.name,
        "version": plan.version,
        "wheel_version": plan.wheel_version,
        "source": {"kind": source.kind, "location": source.location, "digest": source.digest},
        "projects": [asdict(project) for project in plan.layout.projects],
        "archs": plan.archs,
        "extensions": plan.extensions,
        "partial": plan.partial,
        "for_models": plan.needs and plan.needs.model_dump(),
        "patches": plan.patches.ids,
        "dropped_ops": plan.patches.dropped_ops,
        "toolchain": {
            "kind": toolchain.kind,
            "rocm": toolchain.rocm,
            "torch": toolchain.torch,
            "cxx11_abi": toolchain.cxx11_abi,
            "root": toolchain.rocm_root,
            "python": toolchain.target.executable,
            "python_versions": toolchain.python_versions,
        },
        "stack": {
            "complete": plan.stack.complete,
            "parts": [asdict(part) for part in plan.stack.parts],
            "env": {setting.name: setting.value for setting in plan.stack.settings},
        },
        "env": redact_variables(plan.env),
        "unset": plan.unset,
        "cmake_args": [redact(argument) for argument in plan.cmake_args],
        "jobs": plan.jobs,
        "plain": plan.plain,
        "debug": plan.debug,
        "install_commands": [redact(line) for line in plan.install_commands],
        "origins": dict(plan.origins),
        "findings": plan.findings,
    }
