"""Each event's place in the one stream of all plans. No row is rewritten, however many there are."""

import sqlalchemy as sa
from alembic import op

revision = "plan_0003"
down_revision = "plan_0002"

PLACED = sa.text("position IS NOT NULL")
UNPLACED = sa.text("position IS NULL")


def upgrade() -> None:
    op.add_column("events", sa.Column("arrival", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("events", sa.Column("position", sa.BigInteger))
    if op.get_bind().dialect.name == "postgresql":
        op.execute("CREATE SEQUENCE event_arrivals")
        op.execute("ALTER TABLE events ALTER arrival SET DEFAULT nextval('event_arrivals')")
    op.create_index("events_placed", "events", ["position"], unique=True, sqlite_where=PLACED, postgresql_where=PLACED)
    op.create_index(
        "events_unplaced", "events", ["arrival", "plan_id", "number"], sqlite_where=UNPLACED, postgresql_where=UNPLACED
    )
    stream = op.create_table(
        "event_stream",
        sa.Column("singleton", sa.Boolean, primary_key=True),
        sa.Column("pruned_through", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(stream, [{"singleton": True, "pruned_through": 0}])
