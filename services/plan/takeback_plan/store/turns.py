"""The turns of `llm` actors' conversations, each with what the model was newly told and what it answered."""

from __future__ import annotations

import sqlalchemy as sa

from takeback_plan.domain.turns import Turn
from takeback_plan.store.tables import turns

_INSERT = turns.insert()
_BY_ID = sa.select(turns.c.body).where(turns.c.turn_id == sa.bindparam("id"))


def _conversation_query() -> sa.Select[bytes]:
    links = (turns.c.turn_id, turns.c.parent_id)
    last = sa.select(*links, sa.literal_column("0", sa.Integer).label("age"))
    chain = last.where(turns.c.turn_id == sa.bindparam("id")).cte("chain", recursive=True)
    chain = chain.union_all(sa.select(*links, chain.c.age + 1).join(chain, turns.c.turn_id == chain.c.parent_id))
    whole = sa.select(turns.c.body).join(chain, chain.c.turn_id == turns.c.turn_id)
    return whole.order_by(chain.c.age.desc())


_CONVERSATION = _conversation_query()


def add_turn(connection: sa.Connection, plan_id: str, turn: Turn) -> None:
    row = {"turn_id": turn.turn_id, "plan_id": plan_id, "parent_id": turn.parent_id}
    connection.execute(_INSERT, {**row, "body": turn.encode()})


def read_turn(connection: sa.Connection, turn_id: str) -> Turn:
    return _turn(connection.execute(_BY_ID, {"id": turn_id}).scalar_one())


def conversation(connection: sa.Connection, turn_id: str) -> list[Turn]:
    """The turns up to this one, oldest first."""
    return [_turn(body) for body in connection.scalars(_CONVERSATION, {"id": turn_id})]


def _turn(body: bytes) -> Turn:
    return Turn.decode(body, "The plan's conversation")
