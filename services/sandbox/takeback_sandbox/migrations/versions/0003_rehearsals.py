"""What rehearsals need: where a copy comes from, when it is outdated, and how far an Apply in phases has got."""

import sqlalchemy as sa
from alembic import op

revision = "sandbox_0003"
down_revision = "sandbox_0002"

KEY = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("resources", sa.Column("seed_location", sa.Text))
    op.create_table(
        "generations",
        sa.Column("database_key", KEY, primary_key=True),
        sa.Column("number", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "phases",
        sa.Column("recording_id", KEY, primary_key=True),
        sa.Column("transaction_number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("workspace_id", KEY, nullable=False, index=True),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("phase_count", sa.Integer, nullable=False),
        sa.Column("proof", sa.Text, nullable=False),
    )
