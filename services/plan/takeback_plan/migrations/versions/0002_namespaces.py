"""Each plan's namespace. The service fills it in for earlier plans, since the checkpoint service must be told too."""

import sqlalchemy as sa
from alembic import op

from takeback_shared.db.database import Key

revision = "plan_0002"
down_revision = "plan_0001"


def upgrade() -> None:
    op.add_column("plans", sa.Column("namespace", Key))
    op.create_index("plans_by_namespace", "plans", ["namespace", "plan_id"])
