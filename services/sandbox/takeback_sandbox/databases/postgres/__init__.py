"""PostgreSQL: one transaction on the real database, observed through its own snapshots."""
