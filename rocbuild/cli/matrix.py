"""`rocbuild matrix`"""

import json
import re
from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from rocbuild.cli import output
from rocbuild.cli.options import complete_arch
from rocbuild.errors import InputError
from rocbuild.plan.gather import make_plan
from rocbuild.plan.model import Plan, Request
from rocbuild.publish.matrix import job_matrices
from rocbuild.store import Store


def command(
    profile: Annotated[str, Argument(metavar="PROFILE", help="A profile's name, or a TOML file.")],
    archs: Annotated[
        list[str] | None,
        Option(
            "--arch",
            metavar="ARCH",
            help="A GPU to build for. Repeatable, or a list.",
            autocompletion=complete_arch,
        ),
    ] = None,
    versions: Annotated[
        list[str] | None, Option("--version", metavar="V", help="A release to build. Repeatable, or a list.")
    ] = None,
    source: Annotated[
        str | None, Option(metavar="PATH_OR_URL", help="A local tree or archive, or a git URL.")
    ] = None,
    ref: Annotated[str | None, Option("--ref", metavar="REF", help="A git commit, tag or branch.")] = None,
    rocm: Annotated[str | None, Option(metavar="V", help="The ROCm version to build for.")] = None,
    torch: Annotated[str | None, Option(metavar="V", help="The torch version to build for.")] = None,
    offline: Annotated[bool, Option("--offline", help="Use only what is in the cache.")] = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Print the CI jobs for some releases and archs, as one line of JSON for a GitHub Actions output."""
    store = Store.default(offline=offline)
    request = Request(
        profile, tuple(archs or ()), source=source, ref=ref, toolchain="managed", rocm=rocm, torch=torch
    )
    releases = dict.fromkeys(re.findall(r"""[^\s,;'"\[\]]+""", " ".join(versions or ())))
    plans = [plan for version in [*releases] or [None] for plan in _builds(request, version, store)]
    if len({plan.source.digest for plan in plans}) < len({plan.version for plan in plans}):
        message = "Several versions would be built from one and the same source."
        raise InputError(message, fix="A tree, an archive or a --ref takes one --version.")
    findings = list(dict.fromkeys(finding for plan in plans for finding in plan.findings))
    if as_json:
        output.json_object({"ok": True, **job_matrices(plans), "findings": findings})
        return
    output.findings(findings, err=True)
    output.line(json.dumps({"schema": output.SCHEMA, **job_matrices(plans)}))


def _builds(request: Request, version: str | None, store: Store) -> list[Plan]:
    """One build, or one for each group of cards where no one stack serves them all."""
    request = replace(request, version=version)
    whole = make_plan(request, store)
    if len(whole.arch_groups) == 1:
        return [whole]
    same = replace(request, version=whole.version if whole.source.kind == "index" else version)
    return [make_plan(replace(same, archs=archs), store) for archs in whole.arch_groups]
