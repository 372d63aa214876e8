"""Copies a real database into a base, and runs private servers on a base and a log."""
