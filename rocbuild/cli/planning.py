"""Making the plan of a command that takes the build options."""

from dataclasses import replace

from rocbuild.plan.gather import Planner, plan_again
from rocbuild.plan.model import Plan, Request


def plan_for(request: Request, planner: Planner) -> Plan:
    """What models need depends on the release and the cards, so `--for-model` plans twice."""
    plan = planner.plan(request)
    if not request.for_model:
        return plan
    from rocbuild.engines.adapters import adapter_for  # slow to import

    with planner.progress.stage("Following the models through the engine's source"):
        needs = adapter_for(plan.profile).model_needs(request.for_model, plan)
        return plan_again(plan, replace(request, needs=needs), planner.store)
