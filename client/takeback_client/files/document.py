"""Reads YAML or JSON into mappings, lists and text that know their lines.

No scalar is given a type here. `no`, `1.10`, `0755` and dates stay the text that was written, and the format's
own field decides what it means.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from takeback_client.files.decoding import ODD_SPACE, ODD_SPACES, decode
from takeback_client.files.nodes import QUOTE_IT, DocumentError, Items, Scalar, Table, Value

MAX_DEPTH = 20
# These two count an alias as all that it stands for.
MAX_VALUES = 500_000
MAX_CHARACTERS = 8 << 20

# Programs that write YAML wrap a long value at 80 columns. A line that ends earlier was ended by a person.
_WRAP_COLUMN = 79
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAGS = {None, *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "timestamp", "seq", "map"))}
_MISSPACED = re.compile(rf"(-|[\w-]+:)[{ODD_SPACES}]")
_COMMENT = re.compile(r"[ \t]+(#.*)")
_OPEN_QUOTE = re.compile(r"""(?<!\w)(["'])(?:.*?\1|(.*)$)""", re.DOTALL)
_STRAY_LINES = {
    "```": "this is a Markdown code fence. Delete it, and the one that closes it",
    "<<<<<<<": "this is a marker from a merge conflict. Resolve the conflict",
}


def parse(data: bytes) -> Table:
    text, not_json = decode(data)
    lines = text.split("\n")
    try:
        return _Builder(text, lines).document()
    except yaml.MarkedYAMLError as failure:
        raise not_json or _syntax_error(failure, lines) from None


def _syntax_error(failure: yaml.MarkedYAMLError, lines: list[str]) -> DocumentError:
    problem = f"{failure.problem} {failure.context or ''}".strip()
    unclosed = re.search("quoted scalar|flow (mapping|sequence)|simple key", failure.context or "")
    mark = (failure.context_mark if unclosed else None) or failure.problem_mark
    number = min(mark.line if mark else 0, len(lines) - 2)
    for (index, line), (start, cause) in itertools.product(enumerate(lines[: number + 1], 1), _STRAY_LINES.items()):
        if line.startswith(start):
            return DocumentError(index, cause)
    if re.search(f"^ *\t|[{ODD_SPACES}]", lines[number]):
        advice = "Use plain spaces, not tabs or no-break spaces"
    elif re.search("alias|anchor|mapping values|cannot start", problem):
        advice = "Check the indentation, and quote a value that holds `: ` or starts with a quote or a sign such as `*`"
    elif "escape" in problem or "hexdecimal" in problem:
        advice = "Between double quotes a backslash is an escape: double it, or use single quotes"
    else:
        advice = "Check the indentation, quotes and brackets"
    return DocumentError(number + 1, f"this is not valid YAML ({problem}). {advice}")


class _Anchored(NamedTuple):
    value: Value
    values: int
    characters: int


class _Builder:
    def __init__(self, text: str, lines: list[str]) -> None:
        self._lines = lines
        self._events: Iterator[Any] = yaml.parse(text, _LOADER)
        self._anchors: dict[str, _Anchored] = {}
        self._unused_anchors: dict[str, int] = {}
        self._values = self._characters = 0

    def document(self) -> Table:
        found: Table | None = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                first = next(self._events)
                value = self._value(first, 1)
                if value is not None and found is not None:
                    raise DocumentError(_line(first), "a second document starts here. Give each a file of its own")
                if value is not None and not isinstance(value, Table):
                    raise DocumentError(
                        _line(first), "the file must hold one set of `key: value` lines, with a space after each colon"
                    )
                found = found if value is None else value
        if found is None:
            raise DocumentError(1, "the file is empty")
        for anchor, line in self._unused_anchors.items():
            raise DocumentError(line, f"YAML would drop `&{anchor}`, as an anchor that nothing uses. {QUOTE_IT}")
        return found

    def _value(self, event: Any, depth: int) -> Value:
        if isinstance(event, yaml.AliasEvent):
            if not (anchored := self._anchors.get(str(event.anchor))):
                raise DocumentError(_line(event), f"`*{event.anchor}` names no earlier anchor. {QUOTE_IT}")
            self._unused_anchors.pop(str(event.anchor), None)
            self._grow(anchored.values, anchored.characters, event)
            return anchored.value
        if event.tag not in _TAGS:
            raise DocumentError(_line(event), f"YAML would drop the `!` that starts this value. {QUOTE_IT}")
        if depth > MAX_DEPTH:
            raise DocumentError(_line(event), f"it is nested more than {MAX_DEPTH} levels deep. Check the brackets")
        values, characters = self._values, self._characters
        self._grow(1, len(getattr(event, "value", "")), event)
        value: Value
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._items(depth)
        else:
            value = self._table(_line(event), depth)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(value, self._values - values, self._characters - characters)
        return value

    def _scalar(self, event: Any) -> Scalar | None:
        text = Scalar(event.value)
        if "\0" in text:
            raise DocumentError(_line(event), "the value holds a NUL character. Write `\\\\0` for a backslash and 0")
        if event.end_mark.line > event.start_mark.line and event.style not in ("|", ">"):
            text.joined = _joins_short_lines(self._lines[event.start_mark.line : event.end_mark.line + 1], event.style)
        if event.style:
            return text
        text.bare = True
        if _MISSPACED.match(text):
            raise DocumentError(_line(event), ODD_SPACE)
        if event.anchor:
            self._unused_anchors[event.anchor] = _line(event)
        if comment := _COMMENT.match(self._lines[event.end_mark.line], event.end_mark.column):
            if any(quote[2] is not None and quote[1] in comment[1] for quote in _OPEN_QUOTE.finditer(text)):
                raise DocumentError(_line(event), f"YAML would cut this value short at ` #`. {QUOTE_IT}")
            text.cut = comment[1][1:2] not in ("", " ", "\t", "#")
        return None if text in ("", "~", "null") and not event.tag else text

    def _items(self, depth: int) -> Items:
        items = Items()
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, depth + 1))
            items.lines.append(_line(event))
        return items

    def _table(self, line: int, depth: int) -> Table:
        table = Table(line)
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(written := self._value(event, depth + 1), str):
                raise DocumentError(_line(event), f"a key must be text. If this is part of a value: {QUOTE_IT.lower()}")
            if (key := written.strip(" \t")) in table:
                raise DocumentError(_line(event), f"{key!r} is also on line {table.lines[key]}. Keep one of them")
            table[key], table.lines[key] = self._value(next(self._events), depth + 1), _line(event)
        if "<<" in table:
            _merge(table, table.pop("<<"), table.lines.pop("<<"))
        return table

    def _grow(self, values: int, characters: int, event: Any) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values" if self._values > MAX_VALUES else f"{MAX_CHARACTERS >> 20} MiB of text"
            raise DocumentError(_line(event), f"the file passes {limit} here, with any aliases expanded. Split it")


def _merge(table: Table, sources: Value, line: int) -> None:
    for source in sources if isinstance(sources, Items) else [sources]:
        if not isinstance(source, Table):
            raise DocumentError(line, "`<<` can only merge in a set of keys, as in `<<: *defaults`")
        for key in [key for key in source if key not in table]:
            table[key], table.lines[key] = source[key], source.lines[key]


def _joins_short_lines(lines: list[str], quote: str | None) -> bool:
    for line, following in itertools.pairwise(map(str.rstrip, lines)):
        if line.endswith("\\"):
            # It continues a line between double quotes. Anywhere else YAML keeps it, and adds a space.
            if quote != '"':
                return True
        elif line and following and len(line) + 1 + len(following.split(maxsplit=1)[0]) < _WRAP_COLUMN:
            return True
    return False


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
