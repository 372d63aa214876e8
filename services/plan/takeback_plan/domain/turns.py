"""An `llm` actor's conversation. Each turn is written once and names the one before, so that a position needs only
the last one's id, and rollbacks and forks share what they have in common."""

from __future__ import annotations

from typing import Literal

from takeback_plan.domain.state import Stored


class ToolCall(Stored):
    call_id: str
    tool: str
    arguments: str
    """As the model gave them, which may not be JSON."""


class Reply(Stored):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    ending: Literal["whole", "cut_off", "filtered"] = "whole"


class Conduct(Stored):
    """How the model has fared with the rules since a person last guided it."""

    failed_checks: int = 0
    """Since its last change that stood."""
    failed_reviews: int = 0
    """How often it said that it had finished, and was sent back by a `before_apply` rule."""


class Turn(Stored):
    """One call of the model."""

    turn_id: str
    parent_id: str
    depth: int
    """The head's depth when it was asked. It has been told of all runs up to there."""
    strategizing: bool
    conduct: Conduct
    reply: Reply
