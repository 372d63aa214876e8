"""An `llm` actor's conversation. Each turn is written once and names the one before, so that a position needs only
the last one's id, and rollbacks and forks share what they have in common.

This form is stored, so it owes nothing to the library that calls the model.
"""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from takeback_shared.db.stored import Stored, stored_as


class _Part(Stored):
    item_id: str = ""
    """The provider's name for this part, if it has one."""
    extras: dict[str, JsonValue] = Field(default_factory=dict)
    """What else the provider wants back with it. Nothing here reads it."""


class TextPart(_Part):
    kind: Literal["speech"] = "speech"
    text: str


class ThoughtPart(_Part):
    kind: Literal["thought"] = "thought"
    text: str
    signature: str = ""


class ToolCall(_Part):
    kind: Literal["call"] = "call"
    call_id: str
    tool: str
    arguments: str
    """As the model gave them, which may not be JSON."""


Part = TextPart | ThoughtPart | ToolCall
Ending = Literal["whole", "cut_off", "filtered"]


class Reply(Stored):
    parts: tuple[Annotated[Part, Field(discriminator="kind")], ...]
    ending: Ending

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if isinstance(part, TextPart))

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


class ToolResult(Stored):
    """What became of one call of the turn before."""

    call_id: str
    tool: str
    text: str
    went_through: bool

    @classmethod
    def of(cls, call: ToolCall, text: str, *, went_through: bool) -> ToolResult:
        return cls(call_id=call.call_id, tool=call.tool, text=text, went_through=went_through)


class TurnInput(Stored):
    """What the model is newly told."""

    results: tuple[ToolResult, ...] = ()
    news: str = ""


class FailureCounts(Stored):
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
    failure_counts: FailureCounts = stored_as("conduct")
    input: TurnInput = stored_as("briefing")
    reply: Reply
