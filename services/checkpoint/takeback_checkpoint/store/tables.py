"""The checkpoint service's tables. docs/internals/storage-format.md explains how they fit together."""

from __future__ import annotations

import sqlalchemy as sa

from takeback_shared.db.database import Key, Serial
from takeback_shared.db.idempotency import requests_table

metadata = sa.MetaData()
requests = requests_table(metadata)

checkpoints = sa.Table(
    "checkpoints",
    metadata,
    sa.Column("sequence", Serial, primary_key=True),
    sa.Column("checkpoint_id", Key, nullable=False, unique=True),
    sa.Column("plan_id", Key, nullable=False),
    sa.Column("decision_id", Key, nullable=False),
    sa.Column("create_time", sa.BigInteger, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    # What its capture added to the store. Null if release 0.1.0 took it.
    sa.Column("stored_bytes", sa.BigInteger),
    sa.Index("checkpoints_by_plan", "plan_id", "sequence"),
    sa.Index("checkpoints_by_decision", "plan_id", "decision_id", "sequence"),
    # Prune finds new checkpoints by their sequence, so a number is never used twice.
    sqlite_autoincrement=True,
)

plan_namespaces = sa.Table(
    "plan_namespaces",
    metadata,
    sa.Column("plan_id", Key, primary_key=True),
    sa.Column("namespace", Key, nullable=False),
    sa.Index("plans_by_namespace", "namespace"),
)

# Each workspace's head.
positions = sa.Table(
    "positions",
    metadata,
    sa.Column("workspace_id", Key, primary_key=True),
    sa.Column("version", Key, nullable=False),
    sa.Column("checkpoint_id", Key, nullable=False),
    sa.Column("tokens", sa.JSON, nullable=False),
    sa.Column("damage_reports", sa.BigInteger, nullable=False),
)

# The tree of each source state that has been seen.
sources = sa.Table(
    "sources",
    metadata,
    sa.Column("source_state", Key, primary_key=True),
    sa.Column("checkpoint_id", Key, nullable=False),
    sa.Column("resource", Key, nullable=False),
    sa.Column("pack_lengths", sa.JSON, nullable=False),
    sa.Column("damage_reports", sa.BigInteger, nullable=False),
)

objects = sa.Table(
    "objects",
    metadata,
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

packs = sa.Table(
    "packs",
    metadata,
    sa.Column("pack_id", Key, primary_key=True),
    sa.Column("length", sa.BigInteger, nullable=False),
    sa.Column("suspect", sa.Boolean, nullable=False),
)

# One row, with which a capture tells whether something was deleted or found damaged meanwhile.
counters = sa.Table(
    "counters",
    metadata,
    sa.Column("singleton", sa.Boolean, primary_key=True),
    sa.Column("sweeps", sa.BigInteger, nullable=False),
    sa.Column("damage_reports", sa.BigInteger, nullable=False),
)

pins = sa.Table(
    "pins",
    metadata,
    sa.Column("checkpoint_id", Key, primary_key=True),
    sa.Column("plan_id", Key, primary_key=True),
)

# The plans that have ended, and need their checkpoints no longer.
releases = sa.Table(
    "releases",
    metadata,
    sa.Column("plan_id", Key, primary_key=True),
    sa.Column("release_time", sa.BigInteger, nullable=False),
)

# One row, by which replicas take turns at the scheduled prune. Its times are on the database's clock.
prune_schedule = sa.Table(
    "prune_schedule",
    metadata,
    sa.Column("singleton", sa.Boolean, primary_key=True),
    sa.Column("finish_time", sa.BigInteger, nullable=False),
    sa.Column("leased_until", sa.BigInteger, nullable=False),
)
