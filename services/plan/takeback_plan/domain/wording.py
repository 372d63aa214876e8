"""Pieces of the one-line messages that people read."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.plan.v1.decision_pb2 import Decision
from takeback.type.v1.change_pb2 import Conflict
from takeback_shared.paths import path_in_message


def short(identifier: str) -> str:
    """The end of a ULID, which is its random part, and which every command accepts."""
    return identifier[-8:]


def one_line(text: str, limit: int = 80) -> str:
    words = " ".join(text[: limit * 4].split())
    clean = "".join(character if character.isprintable() else "?" for character in words)
    return clean if len(clean) <= limit else clean[: limit - 1] + "…"


def named(decision: Decision) -> str:
    return f'"{one_line(decision.name)}" ({short(decision.decision_id)})'


def some(items: Sequence[str], limit: int = 3) -> str:
    rest = len(items) - limit
    return ", ".join(items[:limit]) + (f" and {rest} more" if rest > 0 else "")


def full_path(resource: str, path: bytes) -> bytes:
    return resource.encode() + b"/" + path if path else resource.encode()


def conflicts_in_words(conflicts: Sequence[Conflict]) -> str:
    return some([f"{path_in_message(full_path(each.resource, each.path))} {each.reason}" for each in conflicts])
