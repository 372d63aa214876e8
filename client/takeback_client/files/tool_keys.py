"""A step's key for each tool, made from the tool catalogue."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field, create_model
from pydantic.fields import FieldInfo

from takeback.type.v1.step_pb2 import Step
from takeback_client.files.fields import Count, Flag, Prose, Query, Script, Text, Word
from takeback_client.files.sections import Section, short_form
from takeback_shared.contracts.tools import TOOLS, Shell, TextKind, Tool

_FILE_TYPES: dict[object, Any] = {
    bool: Flag,
    int: Count,
    TextKind.PATH: Word,
    TextKind.CONTENT: Text,
    TextKind.SCRIPT: Script,
    TextKind.SQL: Query,
}
_ABOUT_ARGUMENTS = " An action's arguments reach it as variables, such as $ARG_NEW_NAME."


def with_tool_keys(section: type[Section]) -> type[Section]:
    keys: dict[str, Any] = {}
    for name, tool in TOOLS.items():
        description = str(tool.__doc__)
        if tool is Shell:
            description += _ABOUT_ARGUMENTS
        keys[name] = (_key_type(tool) | None, Field(None, description=description))
    return create_model("ToolKeys", __base__=section, **keys)


def tool_step(name: str, value: str | Section) -> Step:
    """The step for what a file has under a tool's key."""
    tool = TOOLS[name]
    if isinstance(value, Section):
        return tool.model_validate(dict(value)).step()
    [only_field] = _own_fields(tool)
    return tool.model_validate({only_field: value}).step()


def _own_fields(tool: type[Tool]) -> dict[str, FieldInfo]:
    """A file gives a step's own fields, such as `resource`, beside the tool's key and not under it."""
    return {name: field for name, field in tool.model_fields.items() if name not in Step.DESCRIPTOR.fields_by_name}


def _key_type(tool: type[Tool]) -> Any:
    fields = _own_fields(tool)
    first_field = next(iter(fields.values()))
    if len(fields) == 1 and _kind(first_field) in (TextKind.SCRIPT, TextKind.SQL):
        return _file_type(first_field)
    keys: dict[str, Any] = {
        name: (_file_type(field), Field(field.default, description=field.description)) for name, field in fields.items()
    }
    section = create_model(tool.__name__, __base__=Section, **keys)
    required = {name for name, field in fields.items() if field.is_required()}
    if "path" in fields and required <= {"path"}:
        return Annotated[section, short_form(section)]
    return section


def _file_type(field: FieldInfo) -> Any:
    kind = _kind(field)
    if kind is TextKind.PATH and not field.is_required():
        return Prose  # Unlike `Word`, it may be empty.
    return _FILE_TYPES[kind]


def _kind(field: FieldInfo) -> object:
    """A text field's `TextKind`, or any other field's type."""
    text_kinds = [each for each in field.metadata if isinstance(each, TextKind)]
    return text_kinds[0] if text_kinds else field.annotation
