"""Making the plan of a command that takes the build options."""

from dataclasses import replace

from rocbuild.base.progress import SILENT, Progress
from rocbuild.plan.gather import make_plan, plan_again
from rocbuild.plan.model import Plan, Request
from rocbuild.store import Store


def plan_for(request: Request, store: Store, progress: Progress = SILENT) -> Plan:
    """What models need depends on the release and the cards, so `--for-model` plans twice."""
    plan = make_plan(request, store, progress)
    if not request.for_model:
        return plan
    from rocbuild.engines.adapters import adapter_for  # slow to import

    with progress.stage("Following the models through the engine's source"):
        needs = adapter_for(plan.profile).model_needs(request.for_model, plan)
        return plan_again(plan, replace(request, needs=needs), store)
