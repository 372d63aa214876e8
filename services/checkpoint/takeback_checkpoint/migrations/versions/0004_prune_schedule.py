"""When the store was last pruned on schedule, and whether a replica is at it."""

import sqlalchemy as sa
from alembic import op

revision = "checkpoint_0004"
down_revision = "checkpoint_0003"


def upgrade() -> None:
    schedule = op.create_table(
        "prune_schedule",
        sa.Column("singleton", sa.Boolean, primary_key=True),
        sa.Column("finish_time", sa.BigInteger, nullable=False),
        sa.Column("leased_until", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(schedule, [{"singleton": True, "finish_time": 0, "leased_until": 0}])
