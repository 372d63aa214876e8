"""The names of actions, projects and profiles."""

from __future__ import annotations

from takeback_shared.ids import full_name


def catalog_name(given: str, kind: str) -> str:
    """The stored form, which is in lower case: two spellings must never make two things."""
    return full_name(given, kind).lower()
