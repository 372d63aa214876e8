"""Rewrites JSON so that the YAML parser reads it, because the JSON parser gives no value's line."""

from __future__ import annotations

import json
import re

from takeback_client.files.nodes import DocumentError

_START = re.compile(r'\s*(\{\s*["/]|//|/\*)')
# The next two patterns also match strings, so that nothing inside a string is taken for a comment or a comma.
_STRING = r'(?P<string>"(?:[^"\\\n]++|\\.)*+"?)'
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_STRING_OR_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[}}\]])")
# YAML reads surrogate pairs and these characters differently. Other escapes are matched only to step over them.
_SURROGATE_PAIR = r"\\u[dD][89abAB]..\\u[dD][c-fC-F].."
_UNLIKE_YAML = re.compile(rf"{_SURROGATE_PAIR}|(?P<other_escape>\\.)|[\x7f-\x9f\u2028\u2029\ufffe\uffff]")


class NotJsonError(DocumentError):
    """The text starts as JSON does, and is not JSON. It may still be YAML."""


def starts_like_json(text: str) -> bool:
    return _START.match(text) is not None


def json_as_yaml(text: str) -> str:
    """Drops the comments and last commas that editors allow. Every line keeps its number."""
    text = _STRING_OR_COMMENT.sub(_blank_comment, text)
    text = _STRING_OR_LAST_COMMA.sub(r"\g<string>", text)
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as failure:
        problem = failure.msg.removesuffix(" at").removesuffix(" starting").lower()
        raise NotJsonError(failure.lineno, f"this is not valid JSON ({problem}). Check the commas and quotes") from None
    except RecursionError:
        raise DocumentError(1, "it is nested far too deeply. Check the brackets") from None
    return _UNLIKE_YAML.sub(_as_yaml_escape, text.replace("\t", " "))


def _blank_comment(found: re.Match[str]) -> str:
    if found["string"]:
        return found["string"]
    line_ends = "\n" * found[0].count("\n")
    return line_ends or " "


def _as_yaml_escape(found: re.Match[str]) -> str:
    if found["other_escape"]:
        return found["other_escape"]
    character = json.loads(f'"{found[0]}"')
    return f"\\U{ord(character):08x}"
