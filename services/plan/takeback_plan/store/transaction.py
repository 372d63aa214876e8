"""One transaction on one plan."""

from __future__ import annotations

from collections.abc import Sequence

import sqlalchemy as sa

from takeback.plan.v1.plan_pb2 import PlanDefinition
from takeback.sandbox.v1.resource_pb2 import Resource
from takeback_plan.domain.records import PlanDraft, PlanRecord
from takeback_plan.store.run_log import RunLog
from takeback_plan.store.tables import definitions


class PlanTransaction:
    """It holds the plan's row. Transitions change `plan` in memory, and `PlanStore.save` writes that."""

    def __init__(self, connection: sa.Connection, locked: PlanRecord, by: str) -> None:
        self.connection = connection
        self.plan = PlanDraft(locked.public, locked.executor, locked.epoch, by)
        self.run_log = RunLog(connection)

    def resources(self) -> Sequence[Resource]:
        query = sa.select(definitions.c.body).filter_by(plan_id=self.plan.plan_id)
        return PlanDefinition.FromString(self.connection.execute(query).scalar_one()).resources
