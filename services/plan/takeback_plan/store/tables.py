"""The plan service's tables. Columns beside a `body` exist to be searched.

A `body` is a protobuf message, except in `turns`. That, `work`, `notes` and `position` are JSON: see `Stored`.
"""

from __future__ import annotations

import sqlalchemy as sa

from takeback_shared.db.database import Key, Serial
from takeback_shared.db.idempotency import requests_table

metadata = sa.MetaData()
requests = requests_table(metadata)


def _plan_id(*, primary_key: bool = False) -> sa.Column[str]:
    return sa.Column("plan_id", Key, sa.ForeignKey("plans.plan_id"), primary_key=primary_key, nullable=False)


def _bytes(name: str) -> sa.Column[bytes]:
    return sa.Column(name, sa.LargeBinary, nullable=False)


# Actions, projects, profiles, and the name of the default profile.
catalog = sa.Table(
    "catalog",
    metadata,
    sa.Column("kind", Key, primary_key=True),
    sa.Column("name", Key, primary_key=True),
    _bytes("body"),
)

plans = sa.Table(
    "plans",
    metadata,
    sa.Column("plan_id", Key, primary_key=True),
    sa.Column("create_time", sa.BigInteger, nullable=False),
    sa.Column("update_time", sa.BigInteger, nullable=False),
    sa.Column("state", sa.Integer, nullable=False),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    # When a worker may claim it, on the database's clock: at once if it is queued, or when its lease ends.
    sa.Column("due_time", sa.BigInteger),
    # When it began to wait for room on a sandbox replica. Such a plan always has a due time, which is indexed.
    sa.Column("line_time", sa.BigInteger),
    _bytes("body"),
    _bytes("work"),
    # Empty for a plan that spans several. Null for one of release 0.1.0, until `namespace_backfill` has come to it.
    sa.Column("namespace", Key),
    # As in `work`. Null for one that only release 0.1.0 has written, until a prune comes to it.
    sa.Column("lineage_id", Key),
    sa.Index("plans_by_due_time", "due_time"),
    sa.Index("plans_by_lineage", "lineage_id"),
    sa.Index("plans_by_namespace", "namespace", "plan_id"),
)

definitions = sa.Table("definitions", metadata, _plan_id(primary_key=True), _bytes("body"))

plan_projects = sa.Table(
    "plan_projects",
    metadata,
    sa.Column("project", Key, primary_key=True),
    _plan_id(primary_key=True),
    sa.Index("plan_projects_by_plan", "plan_id"),
)

decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("decision_id", Key, primary_key=True),
    _plan_id(),
    _bytes("body"),
    sa.Index("decisions_by_plan", "plan_id", "decision_id"),
)

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("serial", Serial, primary_key=True),
    sa.Column("run_id", Key, nullable=False),
    _plan_id(),
    sa.Column("decision_id", Key, sa.ForeignKey("decisions.decision_id"), nullable=False),
    sa.Column("parent_run_id", Key, nullable=False),
    sa.Column("depth", sa.Integer, nullable=False),
    # Whether the head descends from it. It follows from the head, and is kept so that no read walks the history.
    sa.Column("live", sa.Boolean, nullable=False),
    # Set once a step that passed the `side_effects` gate has started.
    sa.Column("effect_key", Key),
    sa.Column("output_id", Key, nullable=False),
    _bytes("body"),
    _bytes("notes"),
    sa.Index("runs_by_id", "run_id", unique=True),
    sa.Index("runs_in_line", "plan_id", "live", "depth"),
    sa.Index("runs_in_order", "plan_id", "depth", "serial"),
    sa.Index("runs_by_decision", "decision_id"),
    sa.Index("runs_by_effect", "effect_key"),
)

# Named by the run that printed it. Kept and forked runs share it.
outputs = sa.Table("outputs", metadata, sa.Column("output_id", Key, primary_key=True), _bytes("data"))

# Restore points: the position that each of a plan's checkpoints stands for.
marks = sa.Table(
    "marks",
    metadata,
    _plan_id(primary_key=True),
    sa.Column("checkpoint_id", Key, primary_key=True),
    sa.Column("saved", sa.Boolean, nullable=False),
    _bytes("position"),
)

# The runs that came after a corrected decision, in order.
replays = sa.Table(
    "replays",
    metadata,
    sa.Column("replay_id", Key, primary_key=True),
    sa.Column("ordinal", sa.Integer, primary_key=True),
    sa.Column("run_id", Key, nullable=False),
)

# One call of a model, with only what was new in it. A fork's turns go on from those of its source.
turns = sa.Table(
    "turns",
    metadata,
    sa.Column("turn_id", Key, primary_key=True),
    _plan_id(),
    sa.Column("parent_id", Key, nullable=False),
    _bytes("body"),
    sa.Index("turns_by_plan", "plan_id"),
)

_PLACED = sa.text("position IS NOT NULL")
_UNPLACED = sa.text("position IS NULL")

events = sa.Table(
    "events",
    metadata,
    _plan_id(primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True),
    _bytes("body"),
    # The order in which those without a position were written.
    sa.Column("arrival", sa.BigInteger, nullable=False, server_default="0"),
    # Its place among the events of all plans, once `event_stream.py` has given it one.
    sa.Column("position", sa.BigInteger),
    sa.Index("events_placed", "position", unique=True, sqlite_where=_PLACED, postgresql_where=_PLACED),
    sa.Index("events_unplaced", "arrival", "plan_id", "number", sqlite_where=_UNPLACED, postgresql_where=_UNPLACED),
)


@sa.event.listens_for(events, "after_create")
def _count_arrivals(_table: sa.Table, connection: sa.Connection, **_: object) -> None:
    """As a default, it also counts what a replica of release 0.1.0 inserts. On SQLite, the INSERT itself counts."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("CREATE SEQUENCE event_arrivals")
        connection.exec_driver_sql("ALTER TABLE events ALTER arrival SET DEFAULT nextval('event_arrivals')")


# One row. The stream begins after the last position that has been pruned.
event_stream = sa.Table(
    "event_stream",
    metadata,
    sa.Column("singleton", sa.Boolean, primary_key=True),
    sa.Column("pruned_through", sa.BigInteger, nullable=False),
)

# How each intent ended, by the event that accepted it: its response, or with a status code its Failure.
results = sa.Table(
    "results",
    metadata,
    _plan_id(primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True),
    sa.Column("code", sa.String, nullable=False),
    _bytes("body"),
)
