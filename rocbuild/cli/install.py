"""`rocbuild install`"""

import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

from rocbuild.base.errors import InputError
from rocbuild.base.progress import Progress
from rocbuild.base.resources import profile_names
from rocbuild.base.text import count
from rocbuild.catalog.arches import parse_archs
from rocbuild.catalog.profiles import load_profile
from rocbuild.cli import output
from rocbuild.cli.build import announce_plan
from rocbuild.cli.options import build_options
from rocbuild.cli.progress import duration, reporting
from rocbuild.cli.verify import show_findings
from rocbuild.deploy.companions import Fit, check_together, require_torch
from rocbuild.deploy.engine import Engine, find_wheels, read_engine
from rocbuild.deploy.environment import Installed, Options, install
from rocbuild.deploy.folder import Folder
from rocbuild.deploy.lock import today
from rocbuild.deploy.supplies import require_runtime
from rocbuild.driver import build
from rocbuild.host.cards import find_cards, native_archs
from rocbuild.plan.model import Plan, Request
from rocbuild.store import Store
from rocbuild.store.urls import local_path

_SHOWN = re.compile("torch|(pytorch-)?triton(-rocm)?|amdsmi|rocblas.*|rocm-runtime|transformers")


@build_options
def command(
    request: Request,
    store: Store,
    into: Annotated[
        Path, Option("--into", metavar="DIR", help="A new or empty folder, or one that this command made.")
    ],
    lock_only: Annotated[bool, Option("--lock-only", help="Write DIR/pylock.toml, and stop.")] = False,
    torch_index: Annotated[
        str | None, Option("--torch-index", metavar="URL", help="A mirror of PyTorch's ROCm index.")
    ] = None,
    as_of: Annotated[
        str | None,
        Option("--as-of", metavar="DATE|now", help="The dependencies' date; by default the release's."),
    ] = None,
    engine: Annotated[
        str | None, Option("--engine", metavar="PROFILE", help="The profile of wheels that have their own.")
    ] = None,
    emulate: Annotated[
        bool, Option("--emulate", help="For `serve --emulate`: with a CPU torch in place of the ROCm one.")
    ] = False,
    added: Annotated[
        list[str] | None,
        Option(
            "--with",
            metavar="NAME",
            help="Add a package, built for the same torch: a profile, or wheels. Repeatable.",
        ),
    ] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Build an engine, lock its dependencies, and make DIR a complete, checked environment.

    In place of PROFILE, name a folder of built wheels, or one wheel of a build.
    """
    started = time.monotonic()
    options = Options(
        into.expanduser(), request.python, lock_only, _index(torch_index), _date(as_of), emulate
    )
    if emulate and torch_index:
        raise InputError("--emulate brings its own torch, so --torch-index does not apply.")
    Folder(options.into).check()
    others = [_given(Request(name), None) or name for name in added or ()]
    for profile in (load_profile(other) for other in others if isinstance(other, str)):
        require_torch(profile.name, profile.build.needs_torch)
    with store.in_use(), reporting() as progress, TemporaryDirectory(prefix="rocbuild-wheels-") as scratch:
        options_with = (word for name in added or () for word in ("--with", name))
        asked = replace(request, command=("install", *options_with, "--into", str(into)))
        built = _builds(asked, _given(request, engine), others, Path(scratch), store, progress)
        installed = install(built, options, store, progress)
    if as_json:
        output.json_object(_fields(installed))
    else:
        _show(built, installed, emulate, time.monotonic() - started)


def _index(text: str | None) -> str | None:
    folder = local_path(text) if text is not None else None
    if text == "" or (folder and not folder.is_dir()):
        raise InputError(f"--torch-index takes a URL or a folder, and `{text}` is neither.")
    return str(folder.absolute()) if folder else text


def _date(text: str | None) -> date | None:
    try:
        return None if text is None else today() if text == "now" else min(date.fromisoformat(text), today())
    except ValueError:
        raise InputError(f"--as-of takes `now` or a date such as 2025-11-08, not `{text}`.") from None


def _given(request: Request, profile: str | None) -> Engine | None:
    """The wheels that the target names, unless it is a profile. A folder `vllm` needs a slash to count."""
    target = Path(request.profile)
    if request.profile.lower() in profile_names() or not (target.suffix == ".whl" or target.is_dir()):
        if profile:
            raise InputError(f"--engine is for wheels, and {target} is not a folder.")
        return None
    if request != Request(request.profile, archs=request.archs, python=request.python):
        raise InputError(
            f"The wheels in {target} are already built, so build options such as --torch do not apply.",
            fix="Leave them out, or name a profile in place of the wheels.",
        )
    engine = read_engine(find_wheels(target), load_profile(profile) if profile else None)
    archs = parse_archs(request.archs, native_archs(find_cards()))
    return engine.narrowed(archs) if archs else engine


def _builds(
    request: Request,
    given: Engine | None,
    others: Sequence[Engine | str],
    folder: Path,
    store: Store,
    progress: Progress,
) -> Engine:
    """All are planned and compared before the first is compiled."""
    first = given or announce_plan(request, store, progress)
    fit = Fit.of(first)
    if others:
        require_torch(fit.name, bool(fit.torch))
    if not fit.torch:
        require_runtime(fit.rocm)
    builds = [(request, first)]
    for other in others:
        same = Request(
            str(other), fit.archs, torch=fit.torch, rocm=fit.rocm, command=("install", *request.command[-2:])
        )
        same = replace(same, toolchain=request.toolchain, python=request.python, jobs=request.jobs)
        builds.append((same, announce_plan(same, store, progress) if isinstance(other, str) else other))
    check_together(fit, [Fit.of(each) for _, each in builds[1:]])

    def made(asked: Request, each: Engine | Plan) -> Engine:
        if isinstance(each, Engine):
            return each
        outcome = build.build(asked, each, build.Options(folder), store, progress)
        return read_engine(outcome.wheels, load_profile(asked.profile))

    engine, *added = (made(asked, each) for asked, each in builds)
    return replace(engine, added=tuple(each.narrowed(fit.archs) for each in added))


def _fields(installed: Installed) -> dict[str, object]:
    return {
        "ok": True,
        "complete": all(found.kind != "unchecked" for found in installed.findings),
        "lock": installed.folder.lock,
        "python": installed.folder.python if installed.proof else None,
        "as_of": installed.lock.origin.as_of,
        "packages": installed.lock.packages,
        "proven": installed.proof.passed if installed.proof else (),
        "findings": installed.findings,
    }


def _show(engine: Engine, installed: Installed, emulated: bool, seconds: float) -> None:
    record, lock, folder = engine.record, installed.lock, installed.folder
    title = f"{engine.profile.name} {record.version} for {', '.join(record.archs)}{', emulated,' * emulated}"
    output.line()
    output.line(f"{'Installed' if installed.proof else 'Locked'} {title} in {duration(seconds)}", bold=True)
    main = [f"{name} {version}" for name, version in lock.packages.items() if _SHOWN.fullmatch(name)]
    output.line(f"  {folder.lock}: {count(len(lock.packages), 'package')} for Python {lock.origin.python}")
    main += [f"{name} {build.record.version}" for build in engine.added for name in build.names]
    output.line(f"  {', '.join(main)}")
    if installed.proof:
        output.line()
        output.line("Proven without a card", bold=True)
        output.table(([each] for each in installed.proof.passed), indent="  ")
    if installed.findings:
        output.line()
        show_findings(installed.findings)
    if installed.proof and engine.profile.serve.command:
        output.line()
        output.line("Serve with", bold=True)
        output.line(
            f"  rocbuild serve MODEL{' --emulate' * emulated} --python {shlex.quote(str(folder.root))}"
        )
