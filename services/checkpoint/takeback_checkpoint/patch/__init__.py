"""Differences as text that people can read and `git apply` accepts."""
