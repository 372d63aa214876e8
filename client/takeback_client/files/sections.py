"""A set of keys in a file, each of which may be spelled in any letter case."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from takeback_client.files.characters import ODD_SPACE_PROBLEM, ODD_SPACES
from takeback_client.files.nodes import DocumentError, MappingNode, TextNode

# What other tools' files call the same thing.
_SYNONYMS = (
    ("shell", "command", "run", "cmd", "script", "bash", "sh"),
    ("text", "description"),
    ("invariants", "rules"),
    ("arguments", "args", "inputs", "parameters"),
)
_NEAR_ENOUGH = 0.7


def plain_word(text: str) -> str:
    """One spelling for `allow_failure`, `Allow-Failure`, `allow failure` and `allowFailure`."""
    return re.sub(r"[-_ ]", "", text.rstrip()).lower()


class Section(BaseModel):
    """A key with no value counts as left out."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, given: Any) -> Any:
        if not isinstance(given, MappingNode):
            raise ValueError("must be a set of `key: value` pairs")
        known = _keys_by_word(cls)
        values: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key, value in given.items():
            if key == "$schema":
                continue
            name = known.get(plain_word(key))
            line = given.lines[key]
            if name is None:
                raise DocumentError(line, _unknown_key(key, value, list(known.values())))
            if name in lines:
                raise DocumentError(line, f"`{name}` is also on line {lines[name]}. Keep one of them")
            lines[name] = line
            if value is not None:
                values[name] = value
            elif name in cls.keys_needing_a_value():
                raise DocumentError(line, f"`{name}` has no value. Give it one; for the word null, use quotes")
        return values

    @classmethod
    def keys_needing_a_value(cls) -> Iterable[str]:
        return [name for name, field in cls.model_fields.items() if field.is_required()]

    def given(self, *names: str) -> list[str]:
        """Those of these keys that the file has."""
        return [name for name in names if name in self.model_fields_set]


def short_form(section: type[Section]) -> BeforeValidator:
    """Lets `delete_file: a.txt` stand for `delete_file: {path: a.txt}`."""

    def expand(value: Any) -> Any:
        if not isinstance(value, TextNode):
            return value
        mapping = MappingNode(line=0)
        mapping.add("path", value, line=0)
        return mapping

    return BeforeValidator(expand, json_schema_input_type=section | str)


@functools.cache
def _keys_by_word(section: type[Section]) -> dict[str, str]:
    return {plain_word(name): name for name in section.model_fields}


def _unknown_key(key: str, value: Any, known: list[str]) -> str:
    if re.search(f"[{ODD_SPACES}]", key):
        return ODD_SPACE_PROBLEM
    word = key[:100].lower()
    meant = [name for names in _SYNONYMS if word in names for name in names if name in known]
    meant += difflib.get_close_matches(word, known, cutoff=_NEAR_ENOUGH)
    nearest = (meant or difflib.get_close_matches(word, known, cutoff=0))[0]
    unknown = f"unknown key {key[:100]!r}."
    suggestion = f"The nearest valid key is `{nearest}`"
    if value is None:
        return f"{unknown} If it is the end of a value with a comma, quote that value. {suggestion}"
    if not meant:
        return f"{unknown} {suggestion}. Check the indentation, and that this is the right kind of file"
    return f"{unknown} {suggestion}"
