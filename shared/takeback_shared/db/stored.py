"""Records that are stored as JSON, in a form that replicas of two releases can share."""

from __future__ import annotations

from typing import Any, Self, TypeVar

from google.protobuf.message import Message
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

Value = TypeVar("Value")
_HINT_PREFIX = "hint_"


def added(default: Value) -> Value:
    """Declares a field that an earlier release does not know. It is stored only while it differs from its default."""
    return Field(default=default, exclude_if=lambda value: bool(value == default))


def stored_as(key: str, **default: Any) -> Any:
    """Declares a field whose key in stored JSON is not its name, as when the field has been renamed."""
    return Field(validation_alias=key, serialization_alias=key, **default)


class Stored(BaseModel):
    """A field's name is its key, unless it is declared with `stored_as`.

    An unknown key may change what has to be done, so it is refused. One that starts with `hint_` is safe to pass over,
    and is written back as it was found.
    """

    model_config = ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64", extra="allow", serialize_by_alias=True, validate_by_name=True
    )

    @model_validator(mode="after")
    def _refuse_unknown_keys(self) -> Self:
        for key in self.model_extra or ():
            if not key.startswith(_HINT_PREFIX):
                raise PydanticCustomError("unknown_key", "{key} is not a field", {"key": key})
        return self

    @classmethod
    def decode(cls, data: bytes | str, owner: str) -> Self:
        """`owner` names the record in an error, as in "Plan 01ARZ3ND"."""
        try:
            return cls.model_validate_json(data, by_name=False)
        except ValidationError as failure:
            unknown = [part for part in map(_unknown_part, failure.errors()) if part]
            if not unknown:
                raise
            raise unknown_format(owner, " and ".join(unknown)) from None

    def encode(self) -> bytes:
        return self.model_dump_json().encode()

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return self.model_copy(update=changes)


def refuse_unknown_values(owner: str, message: Message, *enum_fields: str) -> None:
    """Protobuf keeps an enum value that it does not know, so code that branches on one must ask first."""
    for name in enum_fields:
        field = message.DESCRIPTOR.fields_by_name[name]
        value = getattr(message, name)
        assert field.enum_type is not None
        if value not in field.enum_type.values_by_number:
            raise unknown_format(owner, f"the value {value} of `{field.full_name}`")


def unknown_format(owner: str, part: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        Reason.FORMAT_UNKNOWN,
        f"{owner} was stored by a newer Takeback: this version does not know {part}. It was left untouched. "
        "Upgrade Takeback, or try again when the upgrade has reached every replica.",
    )


def _unknown_part(error: ErrorDetails) -> str:
    """Empty if the error is not of a kind that a newer release could cause."""
    place = [str(part) for part in error["loc"]]
    match error["type"]:
        case "unknown_key":
            return f"the field `{'.'.join([*place, error['ctx']['key']])}`"
        case "union_tag_invalid":
            return f"the kind {error['ctx']['tag']!r} of `{'.'.join(place)}`"
        case "literal_error" | "enum":
            return f"the value {error['input']!r} of `{'.'.join(place)}`"
    return ""
