"""A rehearsal's copy of a database: what it holds, how old it is, and how much of its Apply is committed."""

from __future__ import annotations

from takeback.plan.v1.plan_pb2 import PLAN_STATE_APPLIED, PLAN_STATE_CANCELLED, Plan
from takeback.sandbox.v1.resource_pb2 import Resource
from takeback_client.presentation.words import time_ago


def what_is_copied(resource: Resource) -> str:
    what = f"the schema of {resource.location}" if resource.schema_only else resource.location
    return f"{what}, taken from {resource.seed_from}" if resource.seed_from else what


def copying_notice(resource: Resource) -> str:
    """For whoever asks for rehearsals."""
    source = resource.seed_from or resource.location
    what = "the schema, and the migration tools' own rows," if resource.schema_only else "all the data"
    return (
        f"Plans will copy {what} of {source} into Takeback's store. "
        "Their commands can read it, and so can whoever may read their checkpoints."
    )


def copies_of(plan: Plan, plan_id: str) -> list[str]:
    """Each follows the words `a copy`. `plan_id` is as it is to be typed."""
    has_ended = plan.state in (PLAN_STATE_APPLIED, PLAN_STATE_CANCELLED)
    to_renew = "" if has_ended else f" `takeback plan rebase {plan_id}` makes a new one."
    return [
        f"of {sandbox.resource}, made {time_ago(sandbox.seed_time)}.{to_renew}"
        for sandbox in plan.sandboxes
        if sandbox.HasField("seed_time")
    ]


def phases_so_far(plan: Plan) -> str:
    """Empty unless an Apply in phases has stopped part way."""
    if not plan.HasField("apply_phases"):
        return ""
    progress = plan.apply_phases
    doubt = ", and perhaps all or part of the next" if progress.next_in_doubt else ""
    return f"{progress.committed:,} of {progress.count:,} committed{doubt}"
