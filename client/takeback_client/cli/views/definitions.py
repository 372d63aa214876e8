"""A stored definition, as YAML."""

from __future__ import annotations

from typing import Any

from google.protobuf.message import Message

from takeback_client.cli.screen import Screen
from takeback_client.cli.session import Session
from takeback_client.values import as_json


def report_definition(session: Session, definition: Message) -> None:
    value = as_json(definition)
    session.report(value, lambda screen: show_yaml(screen, value))


def report_removal(session: Session, kind: str, name: str) -> None:
    session.report({"name": name, "removed": True}, f"Removed the {kind} {name}. Existing plans are not affected.")


def show_yaml(screen: Screen, value: dict[str, Any], indent: str = "") -> None:
    import yaml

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
    return {
        key: _without_blanks(item)
        for key, item in value.items()
        if item is not False and item not in (None, "", [], {})
    }
