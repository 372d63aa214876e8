"""Runs one rule against one change. There is a module for each kind of check."""
