"""The plan service's first schema."""

import sqlalchemy as sa
from alembic import op

from takeback_shared.db.database import Key, Serial

revision = "plan_0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "catalog",
        sa.Column("kind", Key, primary_key=True),
        sa.Column("name", Key, primary_key=True),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "outputs",
        sa.Column("output_id", Key, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "plans",
        sa.Column("plan_id", Key, primary_key=True),
        sa.Column("create_time", sa.BigInteger, nullable=False),
        sa.Column("update_time", sa.BigInteger, nullable=False),
        sa.Column("state", sa.Integer, nullable=False),
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("due_time", sa.BigInteger),
        sa.Column("line_time", sa.BigInteger),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("work", sa.LargeBinary, nullable=False),
    )
    op.create_index("plans_by_due_time", "plans", ["due_time"])
    op.create_table(
        "replays",
        sa.Column("replay_id", Key, primary_key=True),
        sa.Column("ordinal", sa.Integer, primary_key=True),
        sa.Column("run_id", Key, nullable=False),
    )
    op.create_table(
        "requests",
        sa.Column("request_id", sa.String, primary_key=True),
        sa.Column("fingerprint", sa.LargeBinary, nullable=False),
        sa.Column("response", sa.LargeBinary, nullable=False),
        sa.Column("create_time", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "decisions",
        sa.Column("decision_id", Key, primary_key=True),
        sa.Column("plan_id", Key, sa.ForeignKey("plans.plan_id"), nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_index("decisions_by_plan", "decisions", ["plan_id", "decision_id"])
    op.create_table(
        "definitions",
        sa.Column("plan_id", Key, sa.ForeignKey("plans.plan_id"), primary_key=True),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "events",
        sa.Column("plan_id", Key, sa.ForeignKey("plans.plan_id"), primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "marks",
        sa.Column("plan_id", Key, sa.ForeignKey("plans.plan_id"), primary_key=True),
        sa.Column("checkpoint_id", Key, primary_key=True),
        sa.Column("saved", sa.Boolean, nullable=False),
        sa.Column("position", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "plan_projects",
        sa.Column("project", Key, primary_key=True),
        sa.Column("plan_id", Key, sa.ForeignKey("plans.plan_id"), primary_key=True),
    )
    op.create_table(
        "results",
        sa.Column("plan_id", Key, sa.ForeignKey("plans.plan_id"), primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("code", sa.String, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "turns",
        sa.Column("turn_id", Key, primary_key=True),
        sa.Column("plan_id", Key, sa.ForeignKey("plans.plan_id"), nullable=False),
        sa.Column("parent_id", Key, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "runs",
        sa.Column("serial", Serial, primary_key=True),
        sa.Column("run_id", Key, nullable=False),
        sa.Column("plan_id", Key, sa.ForeignKey("plans.plan_id"), nullable=False),
        sa.Column("decision_id", Key, sa.ForeignKey("decisions.decision_id"), nullable=False),
        sa.Column("parent_run_id", Key, nullable=False),
        sa.Column("depth", sa.Integer, nullable=False),
        sa.Column("live", sa.Boolean, nullable=False),
        sa.Column("effect_key", Key),
        sa.Column("output_id", Key, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("notes", sa.LargeBinary, nullable=False),
    )
    op.create_index("runs_by_decision", "runs", ["decision_id"])
    op.create_index("runs_by_effect", "runs", ["effect_key"])
    op.create_index("runs_by_id", "runs", ["run_id"], unique=True)
    op.create_index("runs_in_line", "runs", ["plan_id", "live", "depth"])
    op.create_index("runs_in_order", "runs", ["plan_id", "depth", "serial"])
