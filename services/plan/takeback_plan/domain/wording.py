"""Pieces of the one-line messages that people read."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.plan.v1.decision_pb2 import Decision
from takeback.type.v1.change_pb2 import Conflict
from takeback_shared.ids import short_id
from takeback_shared.paths import full_path, path_in_message
from takeback_shared.text import and_more, one_line


def decision_label(decision: Decision) -> str:
    return f'"{one_line(decision.name)}" ({short_id(decision.decision_id)})'


def join_first(items: Sequence[str], limit: int = 3) -> str:
    return and_more(items[:limit], len(items))


def conflicts_in_words(conflicts: Sequence[Conflict]) -> str:
    return join_first([f"{path_in_message(full_path(each.resource, each.path))} {each.reason}" for each in conflicts])
