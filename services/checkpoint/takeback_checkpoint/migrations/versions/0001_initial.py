"""The first schema."""

import sqlalchemy as sa
from alembic import op

from takeback_shared.db.database import Key, Serial

revision = "checkpoint_0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "checkpoints",
        sa.Column("sequence", Serial, primary_key=True),
        sa.Column("checkpoint_id", Key, nullable=False, unique=True),
        sa.Column("plan_id", Key, nullable=False),
        sa.Column("decision_id", Key, nullable=False),
        sa.Column("create_time", sa.BigInteger, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Index("checkpoints_by_plan", "plan_id", "sequence"),
        sa.Index("checkpoints_by_decision", "plan_id", "decision_id", "sequence"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "positions",
        sa.Column("workspace_id", Key, primary_key=True),
        sa.Column("version", Key, nullable=False),
        sa.Column("checkpoint_id", Key, nullable=False),
        sa.Column("tokens", sa.JSON, nullable=False),
        sa.Column("damage_reports", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "sources",
        sa.Column("source_state", Key, primary_key=True),
        sa.Column("checkpoint_id", Key, nullable=False),
        sa.Column("resource", Key, nullable=False),
        sa.Column("pack_lengths", sa.JSON, nullable=False),
        sa.Column("damage_reports", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "objects",
        sa.Column("object_id", sa.LargeBinary, primary_key=True),
        sa.Column("kind", sa.SmallInteger, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("length", sa.BigInteger, nullable=False),
        sa.Column("pack_id", Key),
        sa.Column("start", sa.BigInteger),
        sa.Column("damaged", sa.Boolean, nullable=False),
        sa.Column("unused_since", sa.BigInteger),
        sa.Column("frame", sa.LargeBinary),
        sa.Index(
            "objects_by_pack",
            "pack_id",
            sqlite_where=sa.text("pack_id IS NOT NULL"),
            postgresql_where=sa.text("pack_id IS NOT NULL"),
        ),
    )
    op.create_table(
        "packs",
        sa.Column("pack_id", Key, primary_key=True),
        sa.Column("length", sa.BigInteger, nullable=False),
        sa.Column("suspect", sa.Boolean, nullable=False),
    )
    counters = op.create_table(
        "counters",
        sa.Column("singleton", sa.Boolean, primary_key=True),
        sa.Column("sweeps", sa.BigInteger, nullable=False),
        sa.Column("damage_reports", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "pins",
        sa.Column("checkpoint_id", Key, primary_key=True),
        sa.Column("plan_id", Key, primary_key=True),
    )
    op.create_table(
        "releases",
        sa.Column("plan_id", Key, primary_key=True),
        sa.Column("release_time", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(counters, [{"singleton": True, "sweeps": 0, "damage_reports": 0}])
    op.create_table(
        "requests",
        sa.Column("request_id", sa.String, primary_key=True),
        sa.Column("fingerprint", sa.LargeBinary, nullable=False),
        sa.Column("response", sa.LargeBinary, nullable=False),
        sa.Column("create_time", sa.BigInteger, nullable=False),
    )
