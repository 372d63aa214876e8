"""One transaction on one plan."""

from __future__ import annotations

import sqlalchemy as sa

from takeback_plan.domain.records import PlanDraft, PlanRecord
from takeback_plan.store.run_log import RunLog


class PlanTransaction:
    """It holds the plan's row. Transitions change `plan` in memory, and `PlanStore.save` writes that."""

    def __init__(self, connection: sa.Connection, locked: PlanRecord, by: str) -> None:
        self.connection = connection
        self.plan = PlanDraft(locked.public, locked.executor, locked.epoch, by)
        self.run_log = RunLog(connection)
