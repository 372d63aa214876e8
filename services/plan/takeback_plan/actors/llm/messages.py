"""Converts between the stored conversation and pydantic-ai's messages."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from pydantic_ai.exceptions import UnexpectedModelBehavior
from pydantic_ai.messages import (
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_core import to_jsonable_python

from takeback_plan.domain import turns
from takeback_plan.domain.turns import Ending, Part, Reply, ThoughtPart, ToolCall, TurnInput

_CONTEXT_FULL = "model_context_window_exceeded"
# pydantic-ai's words, then those of servers that it passes on as they are. Some give none at all.
_ENDINGS: dict[str | None, Ending] = {
    "length": "cut_off",
    _CONTEXT_FULL: "cut_off",
    "content_filter": "filtered",
    **dict.fromkeys(("stop", "tool_call", "eos", "eos_token", "end_turn", "stop_sequence", "tool_use", None), "whole"),
}
# Anthropic refuses a request with a text that is only whitespace, even one that its own model wrote.
_BLANK_OUTPUT = "[The output is only whitespace.]"


def as_request(turn_input: TurnInput) -> ModelRequest:
    parts: list[ModelRequestPart] = [
        ToolReturnPart(
            each.tool,
            each.text if each.text.strip() else _BLANK_OUTPUT,
            each.call_id,
            outcome="success" if each.went_through else "failed",
        )
        for each in turn_input.results
    ]
    return ModelRequest([*parts, UserPromptPart(turn_input.news)] if turn_input.news else parts)


def as_response(reply: Reply, provider: str, *, with_thoughts: bool) -> ModelResponse:
    parts = []
    for part in reply.parts:
        if isinstance(part, ThoughtPart) and not with_thoughts:
            continue
        # One with an id stays, since OpenAI refuses reasoning without the item that followed it.
        if isinstance(part, turns.TextPart) and not part.text.strip() and not part.item_id:
            continue
        parts.append(_their_part(part, provider))
    return ModelResponse(parts, provider_name=provider)


def filled_the_context(response: ModelResponse) -> bool:
    """Whether the answer stopped at the end of the context window. pydantic-ai reports that as the output limit."""
    return (response.provider_details or {}).get("finish_reason") == _CONTEXT_FULL


def reply_from(response: ModelResponse) -> Reply:
    reason = response.finish_reason or (response.provider_details or {}).get("finish_reason")
    if reason not in _ENDINGS:
        # Half an answer has text and no call, as a last one does, and half of the work could be applied.
        raise UnexpectedModelBehavior(f"its answer ended with {reason!r}")
    return Reply(parts=tuple(_our_parts(response)), ending=_ENDINGS[reason])


def _their_part(part: Part, provider: str) -> ModelResponsePart:
    origin: dict[str, Any] = {"id": part.item_id or None, "provider_name": provider, "provider_details": part.extras}
    if isinstance(part, ToolCall):
        return ToolCallPart(part.tool, part.arguments, part.call_id, **origin)
    if isinstance(part, ThoughtPart):
        return ThinkingPart(part.text, signature=part.signature or None, **origin)
    return TextPart(part.text, **origin)


def _our_parts(response: ModelResponse) -> Iterator[Part]:
    """JSON can carry half of a surrogate pair, which can be neither stored nor sent back. In a call, it is kept as
    an escape, so that the call is refused and not run with other text than the model meant."""
    for part in response.parts:
        if not isinstance(part, TextPart | ThinkingPart | ToolCallPart):
            raise UnexpectedModelBehavior(f"its answer has a part of the kind {part.part_kind!r}")
        origin: dict[str, Any] = {"item_id": part.id or "", "extras": to_jsonable_python(part.provider_details or {})}
        if isinstance(part, ToolCallPart):
            given = part.args or {}
            text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
            arguments = text.encode(errors="backslashreplace").decode()
            yield ToolCall(call_id=part.tool_call_id, tool=part.tool_name, arguments=arguments, **origin)
            continue
        text = part.content.encode(errors="replace").decode()
        if isinstance(part, ThinkingPart):
            yield ThoughtPart(text=text, signature=part.signature or "", **origin)
        else:
            yield turns.TextPart(text=text, **origin)
