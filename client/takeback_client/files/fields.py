"""The kinds of value in Takeback's files. Each reads the text that was written, and guesses nothing."""

from __future__ import annotations

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, WithJsonSchema

from takeback_client.durations import parse_duration
from takeback_client.files.characters import ODD_SPACES
from takeback_client.files.nodes import QUOTE_IT, TextNode
from takeback_client.files.sections import plain_word
from takeback_shared.contracts.hosts import HOST_PATTERN, Host
from takeback_shared.contracts.steps import is_variable_name
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.ids import full_name

Item = TypeVar("Item")
_FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_CURLY = "\u2018\u2019\u201a\u201c\u201d\u201e"
_INVISIBLE = "\u200b\u2060\ufeff"
# What a word processor makes of a space, a quote or `--`, where the shell would not take it for one. Escapes and quoted
# text are matched only to step over them.
_TYPESET = re.compile(
    rf"""\\.|'[^']*'|"(?:[^"\\]|\\.)*+"|([{ODD_SPACES}]|(?<![^\s=])[{_CURLY}]|(?<=\s)[\u2013\u2014](?=\w))"""
)


def _text_node(value: Any) -> TextNode:
    if value is None:
        raise ValueError('has no value. For empty text write `""`')
    if not isinstance(value, TextNode):
        raise ValueError("must be text. If it starts with `[` or `{`, or holds `: `, put it in quotes")
    if value.bare and len(value) > 1 and value[0] in _CURLY and value[-1] in _CURLY:
        raise ValueError("is between curly quotes. Use straight ones")
    return value


def _uncut(value: Any) -> TextNode:
    text = _text_node(value)
    if text.cut:
        raise ValueError(f"would be cut short at ` #`. {QUOTE_IT}. For a comment, put a space after the `#`")
    return text


def _unjoined(text: TextNode) -> str:
    if text.joined:
        raise ValueError(
            "is on several lines, which YAML would join. Start it with `|` to keep them, or `>-` to join them; "
            "in a list, check the commas and dashes"
        )
    return str(text)


def _stripped(text: str) -> str:
    word = text.strip().strip(_INVISIBLE).strip()
    if not word:
        raise ValueError("is empty. Give it a value")
    return word


def _exact_text(value: Any) -> str:
    return _unjoined(_uncut(value))


def _prose(value: Any) -> str:
    return _uncut(value).strip()


def _stripped_text(value: Any) -> str:
    return _stripped(_exact_text(value))


def _word(value: Any) -> str:
    return _stripped(_text_node(value))


def _script(value: Any) -> str:
    # The shell takes ` #` for a comment too, so nothing is lost there.
    text = _text_node(value)
    typeset = [character for character in _TYPESET.findall(text) if character]
    if text.bare and typeset:
        raise ValueError(
            f"has U+{ord(typeset[0]):04X}, which a shell does not read as a plain quote, space or dash. "
            "Retype it; to keep it, put the script on its own lines after `|`"
        )
    return _unjoined(text)


def _query(value: Any) -> str:
    # Once lines are joined, a comment swallows those after it.
    text = _uncut(value)
    if "--" in text or "//" in text:
        return _stripped(_unjoined(text))
    return _stripped(text)


def _glob(value: Any) -> str:
    text = _uncut(value)
    if text.bare and (", " in text or text.startswith(tuple(_CURLY))):
        raise ValueError("has a comma or a curly quote. Give each glob as an item of its own, in straight quotes")
    glob = _stripped(_unjoined(text))
    if re.search(r"[\x00-\x1f]|(?<!\\)\\\w", glob):
        raise ValueError("has a backslash, or a control character that one made. Separate folders with `/`")
    return glob


def read_flag(value: Any) -> bool:
    meant = _FLAGS.get(_word(value).lower())
    if meant is None:
        raise ValueError(f"must be `true` or `false`, not {value!r}")
    return meant


def _fraction(value: Any) -> float:
    word = _word(value)
    if not re.fullmatch(r"\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?", word) or float(word) > 1:
        raise ValueError(f"must be a number from 0 to 1, such as `0.8`, not {value!r}")
    return float(word)


def _count(value: Any) -> int:
    word = _word(value)
    if not re.fullmatch(r"\+?(0|[1-9][0-9_]{0,12})(\.0)?", word) or float(word.replace("_", "")) >= 2**31:
        raise ValueError(f"must be a whole number below 2147483648, with no separator or leading 0, not {value!r}")
    return int(float(word.replace("_", "")))


def _duration(value: Any) -> timedelta:
    duration = parse_duration(_word(value))
    if not duration:
        raise ValueError("must be longer than 0")
    return duration


def _refuse_a_misspelt_null(value: Any) -> None:
    if isinstance(value, TextNode) and value.bare and value in ("Null", "NULL", "None"):
        raise ValueError(f"is {value}, which may mean nothing or that word. Leave the key out, or use quotes")


def _name(value: Any) -> str:
    _refuse_a_misspelt_null(value)
    name = _word(value)
    try:
        full_name(name, "thing")
    except InvalidArgumentError:
        raise ValueError(
            f"must be `name` or `namespace/name`, made of letters, digits, `.`, `_` and `-`, not {value!r}"
        ) from None
    return name


def _host(value: Any) -> str:
    text = _word(value)
    try:
        Host.parse(text)
    except ValueError as mistake:
        raise ValueError(f"has a mistake: {mistake}") from None
    return text


def _variable(value: Any) -> str:
    # A key of `env` comes as plain text.
    name = value if type(value) is str else _word(value)
    if not is_variable_name(name):
        raise ValueError(f"must be made of letters, digits and `_`, and not start with a digit, unlike {value!r}")
    return name


def _one_or_more(value: Any) -> Any:
    _refuse_a_misspelt_null(value)
    if isinstance(value, str) and re.search(r"[,;\s]", value.strip()):
        raise ValueError("must be a list. Write `[first, second]`, with quotes around an item that holds a comma")
    return [value] if isinstance(value, str) else value


def one_of(*choices: str) -> Any:
    """Reads one of some words, in any letter case."""

    def choose(value: Any) -> str:
        for choice in choices:
            if plain_word(choice) == plain_word(_word(value)):
                return choice
        raise ValueError(f"must be one of {', '.join(choices)}, not {value!r}")

    return BeforeValidator(choose, json_schema_input_type=Literal[choices])


def _schema(**keywords: Any) -> WithJsonSchema:
    """An editor takes `1.10` for a number and `true` for a switch, where the reader takes them as text."""
    return WithJsonSchema({"type": ["string", "number", "boolean"], **keywords})


_VARIABLE = "[A-Za-z_][A-Za-z0-9_]*"
_NAME_PART = "[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
_DURATION = r"^[0-9.]+$|^([0-9.]+ *(ms|[smhdw]|(sec|second|min|minute|hr|hour|day|week)s?) *)+$"
Text = Annotated[str, BeforeValidator(_exact_text), _schema()]
Prose = Annotated[str, BeforeValidator(_prose), _schema()]
Word = Annotated[str, BeforeValidator(_stripped_text), _schema(pattern=r"\S")]
Script = Annotated[str, BeforeValidator(_script), _schema(pattern=r"\S")]
Query = Annotated[str, BeforeValidator(_query), _schema(pattern=r"\S")]
Glob = Annotated[str, BeforeValidator(_glob), _schema(pattern=r"\S")]
Name = Annotated[str, BeforeValidator(_name), _schema(pattern=f"^({_NAME_PART}/)?{_NAME_PART}$")]
Variable = Annotated[str, BeforeValidator(_variable), _schema(type="string", pattern=f"^{_VARIABLE}$")]
HostName = Annotated[str, BeforeValidator(_host), _schema(pattern=f"^{HOST_PATTERN}$")]
Flag = Annotated[bool, BeforeValidator(read_flag)]
Fraction = Annotated[float, BeforeValidator(_fraction), _schema(type="number", minimum=0, maximum=1)]
Count = Annotated[int, BeforeValidator(_count), _schema(type="integer", minimum=0, maximum=2**31 - 1)]
Duration = Annotated[
    timedelta, BeforeValidator(_duration), _schema(type=["string", "number"], exclusiveMinimum=0, pattern=_DURATION)
]
Several = Annotated[list[Item], BeforeValidator(_one_or_more)]
