"""Evaluates the Common Expression Language, in worker processes."""
