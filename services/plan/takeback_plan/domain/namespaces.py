"""Which namespace a plan belongs to."""

from __future__ import annotations

from takeback.plan.v1.plan_pb2 import Plan, PlanDefinition
from takeback_shared.ids import namespace_of


def namespaces_used(plan: Plan, definition: PlanDefinition) -> set[str]:
    names = [*plan.projects, *(resource.name for resource in definition.resources)]
    return {namespace_of(name) for name in names}


def plan_namespace(plan: Plan, definition: PlanDefinition) -> str:
    """That of its projects and resources. If they are in several it has none, and is for no one team to see."""
    used = namespaces_used(plan, definition)
    return used.pop() if len(used) == 1 else ""
