"""The little that the gateway reads of a request to a model. It knows the APIs of Anthropic, OpenAI and Google."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

_MESSAGE_LISTS = ("messages", "input", "contents")
_COUNTS_TOKENS = re.compile(r"(count_tokens|countTokens|input_tokens)$")


def is_allowed_path(path: str, patterns: Iterable[str]) -> bool:
    """The key may be good for more than the model, such as files or the account, so no other path is passed on."""
    decoded = unquote(path)
    if ".." in decoded or "\\" in decoded:
        return False
    return any(re.fullmatch("[^/]*".join(map(re.escape, pattern.split("*"))), decoded) for pattern in patterns)


class Turn:
    """A request that asks a model to go on with a conversation."""

    def __init__(self, fields: dict[str, Any], list_name: str) -> None:
        self._fields = fields
        self._list_name = list_name

    @classmethod
    def of(cls, path: str, body: bytes) -> Turn | None:
        try:
            fields = json.loads(body)
        except (ValueError, RecursionError):
            return None
        if not isinstance(fields, dict) or _COUNTS_TOKENS.search(path):
            return None
        for name in _MESSAGE_LISTS:
            messages = fields.get(name)
            if isinstance(messages, list) and messages and isinstance(messages[-1], dict):
                return cls(fields, name)
        return None

    @property
    def is_aside(self) -> bool:
        """An agent's other requests, as for a title or to judge a command, may come in the middle of a call."""
        # Codex offers a tool even when it asks for a title.
        return not self._offers_tools or "thread_title" in str(self._fields.get("client_metadata"))

    @property
    def _offers_tools(self) -> bool:
        # Codex lists them in a message of their own.
        holders = [self._fields, *self._fields[self._list_name]]
        return any(isinstance(each, dict) and each.get("tools") for each in holders)

    def body_with(self, text: str) -> bytes:
        """The request, with one more message from the user."""
        message = {"parts": [{"text": text}]} if self._list_name == "contents" else {"content": text}
        messages = [*self._fields[self._list_name], {"role": "user", **message}]
        return json.dumps({**self._fields, self._list_name: messages}).encode()
