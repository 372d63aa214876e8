"""A stored definition, as YAML."""

from __future__ import annotations

from typing import Any

from google.protobuf.message import Message

from takeback_client.cli.invocation import Invocation
from takeback_client.cli.screen import Screen
from takeback_client.json_form import as_json


def report_definition(invocation: Invocation, definition: Message) -> None:
    value = as_json(definition)
    invocation.report(value, lambda screen: show_yaml(screen, value))


def report_removal(invocation: Invocation, kind: str, name: str) -> None:
    invocation.report({"name": name, "removed": True}, f"Removed the {kind} {name}. Existing plans are not affected.")


def show_yaml(screen: Screen, value: dict[str, Any], indent: str = "") -> None:
    import yaml  # Imported late, to keep commands quick to start.

    class Dumper(yaml.SafeDumper):
        def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
            return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    text = yaml.dump(_without_blanks(value), Dumper=Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)
    screen.block(text, indent)


def _without_blanks(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_blanks(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: _without_blanks(item) for key, item in value.items() if not _is_blank(item)}


def _is_blank(value: Any) -> bool:
    """0 is not blank, although it equals False."""
    return value is False or value in (None, "", [], {})
