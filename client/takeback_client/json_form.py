"""`as_json`: the API's messages as plain values, which is how `--format json` prints them."""

from __future__ import annotations

from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from takeback.type.v1 import options_pb2
from takeback_client.values import as_text
from takeback_shared.enums import descriptor_word
from takeback_shared.paths import path_to_text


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
            values[field.name] = [_plain_value(field, item) for item in value]
        else:
            values[field.name] = _plain_value(field, value)
    if message.DESCRIPTOR.full_name == "takeback.plan.v1.Profile":
        # No profile is `{}`, and any other reads as its file does.
        return {key: value for key, value in values.items() if value}
    if message.DESCRIPTOR.full_name in ("takeback.type.v1.Change", "takeback.type.v1.Conflict"):
        values["path"] = f"{values['resource']}/{values['path']}".removesuffix("/")
    return values


def _plain_value(field: Any, value: Any) -> Any:
    if field.enum_type:
        return descriptor_word(field.enum_type, value) or None
    if isinstance(value, Timestamp):
        return value.ToJsonString()
    if isinstance(value, Duration):
        return value.ToTimedelta().total_seconds()
    if isinstance(value, Message):
        return as_json(value)
    if isinstance(value, bytes):
        return _plain_bytes(field, value)
    if field.name.endswith("_id"):
        return value or None
    return value


def _plain_bytes(field: Any, value: bytes) -> str | None:
    bytes_format = field.GetOptions().Extensions[options_pb2.bytes_format]
    if bytes_format == options_pb2.BYTES_FORMAT_HEX:
        return value.hex() or None
    if bytes_format == options_pb2.BYTES_FORMAT_TEXT:
        return as_text(value)
    return path_to_text(value)
