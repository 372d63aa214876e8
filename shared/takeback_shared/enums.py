"""The words that people read for the values of protobuf enums: `waiting` for PLAN_STATE_WAITING."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from google.protobuf.descriptor import EnumDescriptor


def enum_word(enum: Any, number: int) -> str:
    """`enum` is a generated enum, such as `PlanState`."""
    return descriptor_word(enum.DESCRIPTOR, number)


def descriptor_word(descriptor: EnumDescriptor, number: int) -> str:
    """Empty for the unspecified value, and `unknown_7` for a value that a later version added."""
    if number == 0:
        return ""
    return words_by_number(descriptor).get(number, f"unknown_{number}")


@functools.cache
def words_by_number(descriptor: EnumDescriptor) -> Mapping[int, str]:
    """Every value but the unspecified one."""
    prefix = descriptor.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return {value.number: value.name.removeprefix(prefix).lower() for value in descriptor.values if value.number}
