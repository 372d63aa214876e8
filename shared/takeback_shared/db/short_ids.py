"""Finds the id that a unique prefix or suffix stands for."""

from __future__ import annotations

import sqlalchemy as sa

from takeback_shared.errors import InvalidArgumentError, NotFoundError
from takeback_shared.ids import could_be_part_of_id, is_id
from takeback_shared.reasons import Reason


def resolve_id(
    connection: sa.Connection, column: sa.Column[str], given: str, kind: str, hint: str, *where: sa.ColumnElement[bool]
) -> str:
    """Returns the one id in `column` that matches. `hint` is the command that lists this `kind` of thing."""
    text = given.strip().upper()
    matches: list[str] = []
    if could_be_part_of_id(text):
        match = column == text if is_id(text) else column.startswith(text) | column.endswith(text)
        matches = list(connection.scalars(sa.select(column).where(match, *where).order_by(column).limit(2)))
    if not matches:
        raise NotFoundError(f"{kind.upper()}_NOT_FOUND", f"There is no {kind} {given!r}. See `{hint}`.")
    if len(matches) > 1:
        raise InvalidArgumentError(
            Reason.AMBIGUOUS_ID,
            f"{given!r} matches more than one {kind}, such as {' and '.join(matches)}. Give more of the id.",
        )
    return matches[0]
