"""Sandboxes of files: their index, their writes and merges, and what a step does to them."""
