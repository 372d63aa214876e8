"""The API's messages and enums as plain values, which is how `--format json` prints them."""

from __future__ import annotations

import functools
from datetime import timedelta
from typing import Any

from google.protobuf.descriptor import EnumDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from takeback_shared.errors import InvalidArgumentError
from takeback_shared.paths import path_to_text
from takeback_shared.reasons import Reason

# Bytes are paths, unless they are one of these.
_TEXT_FIELDS = {"output", "content", "text", "old_text", "new_text", "argv"}


@functools.cache
def _words(enum: EnumDescriptor) -> dict[int, str]:
    prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return {value.number: value.name.removeprefix(prefix).lower() for value in enum.values if value.number}


def words(enum: Any) -> list[str]:
    """The short, lower-case names of a generated enum's values."""
    return list(_words(enum.DESCRIPTOR).values())


def word(enum: Any, number: int) -> str:
    """`waiting` for PLAN_STATE_WAITING. Empty for an unspecified value."""
    return _word(enum.DESCRIPTOR, number)


def _word(enum: EnumDescriptor, number: int) -> str:
    return _words(enum).get(number, f"unknown_{number}" if number else "")


def enum_value(enum: Any, name: str | None) -> Any:
    """The reverse of `word`, in any letter case."""
    if name is None:
        return 0
    for number, known in _words(enum.DESCRIPTOR).items():
        if known == name.strip().lower().replace("-", "_"):
            return number
    raise InvalidArgumentError(
        Reason.INVALID_CHOICE, f"{name!r} is not known here. Use one of {', '.join(words(enum))}."
    )


def duration(length: float | timedelta | None) -> Duration | None:
    """A number counts as seconds."""
    if length is None:
        return None
    message = Duration()
    message.FromTimedelta(length if isinstance(length, timedelta) else timedelta(seconds=length))
    return message


def as_text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def as_json(message: Message) -> dict[str, Any]:
    """Keys are the fields' names. Unset parts are left out; an empty id or enum, or a missing exit code, is None."""
    values: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.has_presence and not message.HasField(field.name):
            if field.name == "exit_code":
                values[field.name] = None
        elif field.message_type and field.message_type.GetOptions().map_entry:
            values[field.name] = dict(sorted(value.items()))
        elif field.is_repeated:
            values[field.name] = [_plain(field, item) for item in value]
        else:
            values[field.name] = _plain(field, value)
    if message.DESCRIPTOR.full_name == "takeback.plan.v1.Profile":
        # No profile is `{}`, and any other reads as its file does.
        return {key: value for key, value in values.items() if value}
    if message.DESCRIPTOR.full_name in ("takeback.type.v1.Change", "takeback.type.v1.Conflict"):
        values["path"] = f"{values['resource']}/{values['path']}".removesuffix("/")
    return values


def _plain(field: Any, value: Any) -> Any:
    if field.enum_type:
        return _word(field.enum_type, value) or None
    if isinstance(value, Timestamp):
        return value.ToJsonString()
    if isinstance(value, Duration):
        return value.ToTimedelta().total_seconds()
    if isinstance(value, Message):
        return as_json(value)
    if isinstance(value, bytes):
        if field.name.endswith("_id"):
            return value.hex() or None
        return as_text(value) if field.name in _TEXT_FIELDS else path_to_text(value)
    return (value or None) if field.name.endswith("_id") else value
