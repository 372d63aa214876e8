"""Checkpoints have trees of file times. No table changes, but an older version's prune would delete those trees."""

revision = "checkpoint_0002"
down_revision = "checkpoint_0001"


def upgrade() -> None:
    pass
