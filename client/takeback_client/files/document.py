"""Reads YAML or JSON into mappings, lists and text that know their lines.

No scalar is given a type here. `no`, `1.10`, `0755` and dates stay the text that was written, and the format's
own field decides what it means.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

import yaml

MAX_FILE_BYTES = 4 << 20
MAX_DEPTH = 20
# Once aliases are expanded, counting each value's text and `_VALUE_COST` more.
MAX_EXPANDED_SIZE = 8 << 20
_VALUE_COST = 16

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")
_JSON_UNLIKE_YAML = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\.|[\x7f-\x9f\u2028\u2029]")
_LOOKS_LIKE_A_SPACE = re.compile("^[A-Za-z_-]*:?\xa0", re.MULTILINE)
_OPEN_QUOTE = re.compile(r"""(?<!\w)(["'])(?:.*?\1|(.*)$)""", re.DOTALL)
_QUOTE_IT = "Put the value in quotes, or on its own lines after `|`"


class DocumentError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(line, problem)
        self.line = line
        self.problem = problem


class Table(dict[str, Any]):
    """A mapping, with the line of each key."""

    def __init__(self, line: int) -> None:
        self.line = line
        self.lines: dict[str, int] = {}


class Items(list[Any]):
    """A list, with the line of each item."""

    def __init__(self) -> None:
        self.lines: list[int] = []


Value: TypeAlias = Table | Items | str | None


def parse(data: bytes) -> Table:
    if len(data) > MAX_FILE_BYTES:
        raise DocumentError(1, f"the file is larger than {MAX_FILE_BYTES >> 20} MiB. Move bulky content to a resource")
    text = _json_as_yaml(_decode(data))
    if found := _UNPRINTABLE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise DocumentError(line, f"it holds the control character U+{ord(found[0]):04X}. Delete it")
    if found := _LOOKS_LIKE_A_SPACE.search(text):
        line = text.count("\n", 0, found.end()) + 1
        raise DocumentError(line, "it has a no-break space, as text from a web page does. Use a plain space")
    try:
        return _Builder(text).document()
    except yaml.MarkedYAMLError as failure:
        raise _syntax_error(failure, text.split("\n")) from None


def _decode(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as failure:
        line = failure.object[: failure.start].decode(failure.encoding, errors="replace").count("\n") + 1
        name = failure.encoding.upper()
        raise DocumentError(line, f"it is not valid {name} text. Save the file as UTF-8") from None
    # Whether an editor ends the last line must not change a block of text that ends the file.
    return re.sub("\r\r?\n|\r", "\n", text.lstrip("\ufeff")).removesuffix("\x1a").removesuffix("\n") + "\n"


def _json_as_yaml(text: str) -> str:
    """Respells the few things that JSON allows and YAML reads otherwise, keeping each line where it is."""

    def respell(found: re.Match[str]) -> str:
        if len(found[0]) == 2:
            return found[0]
        character = json.loads(f'"{found[0]}"')
        return f"\\U{ord(character):08x}"

    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text
    return _JSON_UNLIKE_YAML.sub(respell, text.replace("\t", " "))


def _syntax_error(failure: yaml.MarkedYAMLError, lines: list[str]) -> DocumentError:
    problem = f"{failure.problem} {failure.context or ''}".strip()
    unclosed = re.search("quoted scalar|flow (mapping|sequence)|simple key", failure.context or "")
    mark = (failure.context_mark if unclosed else None) or failure.problem_mark
    number = mark.line if mark else 0
    line = lines[min(number, len(lines) - 1)]
    if line.startswith("```"):
        return DocumentError(number + 1, "this is a Markdown code fence. Delete it, and the one that closes it")
    if re.search("^ *\t|\xa0", line):
        advice = "Use plain spaces, not tabs or no-break spaces"
    elif "alias" in problem or "mapping values" in problem or "cannot start" in problem:
        advice = "Check the indentation, and quote a value that holds `: ` or starts with a sign such as `*`"
    elif "escape" in problem or "hexdecimal" in problem:
        advice = "Between double quotes a backslash is an escape: double it, or use single quotes"
    else:
        advice = "Check the indentation, quotes and brackets"
    return DocumentError(number + 1, f"this is not valid YAML ({problem}). {advice}")


class _Builder:
    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self._events: Iterator[Any] = yaml.parse(text, _LOADER)
        self._anchors: dict[str, tuple[Value, int]] = {}
        self._size = 0

    def document(self) -> Table:
        found: Table | None = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                first = next(self._events)
                value = self._value(first, 1)
                if value is not None and found is not None:
                    raise DocumentError(_line(first), "a second document starts here. Give each a file of its own")
                if value is not None and not isinstance(value, Table):
                    raise DocumentError(_line(first), "the file must hold one set of `key: value` lines")
                found = found if value is None else value
        if found is None:
            raise DocumentError(1, "the file is empty")
        return found

    def _value(self, event: Any, depth: int) -> Value:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise DocumentError(_line(event), f"`*{event.anchor}` names no earlier anchor. {_QUOTE_IT}")
            value, size = self._anchors[event.anchor]
            self._grow(size, event)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise DocumentError(_line(event), f"YAML would drop the `!` that starts this value. {_QUOTE_IT}")
        if depth > MAX_DEPTH:
            raise DocumentError(_line(event), f"it is nested more than {MAX_DEPTH} levels deep. Check the brackets")
        size_before = self._size
        self._grow(_VALUE_COST + len(getattr(event, "value", "")), event)
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._items(depth)
        else:
            value = self._table(_line(event), depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size_before
        return value

    def _scalar(self, event: Any) -> str | None:
        text: str = event.value
        if "\0" in text:
            raise DocumentError(_line(event), "the value holds a NUL character. Write `\\\\0` for a backslash and 0")
        if event.style or event.tag:
            return text
        if text[:1] in tuple("\u201c\u201e\u2018") and text[-1:] in tuple("\u201d\u201c\u2019"):
            raise DocumentError(_line(event), "the value is between curly quotes. Use straight ones")
        rest = self._lines[min(event.end_mark.line, len(self._lines) - 1)][event.end_mark.column :]
        if rest.lstrip().startswith("#") and any(
            quote[2] is not None and quote[1] in rest for quote in _OPEN_QUOTE.finditer(text)
        ):
            raise DocumentError(_line(event), f"YAML would cut this value short at ` #`. {_QUOTE_IT}")
        return None if text in ("", "~", "null") else text

    def _items(self, depth: int) -> Items:
        items = Items()
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, depth + 1))
            items.lines.append(_line(event))
        return items

    def _table(self, line: int, depth: int) -> Table:
        table = Table(line)
        merged: list[Value] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._value(event, depth + 1)
            if not isinstance(key, str):
                raise DocumentError(
                    _line(event), f"a key must be text. If this is part of a value: {_QUOTE_IT.lower()}"
                )
            if key in table:
                raise DocumentError(_line(event), f"{key!r} is also on line {table.lines[key]}. Keep one of them")
            value = self._value(next(self._events), depth + 1)
            if key == "<<":
                merged += value if isinstance(value, Items) else [value]
            else:
                table[key], table.lines[key] = value, _line(event)
        for source in merged:
            if not isinstance(source, Table):
                raise DocumentError(line, "`<<` can only merge in a set of keys, as in `<<: *defaults`")
            for key in [key for key in source if key not in table]:
                table[key], table.lines[key] = source[key], source.lines[key]
        return table

    def _grow(self, size: int, event: Any) -> None:
        self._size += size
        if self._size > MAX_EXPANDED_SIZE:
            raise DocumentError(
                _line(event), f"with its aliases expanded, the file passes {MAX_EXPANDED_SIZE >> 20} MiB. Split it"
            )


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
