"""Turns a file's bytes, however they were saved, into text for the YAML parser. Every line keeps its number."""

from __future__ import annotations

import json
import re

from takeback_client.files.nodes import DocumentError

MAX_FILE_BYTES = 16 << 20
ODD_SPACES = "\xa0\u2000-\u200b\u202f\u2060\u3000\ufeff"
ODD_SPACE = "it has a no-break space or an invisible one, as text from a web page does. Use a plain space"

_JSON_START = re.compile(r'\s*(\{\s*["/]|//|/\*)')
_JSON_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_JSON_COMMENT = re.compile(rf"({_JSON_STRING})|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_JSON_LAST_COMMA = re.compile(rf"({_JSON_STRING})|,(?=\s*+[}}\]])")
_JSON_UNLIKE_YAML = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\.|[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_FLAWS = (
    ("\0", "it has a NUL byte, as a file does that is partly UTF-16. Save all of it as UTF-8"),
    ("[\x01-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]", "it holds the control character U+{:04X}. Delete it"),
    ("[\u2028\u2029]", "it holds the line separator U+{:04X}. Use an ordinary line end"),
    (f"(?m)^[A-Za-z_-]*+:?[{ODD_SPACES}]", ODD_SPACE),
)


def decode(data: bytes) -> tuple[str, DocumentError | None]:
    """Also returns why it is not JSON, if it starts as JSON does. It may still be YAML."""
    if len(data) > MAX_FILE_BYTES:
        raise DocumentError(1, f"the file is larger than {MAX_FILE_BYTES >> 20} MiB. Move bulky content to a resource")
    text, not_json = _as_text(data), None
    if _JSON_START.match(text):
        try:
            text = _json_as_yaml(text)
        except json.JSONDecodeError as failure:
            problem = failure.msg.removesuffix(" at").removesuffix(" starting").lower()
            not_json = DocumentError(failure.lineno, f"this is not valid JSON ({problem}). Check the commas and quotes")
        except RecursionError:
            raise DocumentError(1, "it is nested far too deeply. Check the brackets") from None
    for pattern, problem in _FLAWS:
        if found := re.search(pattern, text):
            raise DocumentError(text.count("\n", 0, found.start()) + 1, problem.format(ord(found[0][-1])))
    return text, not_json


def _as_text(data: bytes) -> str:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as failure:
        line = failure.object[: failure.start].decode(failure.encoding, errors="replace").count("\n") + 1
        raise DocumentError(line, f"it is not valid {failure.encoding.upper()} text. Save the file as UTF-8") from None
    # Whether an editor ends the last line must not change a block of text that ends the file.
    return re.sub("\r\r?\n|\r", "\n", text.lstrip("\ufeff")).removesuffix("\x1a").removesuffix("\n") + "\n"


def _json_as_yaml(text: str) -> str:
    """Drops the comments and last commas that editors allow, and respells the few things that YAML reads otherwise."""

    def respell(found: re.Match[str]) -> str:
        if len(found[0]) == 2:
            return found[0]
        character = json.loads(f'"{found[0]}"')
        return f"\\U{ord(character):08x}"

    text = _JSON_COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n") or " ", text)
    text = _JSON_LAST_COMMA.sub(r"\1", text)
    json.loads(text, parse_int=str)
    return _JSON_UNLIKE_YAML.sub(respell, text.replace("\t", " "))
