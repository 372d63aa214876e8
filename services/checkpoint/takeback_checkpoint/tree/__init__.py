"""Merkle trees: their format, edits and differences. Nothing here does I/O."""
