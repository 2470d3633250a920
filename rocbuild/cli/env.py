"""`rocbuild env`: the resolved variables, for building by hand."""

from rocbuild.cli import output
from rocbuild.cli.heartbeat import heartbeat
from rocbuild.cli.options import build_options
from rocbuild.findings import Finding
from rocbuild.plan.exports import shell_script, shell_variables
from rocbuild.plan.gather import make_plan
from rocbuild.plan.model import Plan, Request
from rocbuild.store import Store


@build_options
def command(request: Request, store: Store, as_json: output.JsonFlag = False) -> None:
    """Print the resolved variables as shell exports, for `eval "$(rocbuild env vllm --arch gfx908)"`."""
    plan = make_plan(request, store)
    variables = shell_variables(plan, store)
    heartbeat.name("")
    findings = (*plan.findings, *_left_to_do(plan))
    if as_json:
        output.json_object({"ok": True, "env": variables, "unset": plan.unset, "findings": findings})
        return
    output.findings(findings, err=True)
    output.verbatim(shell_script(variables, plan.unset))


def _left_to_do(plan: Plan) -> list[Finding]:
    found = []
    if not plan.toolchain.rocm_root.exists():
        message = "The managed toolchain that these variables name is not installed yet."
        fix = "A build with the same options installs it."
        found.append(Finding("rocm-not-found", "warning", message, fix))
    if plan.patches.applied:
        message = f"A build by hand also needs the patches {', '.join(plan.patches.ids)}."
        found.append(Finding("left-out", "info", message, "`rocbuild patches PROFILE --diff` prints them."))
    return found
