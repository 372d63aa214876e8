"""Each verdict's namespace. Earlier verdicts have none, so only tokens over all namespaces list them."""

import sqlalchemy as sa
from alembic import op

from takeback_shared.db.database import Key

revision = "invariant_0002"
down_revision = "invariant_0001"


def upgrade() -> None:
    op.add_column("verdicts", sa.Column("namespace", Key))
