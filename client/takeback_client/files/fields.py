"""The kinds of value in Takeback's files. Each reads the text that was written, and guesses nothing."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, WithJsonSchema, model_validator

from takeback_client.durations import parse_duration
from takeback_client.files.document import DocumentError, Table
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.ids import full_name

Item = TypeVar("Item")
_FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def plain_word(text: str) -> str:
    """One spelling for `allow_failure`, `Allow-Failure`, `allow failure` and `allowFailure`."""
    return re.sub(r"[-_ ]", "", text.rstrip()).lower()


def nearest(word: str, known: Iterable[str]) -> str:
    return max(known, key=lambda candidate: difflib.SequenceMatcher(None, word[:100].lower(), candidate).ratio())


class Section(BaseModel):
    """A set of keys. A key with no value counts as left out."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, given: Any) -> Any:
        if not isinstance(given, Table):
            raise ValueError("must be a set of `key: value` pairs")
        known = {plain_word(name): name for name in cls.model_fields}
        values: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key, value in given.items():
            name, line = known.get(plain_word(key)), given.lines[key]
            if key == "$schema":
                continue
            if name is None:
                raise DocumentError(line, _unknown_key(key, value, nearest(key, known.values())))
            if name in lines:
                raise DocumentError(line, f"`{name}` is also on line {lines[name]}. Keep one of them")
            lines[name] = line
            if value is not None:
                values[name] = value
            elif name in cls._needing_a_value():
                raise DocumentError(line, f"`{name}` has no value. Give it one; for the word null, use quotes")
        return values

    @classmethod
    def _needing_a_value(cls) -> Iterable[str]:
        return [name for name, field in cls.model_fields.items() if field.is_required()]

    def given(self, *names: str) -> list[str]:
        return [name for name in names if name in self.model_fields_set]


def _unknown_key(key: str, value: Any, suggestion: str) -> str:
    if "\xa0" in key:
        return "the line holds a no-break space. Use plain spaces"
    hint = " If it is the end of a value with a comma, quote that value." if value is None else ""
    return f"unknown key {key[:100]!r}.{hint} The nearest valid key is `{suggestion}`"


def _text(value: Any) -> str:
    if value is None:
        raise ValueError('has no value. For empty text write `""`')
    if not isinstance(value, str):
        raise ValueError("must be text. If it starts with `[` or `{`, or holds `: `, put it in quotes")
    return value


def _word(value: Any) -> str:
    word = _text(value).strip()
    if not word:
        raise ValueError("is empty. Give it a value")
    return word


def _flag(value: Any) -> bool:
    if (flag := _FLAGS.get(_word(value).lower())) is None:
        raise ValueError(f"must be `true` or `false`, not {value!r}")
    return flag


def _share(value: Any) -> float:
    if not re.fullmatch(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", _word(value)) or float(value) > 1:
        raise ValueError(f"must be a number from 0 to 1, such as `0.8`, not {value!r}")
    return float(value)


def _count(value: Any) -> int:
    if not re.fullmatch(r"\+?(0|[1-9][0-9_]{0,12})(\.0)?", _word(value)) or float(value.replace("_", "")) >= 2**31:
        raise ValueError(f"must be a whole number below 2147483648, with no separator or leading 0, not {value!r}")
    return int(float(value.replace("_", "")))


def _duration(value: Any) -> timedelta:
    if not (duration := parse_duration(_word(value))):
        raise ValueError("must be longer than 0")
    return duration


def _name(value: str) -> str:
    try:
        full_name(value, "thing")
    except InvalidArgumentError:
        raise ValueError(
            f"must be `name` or `namespace/name`, made of letters, digits, `.`, `_` and `-`, not {value!r}"
        ) from None
    return value


def _variable(value: str) -> str:
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", value):
        raise ValueError(f"must be made of letters, digits and `_`, and not start with a digit, unlike {value!r}")
    return value


def _one_or_more(value: Any) -> Any:
    if isinstance(value, str) and re.search(r"[,;\s]", value.strip()):
        raise ValueError("must be a list. Write `[first, second]`, with quotes around an item that holds a comma")
    return [value] if isinstance(value, str) else value


def one_of(*choices: str) -> Callable[[Any], str]:
    """Reads one of some words, in any letter case."""

    def choose(value: Any) -> str:
        for choice in choices:
            if plain_word(choice) == plain_word(_word(value)):
                return choice
        raise ValueError(f"must be one of {', '.join(choices)}, not {value!r}")

    return choose


def short_form(section: type[Section]) -> BeforeValidator:
    """Lets `delete_file: a.txt` stand for `delete_file: {path: a.txt}`."""

    def expand(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        table = Table(0)
        table["path"], table.lines["path"] = value, 0
        return table

    return BeforeValidator(expand, json_schema_input_type=section | str)


_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})
Text = Annotated[str, BeforeValidator(_text), _SCALAR]
Word = Annotated[str, BeforeValidator(_word), _SCALAR]
Prose = Annotated[Text, AfterValidator(str.strip)]
Name = Annotated[Word, AfterValidator(_name)]
Variable = Annotated[Word, AfterValidator(_variable), WithJsonSchema({"type": "string"})]
Flag = Annotated[bool, BeforeValidator(_flag)]
Share = Annotated[float, BeforeValidator(_share), WithJsonSchema({"type": "number", "minimum": 0, "maximum": 1})]
Count = Annotated[int, BeforeValidator(_count), WithJsonSchema({"type": "integer", "minimum": 0})]
Duration = Annotated[timedelta, BeforeValidator(_duration), WithJsonSchema({"type": ["string", "number"]})]
Several = Annotated[list[Item], BeforeValidator(_one_or_more)]
