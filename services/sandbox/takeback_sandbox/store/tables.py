"""The sandbox service's tables."""

from __future__ import annotations

import sqlalchemy as sa

from takeback_shared.db.database import Key
from takeback_shared.db.idempotency import requests_table

metadata = sa.MetaData()
requests = requests_table(metadata)

# A definition never changes and is never deleted, because plans refer to it by id.
resources = sa.Table(
    "resources",
    metadata,
    sa.Column("resource_id", Key, primary_key=True),
    sa.Column("current_name", Key, unique=True),
    sa.Column("definition", sa.LargeBinary, nullable=False),
    sa.Column("location", sa.Text, nullable=False),
    sa.Column("seed_location", sa.Text),
)

# Which replica holds each workspace. A freed one keeps its row, and a closed one for a while, so that an old epoch
# stays refused.
workspaces = sa.Table(
    "workspaces",
    metadata,
    sa.Column("workspace_id", Key, primary_key=True),
    sa.Column("replica", Key, nullable=False),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sa.Column("is_open", sa.Boolean, nullable=False),
    sa.Column("plan_id", Key, nullable=False),
    sa.Column("is_disposable", sa.Boolean, nullable=False),
    sa.Column("close_time", sa.BigInteger, index=True),
    sa.Index("workspaces_by_replica", "replica", "is_open"),
)

replicas = sa.Table(
    "replicas",
    metadata,
    sa.Column("name", Key, primary_key=True),
    sa.Column("process", Key, nullable=False),
    sa.Column("capacity", sa.Integer, nullable=False),
    sa.Column("alive_until", sa.BigInteger, nullable=False),
)

# The real folders that a workspace is changing in place.
claims = sa.Table(
    "claims",
    metadata,
    sa.Column("folder", Key, primary_key=True),
    sa.Column("workspace_id", Key, sa.ForeignKey("workspaces.workspace_id"), nullable=False),
)

# Each Apply's latest attempt. `notes` is its `RecoveryRecord`, which it takes to settle it, and is emptied then.
applies = sa.Table(
    "applies",
    metadata,
    sa.Column("apply_id", Key, primary_key=True),
    sa.Column("attempt_id", Key, nullable=False),
    sa.Column("workspace_id", Key, nullable=False, index=True),
    sa.Column("replica", Key, nullable=False),
    sa.Column("state", Key, nullable=False),
    sa.Column("is_settled", sa.Boolean, nullable=False, index=True),
    sa.Column("notes", sa.Text, nullable=False),
    sa.Column("receipt", sa.LargeBinary, nullable=False),
)

# Where an attempt wrote something else than it was sent. Each `body` is a ReadAdjustmentsResponse.
adjustments = sa.Table(
    "adjustments",
    metadata,
    sa.Column("attempt_id", Key, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
)

# How often a real database has been applied to or refreshed. A rehearsal copy with a lower number is outdated.
generations = sa.Table(
    "generations",
    metadata,
    sa.Column("database_key", Key, primary_key=True),
    sa.Column("number", sa.BigInteger, nullable=False),
)

# The phases that Applies have committed before their last. `phase_count` is zero once none is left to follow.
phases = sa.Table(
    "phases",
    metadata,
    sa.Column("recording_id", Key, primary_key=True),
    sa.Column("transaction_number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("workspace_id", Key, nullable=False, index=True),
    sa.Column("number", sa.Integer, nullable=False),
    sa.Column("phase_count", sa.Integer, nullable=False),
    sa.Column("proof", sa.Text, nullable=False),
)
