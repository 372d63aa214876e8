"""Stored rules, verdicts, and the results of requests."""

import sqlalchemy as sa
from alembic import op

from takeback_shared.db.database import Key, Serial

revision = "invariant_0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "invariants",
        sa.Column("project", Key, primary_key=True),
        sa.Column("name", Key, primary_key=True),
        sa.Column("message", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "verdicts",
        sa.Column("position", Serial, primary_key=True),
        sa.Column("plan_id", Key, nullable=False),
        sa.Column("decision_id", Key, nullable=False),
        sa.Column("reuse_key", sa.LargeBinary),
        sa.Column("create_time", sa.BigInteger, nullable=False),
        sa.Column("message", sa.LargeBinary, nullable=False),
    )
    op.create_index("verdicts_by_plan", "verdicts", ["plan_id", "position"])
    op.create_index("verdicts_by_decision", "verdicts", ["plan_id", "decision_id", "position"])
    op.create_index("verdicts_by_reuse_key", "verdicts", ["plan_id", "reuse_key"])
    op.create_index("verdicts_by_age", "verdicts", ["create_time"])
    op.create_table(
        "requests",
        sa.Column("request_id", sa.String, primary_key=True),
        sa.Column("fingerprint", sa.LargeBinary, nullable=False),
        sa.Column("response", sa.LargeBinary, nullable=False),
        sa.Column("create_time", sa.BigInteger, nullable=False),
    )
