"""Takeback and its peers, side by side. `make bench` runs it; docs/internals/performance.md has the method."""
