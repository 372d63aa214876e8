"""Runs commands, confined by bubblewrap."""
