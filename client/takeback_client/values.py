"""Converts between plain Python values and the fields of the API's messages."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from google.protobuf.duration_pb2 import Duration

from takeback_shared.enums import words_by_number
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason


def enum_words(enum: Any) -> list[str]:
    """The short, lower-case names of a generated enum's values."""
    return list(words_by_number(enum.DESCRIPTOR).values())


def enum_value(enum: Any, name: str | None) -> Any:
    """The reverse of `enum_word`, in any letter case."""
    if name is None:
        return 0
    wanted = name.strip().lower().replace("-", "_")
    for number, known in words_by_number(enum.DESCRIPTOR).items():
        if known == wanted:
            return number
    raise InvalidArgumentError(
        Reason.INVALID_CHOICE, f"{name!r} is not known here. Use one of {', '.join(enum_words(enum))}."
    )


def duration(length: float | timedelta | None) -> Duration | None:
    """A number counts as seconds."""
    if length is None:
        return None
    if not isinstance(length, timedelta):
        length = timedelta(seconds=length)
    message = Duration()
    message.FromTimedelta(length)
    return message


def listed(values: Sequence[str]) -> Sequence[str]:
    """One string counts as one item, not as its letters."""
    return [values] if isinstance(values, str) else values


def as_text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
