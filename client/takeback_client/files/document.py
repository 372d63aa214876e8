"""Reads YAML or JSON into mappings, lists and text that know their lines.

No scalar is given a type here. `no`, `1.10`, `0755` and dates stay the text that was written, and the format's
own field decides what it means.

It reads the parser's events, because `yaml.compose` refuses an anchor that is defined twice, and does not keep the
anchors and tags by which YAML silently drops text, as in `content: &copy 2020` or `command: ! grep`.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from takeback_client.files.characters import ODD_SPACE_PROBLEM, ODD_SPACES, check_characters
from takeback_client.files.decoding import decode
from takeback_client.files.json_as_yaml import NotJsonError, json_as_yaml, starts_like_json
from takeback_client.files.nodes import QUOTE_IT, DocumentError, ListNode, MappingNode, Node, TextNode
from takeback_client.files.syntax_errors import explain_syntax_error

MAX_DEPTH = 20
# These two count an alias as all that it stands for.
MAX_VALUES = 500_000
MAX_CHARACTERS = 8 << 20

# Programs that write YAML wrap a long value at 80 columns. A line that ends earlier was ended by a person.
_WRAP_COLUMN = 79
_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_TAGS = {None, *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "timestamp", "seq", "map"))}
_ODD_SPACE_AFTER_KEY = re.compile(rf"(-|[\w-]+:)[{ODD_SPACES}]")
_COMMENT = re.compile(r"[ \t]+(?P<comment>#.*)")
_QUOTATION = re.compile(r"""(?<!\w)(?P<quote>["'])(?:.*?(?P=quote)|(?P<unclosed>.*)$)""", re.DOTALL)


def parse(data: bytes) -> MappingNode:
    text = decode(data)
    json_error = None
    if starts_like_json(text):
        try:
            text = json_as_yaml(text)
        except NotJsonError as failure:
            json_error = failure
    check_characters(text)
    lines = text.split("\n")
    try:
        return _NodeBuilder(text, lines).document()
    except yaml.MarkedYAMLError as failure:
        raise json_error or explain_syntax_error(failure, lines) from None


class _Anchored(NamedTuple):
    node: Node
    value_count: int
    character_count: int


class _NodeBuilder:
    def __init__(self, text: str, lines: list[str]) -> None:
        self._lines = lines
        self._events: Iterator[Any] = yaml.parse(text, _LOADER)
        self._anchors: dict[str, _Anchored] = {}
        self._unused_anchor_lines: dict[str, int] = {}
        self._value_count = 0
        self._character_count = 0

    def document(self) -> MappingNode:
        """The file's one document that is not empty."""
        found: MappingNode | None = None
        for event in self._events:
            if not isinstance(event, yaml.DocumentStartEvent):
                continue
            first = next(self._events)
            node = self._node(first, depth=1)
            if node is None:
                continue
            if found is not None:
                raise DocumentError(_line(first), "a second document starts here. Give each a file of its own")
            if not isinstance(node, MappingNode):
                raise DocumentError(
                    _line(first), "the file must hold one set of `key: value` lines, with a space after each colon"
                )
            found = node
        if found is None:
            raise DocumentError(1, "the file is empty")
        if self._unused_anchor_lines:
            anchor, line = next(iter(self._unused_anchor_lines.items()))
            raise DocumentError(line, f"YAML would drop `&{anchor}`, as an anchor that nothing uses. {QUOTE_IT}")
        return found

    def _node(self, event: Any, depth: int) -> Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.tag not in _TAGS:
            raise DocumentError(_line(event), f"YAML would drop the `!` that starts this value. {QUOTE_IT}")
        if depth > MAX_DEPTH:
            raise DocumentError(_line(event), f"it is nested more than {MAX_DEPTH} levels deep. Check the brackets")
        values_before = self._value_count
        characters_before = self._character_count
        self._count(event, values=1, characters=len(getattr(event, "value", "")))
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            node = self._text(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self._list(depth)
        else:
            node = self._mapping(_line(event), depth)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(
                node, self._value_count - values_before, self._character_count - characters_before
            )
        return node

    def _alias(self, event: Any) -> Node:
        anchored = self._anchors.get(event.anchor)
        if anchored is None:
            raise DocumentError(_line(event), f"`*{event.anchor}` names no earlier anchor. {QUOTE_IT}")
        self._unused_anchor_lines.pop(event.anchor, None)
        self._count(event, values=anchored.value_count, characters=anchored.character_count)
        return anchored.node

    def _text(self, event: Any) -> TextNode | None:
        text = TextNode(event.value)
        if "\0" in text:
            raise DocumentError(_line(event), "the value holds a NUL character. Write `\\\\0` for a backslash and 0")
        if event.style not in ("|", ">"):
            lines = self._lines[event.start_mark.line : event.end_mark.line + 1]
            text.joined = _joins_short_lines(lines, event.style)
        if event.style:
            return text
        text.bare = True
        if _ODD_SPACE_AFTER_KEY.match(text):
            raise DocumentError(_line(event), ODD_SPACE_PROBLEM)
        if event.anchor:
            self._unused_anchor_lines[event.anchor] = _line(event)
        if found := _COMMENT.match(self._lines[event.end_mark.line], event.end_mark.column):
            comment = found["comment"]
            if _closes_a_quote(comment, text):
                raise DocumentError(_line(event), f"YAML would cut this value short at ` #`. {QUOTE_IT}")
            text.cut = comment[1:2] not in ("", " ", "\t", "#")
        if text in ("", "~", "null") and not event.tag:
            return None
        return text

    def _list(self, depth: int) -> ListNode:
        items = ListNode()
        for event in self._events_until(yaml.SequenceEndEvent):
            items.append(self._node(event, depth + 1))
            items.lines.append(_line(event))
        return items

    def _mapping(self, line: int, depth: int) -> MappingNode:
        mapping = MappingNode(line)
        for event in self._events_until(yaml.MappingEndEvent):
            written_key = self._node(event, depth + 1)
            if not isinstance(written_key, str):
                raise DocumentError(_line(event), f"a key must be text. If this is part of a value: {QUOTE_IT.lower()}")
            key = written_key.strip(" \t")
            if key in mapping:
                raise DocumentError(_line(event), f"{key!r} is also on line {mapping.lines[key]}. Keep one of them")
            mapping.add(key, self._node(next(self._events), depth + 1), _line(event))
        if "<<" in mapping:
            _merge(mapping, mapping.pop("<<"), mapping.lines.pop("<<"))
        return mapping

    def _events_until(self, end: type[yaml.Event]) -> Iterator[Any]:
        return itertools.takewhile(lambda event: not isinstance(event, end), self._events)

    def _count(self, event: Any, *, values: int, characters: int) -> None:
        self._value_count += values
        self._character_count += characters
        if self._value_count > MAX_VALUES:
            limit = f"{MAX_VALUES:,} values"
        elif self._character_count > MAX_CHARACTERS:
            limit = f"{MAX_CHARACTERS >> 20} MiB of text"
        else:
            return
        raise DocumentError(_line(event), f"the file passes {limit} here, with any aliases expanded. Split it")


def _merge(mapping: MappingNode, merged: Node, line: int) -> None:
    """Adds the keys that `<<` brings in, where the mapping does not have its own."""
    sources = merged if isinstance(merged, ListNode) else [merged]
    for source in sources:
        if not isinstance(source, MappingNode):
            raise DocumentError(line, "`<<` can only merge in a set of keys, as in `<<: *defaults`")
        for key, value in source.items():
            if key not in mapping:
                mapping.add(key, value, source.lines[key])


def _closes_a_quote(comment: str, text: str) -> bool:
    """Whether what YAML takes for a comment is the rest of a quotation, as in `git commit -m "Fix #12"`."""
    return any(found["unclosed"] is not None and found["quote"] in comment for found in _QUOTATION.finditer(text))


def _joins_short_lines(lines: list[str], quote: str | None) -> bool:
    for line, following in itertools.pairwise(map(str.rstrip, lines)):
        if line.endswith("\\"):
            # It continues a line between double quotes. Anywhere else YAML keeps it, and adds a space.
            if quote != '"':
                return True
        elif line and following:
            next_word = following.split(maxsplit=1)[0]
            if len(f"{line} {next_word}") < _WRAP_COLUMN:
                return True
    return False


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
