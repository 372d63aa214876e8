"""The service's database: stored rules and verdicts."""
