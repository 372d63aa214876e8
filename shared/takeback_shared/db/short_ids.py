"""Finds the id that a unique prefix or suffix stands for."""

from __future__ import annotations

import sqlalchemy as sa

from takeback_shared.errors import InvalidArgumentError, NotFoundError
from takeback_shared.ids import could_be_part_of_id, is_id
from takeback_shared.reasons import Reason

_NOT_FOUND = {
    "checkpoint": Reason.CHECKPOINT_NOT_FOUND,
    "decision": Reason.DECISION_NOT_FOUND,
    "plan": Reason.PLAN_NOT_FOUND,
    "run": Reason.RUN_NOT_FOUND,
}


def resolve_id(
    connection: sa.Connection, column: sa.Column[str], given: str, kind: str, hint: str, *where: sa.ColumnElement[bool]
) -> str:
    """Returns the one id in `column` that matches. `hint` is the command that lists this `kind` of thing."""
    not_found = _NOT_FOUND[kind]
    text = given.strip().upper()
    matches: list[str] = []
    if could_be_part_of_id(text):
        query = sa.select(column).where(_matching(column, text), *where).order_by(column).limit(2)
        matches = list(connection.scalars(query))
    if not matches:
        pruned = " If its plan has ended, it may have been pruned." if kind == "checkpoint" else ""
        raise NotFoundError(not_found, f"There is no {kind} {given!r}.{pruned} See `{hint}`.")
    if len(matches) > 1:
        raise InvalidArgumentError(
            Reason.AMBIGUOUS_ID,
            f"{given!r} matches more than one {kind}, such as {' and '.join(matches)}. Give more of the id.",
        )
    return matches[0]


def _matching(column: sa.Column[str], text: str) -> sa.ColumnElement[bool]:
    if is_id(text):
        return column == text
    return column.startswith(text) | column.endswith(text)
