"""Writes reviewed changes to the real resources, wholly or not at all."""
