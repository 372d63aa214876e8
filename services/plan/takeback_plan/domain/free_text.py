"""Bounds what callers write in words, which comes back in many responses and must leave room in each."""

from __future__ import annotations

from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason

_MAX_BYTES = {"prompt": 256 << 10, "reasoning": 256 << 10, "guidance": 64 << 10, "commit_message": 64 << 10}


def check_size(field: str, size: int) -> None:
    if size > _MAX_BYTES[field]:
        raise InvalidArgumentError(
            Reason.TEXT_TOO_LONG,
            f"`{field}` is {size:,} bytes long, and the limit is {_MAX_BYTES[field] >> 10} KiB. Shorten it.",
            field=field,
        )
