"""Sandboxes that give a plan a private PostgreSQL server. `docs/internals/rehearsals.md` explains the parts."""
