"""What a file is read into: mappings, lists and text that know how and where they were written."""

from __future__ import annotations

from typing import Any, TypeAlias

QUOTE_IT = "Put the value in quotes, or on its own lines after `|`"


class DocumentError(Exception):
    """A mistake on one line of a file."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(line, problem)
        self.line = line
        self.problem = problem


class MappingNode(dict[str, Any]):
    """A mapping, with the line of each key."""

    def __init__(self, line: int) -> None:
        self.line = line
        self.lines: dict[str, int] = {}

    def add(self, key: str, value: Node, line: int) -> None:
        self[key] = value
        self.lines[key] = line


class ListNode(list[Any]):
    """A list, with the line of each item."""

    def __init__(self) -> None:
        self.lines: list[int] = []


class TextNode(str):
    """Text, with what YAML did to it that its writer may not expect. Whether that matters depends on the field."""

    bare = False
    """It has no quotes."""
    joined = False
    """It was written on several short lines, which YAML made one."""
    cut = False
    """What follows it, as in `Fixes #12`, is a comment to YAML and may not be one to its writer."""


Node: TypeAlias = MappingNode | ListNode | TextNode | None
