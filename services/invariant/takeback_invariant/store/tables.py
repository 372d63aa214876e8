"""The schema. A row holds its message whole, beside the columns that it is found by."""

from __future__ import annotations

import sqlalchemy as sa

from takeback_shared.db.database import Key, Serial
from takeback_shared.db.idempotency import requests_table

metadata = sa.MetaData()

invariants = sa.Table(
    "invariants",
    metadata,
    sa.Column("project", Key, primary_key=True),  # Empty for a global rule.
    sa.Column("name", Key, primary_key=True),
    sa.Column("message", sa.LargeBinary, nullable=False),
)

verdicts = sa.Table(
    "verdicts",
    metadata,
    sa.Column("position", Serial, primary_key=True),
    sa.Column("plan_id", Key, nullable=False),
    sa.Column("decision_id", Key, nullable=False),
    sa.Column("reuse_key", sa.LargeBinary),  # Set only on a pass that may stand for a later check.
    sa.Column("create_time", sa.BigInteger, nullable=False),
    sa.Column("message", sa.LargeBinary, nullable=False),
    sa.Column("namespace", Key),  # Its plan's. Null if release 0.1.0 stored it.
    sa.Index("verdicts_by_plan", "plan_id", "position"),
    sa.Index("verdicts_by_decision", "plan_id", "decision_id", "position"),
    sa.Index("verdicts_by_reuse_key", "plan_id", "reuse_key"),
    sa.Index("verdicts_by_age", "create_time"),
)

requests = requests_table(metadata)
