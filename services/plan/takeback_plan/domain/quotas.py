"""How much each namespace may use."""

from __future__ import annotations

from collections.abc import Mapping

from pydantic import BaseModel, ByteSize, ConfigDict, Field

from takeback_plan.domain import intents
from takeback_plan.domain.records import PlanRecord
from takeback_shared.auth.principal import EVERY_NAMESPACE

# These run no step, and a team at its quota must still be able to take back, finish and end its work.
_WITHOUT_STEPS = (intents.Rollback, intents.Apply, intents.Checkpoint, intents.Look, intents.Cancel)


class Quota(BaseModel):
    """None is no limit."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    open_plans: int | None = Field(default=None, ge=0)
    running_steps: int | None = Field(default=None, ge=1)
    stored_bytes: ByteSize | None = Field(default=None, ge=0)


_UNLIMITED = Quota()


def quota_of(namespace: str, quotas: Mapping[str, Quota]) -> Quota:
    """What a namespace's own entry leaves out, it takes from `*`. A plan that is in no namespace has no quota."""
    if not namespace:
        return _UNLIMITED
    default = quotas.get(EVERY_NAMESPACE, _UNLIMITED)
    own = quotas.get(namespace)
    if own is None:
        return default
    return default.model_copy(update={name: getattr(own, name) for name in own.model_fields_set})


def may_run_steps(plan: PlanRecord) -> bool:
    return not plan.executor.closing and not isinstance(plan.executor.intent, _WITHOUT_STEPS)
