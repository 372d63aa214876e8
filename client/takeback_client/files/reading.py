"""Reads a file in one of the formats. Whatever is wrong with it becomes one line: the place, the cause and the fix."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback.plan.v1.action_pb2 import Action
from takeback.plan.v1.profile_pb2 import Profile
from takeback.type.v1.step_pb2 import Step
from takeback_client.files import formats
from takeback_client.files.document import MAX_FILE_BYTES, DocumentError, Items, Table, parse
from takeback_client.files.fields import Section, plain_word
from takeback_shared.errors import InvalidArgumentError

Format = TypeVar("Format", bound=Section)
_PROBLEMS = {
    "missing": "is missing. Add it",
    "list_type": "must be a list, with `- ` before each item",
    "dict_type": "must be a set of `NAME: value` pairs",
    "too_short": "is empty. Give it an item, or leave it out",
    "too_long": "has more than {max_length} items. Split it",
    "value_error": "{error}",
}


def read_action(path: str | os.PathLike[str]) -> Action:
    return _read(formats.Action, path).message()


def read_profile(path: str | os.PathLike[str]) -> Profile:
    return _read(formats.Profile, path).message()


def read_invariant(path: str | os.PathLike[str]) -> Invariant:
    return _read(formats.Invariant, path).message()


def read_step(path: str | os.PathLike[str]) -> Step:
    return _read(formats.Step, path).message()


def _read(kind: type[Format], path: str | os.PathLike[str]) -> Format:
    """The path `-` means standard input."""
    name = "standard input" if path == "-" else os.fspath(path)
    try:
        if path == "-":
            return _validate(kind, parse(sys.stdin.buffer.read(MAX_FILE_BYTES + 1)))
        with open(path, "rb") as file:
            return _validate(kind, parse(file.read(MAX_FILE_BYTES + 1)))
    except OSError as failure:
        raise InvalidArgumentError(
            "FILE_UNREADABLE", f"Cannot read {name}: {failure.strerror}. Check the path."
        ) from None
    except DocumentError as failure:
        raise InvalidArgumentError(
            "INVALID_FILE", f"{name}, line {failure.line}: {failure.problem}.", line=str(failure.line)
        ) from None


def _validate(kind: type[Format], document: Table) -> Format:
    try:
        return kind.model_validate(document)
    except ValidationError as failure:
        raise _explain(failure.errors()[0], document, kind.__name__.lower()) from None


def _explain(error: ErrorDetails, document: Table, whole: str) -> DocumentError:
    place = [part for part in error["loc"] if part != "[key]"]
    subject = f"the {whole}"
    if place:
        subject = f"item {place[-1] + 1} of `{place[-2]}`" if isinstance(place[-1], int) else f"`{place[-1]}`"
    problem = _PROBLEMS.get(error["type"], "is not valid. See the file formats page").format(**error.get("ctx", {}))
    return DocumentError(_line_of(place, document), f"{subject} {problem}")


def _line_of(place: Sequence[str | int], document: Table) -> int:
    """The line of a value, or of the nearest thing around it that is in the file."""
    line = document.line
    value: Any = document
    for part in place:
        if isinstance(value, Items) and isinstance(part, int):
            line, value = value.lines[part], value[part]
        elif isinstance(value, Table) and (keys := [key for key in value if plain_word(key) == plain_word(str(part))]):
            key = str(part) if part in value else keys[0]
            line, value = value.lines[key], value[key]
        else:
            break
    return line
