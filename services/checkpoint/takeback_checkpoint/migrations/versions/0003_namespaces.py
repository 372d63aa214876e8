"""Which namespace each plan belongs to, and how much each checkpoint added to the store."""

import sqlalchemy as sa
from alembic import op

from takeback_shared.db.database import Key

revision = "checkpoint_0003"
down_revision = "checkpoint_0002"


def upgrade() -> None:
    op.add_column("checkpoints", sa.Column("stored_bytes", sa.BigInteger))
    op.create_table(
        "plan_namespaces",
        sa.Column("plan_id", Key, primary_key=True),
        sa.Column("namespace", Key, nullable=False),
    )
    op.create_index("plans_by_namespace", "plan_namespaces", ["namespace"])
