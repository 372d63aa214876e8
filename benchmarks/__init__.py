"""Takeback and its peers, side by side. `make bench` runs it; docs/performance.md has the method."""
