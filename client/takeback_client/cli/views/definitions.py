"""A stored definition, as YAML."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from google.protobuf.message import Message

from takeback_client.cli.invocation import Invocation
from takeback_client.cli.screen import Screen
from takeback_client.json_form import as_json
from takeback_shared.errors import InvalidArgumentError, NotFoundError

Definition = TypeVar("Definition", bound=Message)


def report_definition(invocation: Invocation, definition: Message) -> None:
    value = as_json(definition)
    invocation.report(value, lambda screen: show_yaml(screen, value))


def report_removal(invocation: Invocation, kind: str, name: str, *, along_with: str = "") -> None:
    removed = f"the {kind} {name} and {along_with}" if along_with else f"the {kind} {name}"
    invocation.report({"name": name, "removed": True}, f"Removed {removed}. Existing plans are not affected.")


def warn_of_users(invocation: Invocation, name: str, users: Sequence[str]) -> None:
    """Of a definition that has been removed. Each user is such as `the project local/shop`."""
    if users:
        invocation.notes.warning(
            f"{name} is still named by {', '.join(users)}. A plan that needs it is refused until it is added again."
        )


def about_to_be_replaced(get: Callable[[str], Definition], name: str) -> Definition | None:
    try:
        return get(name)
    except (NotFoundError, InvalidArgumentError):  # The update itself says what is wrong with the name.
        return None


def warn_of_dropped_options(invocation: Invocation, options: Sequence[str]) -> None:
    if options:
        invocation.notes.warning(
            f"--update replaces all of its settings. To keep the earlier ones, add: {' '.join(options)}"
        )


def warn_of_dropped_keys(invocation: Invocation, earlier: Message | None, stored: Message) -> None:
    """For a definition that comes from a file."""
    if earlier is None:
        return
    if dropped := list(_dropped_keys(_without_blanks(as_json(earlier)), _without_blanks(as_json(stored)))):
        invocation.notes.warning(f"--update replaces all of it, so it no longer has: {', '.join(dropped)}")


def _dropped_keys(earlier: dict[str, Any], stored: dict[str, Any]) -> Iterator[str]:
    for key, value in earlier.items():
        if key not in stored:
            yield key
        elif key == "invariants":
            yield from (f"{key}.{inner}" for inner in _dropped_keys(_by_name(value), _by_name(stored[key])))
        elif isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _dropped_keys(value, stored[key]))


def _by_name(rules: list[dict[str, Any]]) -> dict[str, Any]:
    return {rule["name"]: rule for rule in rules}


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
