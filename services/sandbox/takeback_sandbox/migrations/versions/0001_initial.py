"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "sandbox_0001"
down_revision = None

KEY = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "requests",
        sa.Column("request_id", sa.String, primary_key=True),
        sa.Column("fingerprint", sa.LargeBinary, nullable=False),
        sa.Column("response", sa.LargeBinary, nullable=False),
        sa.Column("create_time", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "resources",
        sa.Column("resource_id", KEY, primary_key=True),
        sa.Column("current_name", KEY, unique=True),
        sa.Column("definition", sa.LargeBinary, nullable=False),
        sa.Column("location", sa.Text, nullable=False),
    )
    op.create_table(
        "workspaces",
        sa.Column("workspace_id", KEY, primary_key=True),
        sa.Column("replica", KEY, nullable=False),
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("is_open", sa.Boolean, nullable=False),
        sa.Column("plan_id", KEY, nullable=False),
        sa.Column("is_disposable", sa.Boolean, nullable=False),
        sa.Column("close_time", sa.BigInteger, index=True),
        sa.Index("workspaces_by_replica", "replica", "is_open"),
    )
    op.create_table(
        "replicas",
        sa.Column("name", KEY, primary_key=True),
        sa.Column("process", KEY, nullable=False),
        sa.Column("capacity", sa.Integer, nullable=False),
        sa.Column("alive_until", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "claims",
        sa.Column("folder", KEY, primary_key=True),
        sa.Column("workspace_id", KEY, sa.ForeignKey("workspaces.workspace_id"), nullable=False),
    )
    op.create_table(
        "applies",
        sa.Column("apply_id", KEY, primary_key=True),
        sa.Column("attempt_id", KEY, nullable=False),
        sa.Column("workspace_id", KEY, nullable=False, index=True),
        sa.Column("replica", KEY, nullable=False),
        sa.Column("state", KEY, nullable=False),
        sa.Column("is_settled", sa.Boolean, nullable=False, index=True),
        sa.Column("notes", sa.Text, nullable=False),
        sa.Column("receipt", sa.LargeBinary, nullable=False),
    )
