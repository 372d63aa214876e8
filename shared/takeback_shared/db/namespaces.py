"""Conditions that keep a query within a caller's namespaces."""

from __future__ import annotations

import sqlalchemy as sa

from takeback_shared.auth.principal import Namespaces


def is_within(namespace: sa.ColumnElement[str], allowed: Namespaces) -> sa.ColumnElement[bool]:
    """For a column that holds a namespace. A row that has none is only for a caller who may use all."""
    return sa.true() if allowed.is_all else namespace.in_(sorted(allowed.names))


def is_named_within(name: sa.ColumnElement[str], allowed: Namespaces) -> sa.ColumnElement[bool]:
    """For a column that holds `namespace/name`."""
    if allowed.is_all:
        return sa.true()
    return sa.or_(sa.false(), *(name.startswith(f"{each}/", autoescape=True) for each in sorted(allowed.names)))
