"""Runs recordings again, and compares every answer."""
