"""What it takes to delete old plans: each one's lineage, and an index for every table that refers to plans."""

import sqlalchemy as sa
from alembic import op

from takeback_shared.db.database import Key

revision = "plan_0004"
down_revision = "plan_0003"


def upgrade() -> None:
    op.add_column("plans", sa.Column("lineage_id", Key))
    op.create_index("plans_by_lineage", "plans", ["lineage_id"])
    op.create_index("plan_projects_by_plan", "plan_projects", ["plan_id"])
    op.create_index("turns_by_plan", "turns", ["plan_id"])
