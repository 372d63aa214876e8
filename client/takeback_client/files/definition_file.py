"""Reads a file in one of the formats. Whatever is wrong with it becomes one line: the place, the cause and the fix."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Protocol, Self, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback.plan.v1.action_pb2 import Action
from takeback.plan.v1.profile_pb2 import Profile
from takeback.type.v1.step_pb2 import Step
from takeback_client.files import formats
from takeback_client.files.decoding import MAX_FILE_BYTES
from takeback_client.files.document import parse
from takeback_client.files.nodes import DocumentError, ListNode, MappingNode
from takeback_client.files.sections import plain_word
from takeback_shared.errors import InvalidArgumentError, TakebackError
from takeback_shared.ids import full_name
from takeback_shared.reasons import Reason

Message = TypeVar("Message")
Message_co = TypeVar("Message_co", covariant=True)
_REASONS_ABOUT_CONTENT = (
    Reason.INVALID_ACTION,
    Reason.INVALID_INVARIANT,
    Reason.INVALID_PROFILE,
    Reason.INVALID_STEP,
    Reason.PATH_OUTSIDE_SANDBOX,
)
# The fields that a file calls something else.
_KEY_BY_FIELD = {"default_value": "default", "time": "when"}
_PROBLEM_BY_ERROR_TYPE = {
    "missing": "is missing. Add it",
    "list_type": "must be a list, with `- ` before each item",
    "dict_type": "must be a set of `NAME: value` pairs",
    "too_short": "is empty. Give it an item, or leave it out",
    "too_long": "has more than {max_length} items. Split it",
    "value_error": "{error}",
}


class _Format(Protocol[Message_co]):
    @classmethod
    def model_validate(cls, obj: Any) -> Self: ...

    def message(self) -> Message_co: ...


class DefinitionFile(Generic[Message]):
    """A file that was read. Send its message inside a `with` block. The path `-` means standard input."""

    def __init__(self, kind: type[_Format[Message]], path: str | os.PathLike[str]) -> None:
        self._name = "standard input" if path == "-" else os.fspath(path)
        try:
            self._document = parse(_read_bytes(path))
            self.message = _validate(kind, self._document).message()
        except OSError as failure:
            raise InvalidArgumentError(
                Reason.FILE_UNREADABLE, f"Cannot read {self._name}: {failure.strerror}. Check the path."
            ) from None
        except DocumentError as failure:
            raise self._with_line(
                failure.line, InvalidArgumentError(Reason.INVALID_FILE, f"{failure.problem}.")
            ) from None

    def __enter__(self) -> Message:
        return self.message

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """Adds the file and the line to a service's refusal of its content."""
        if not isinstance(error, TakebackError):
            return
        place = self._place(error.metadata)
        names_a_key = bool(place) and _find_key(self._document, place[0]) is not None
        if error.reason in _REASONS_ABOUT_CONTENT or names_a_key:
            raise self._with_line(_line_of(place, self._document), error) from None

    def _place(self, metadata: Mapping[str, str]) -> list[str | int]:
        """A refusal's `field` is a path in the message, such as `steps[2].reads`, or in the rule that it names."""
        parts = re.findall(r"\w+", metadata.get("field", ""))
        place = [int(part) if part.isdigit() else _KEY_BY_FIELD.get(part, part) for part in parts]
        rules = [full_name(rule.name, "rule") for rule in getattr(self.message, "invariants", ())]
        refused = full_name(metadata["invariant"], "rule") if "invariant" in metadata else None
        if refused in rules and parts[:1] != ["invariants"]:
            # Of two rules with one name, the later is the one too many.
            return ["invariants", max(index for index, name in enumerate(rules) if name == refused), *place]
        return place

    def _with_line(self, line: int, error: TakebackError) -> TakebackError:
        return type(error)(error.reason, f"{self._name}, line {line}: {error}", **{**error.metadata, "line": str(line)})


def read_action(path: str | os.PathLike[str]) -> Action:
    return DefinitionFile(formats.Action, path).message


def read_profile(path: str | os.PathLike[str]) -> Profile:
    return DefinitionFile(formats.Profile, path).message


def read_invariant(path: str | os.PathLike[str]) -> Invariant:
    return DefinitionFile(formats.Invariant, path).message


def read_step(path: str | os.PathLike[str]) -> Step:
    return DefinitionFile(formats.Step, path).message


def read_config(path: str | os.PathLike[str]) -> list[Invariant]:
    """The rules of a `takeback.yaml`."""
    return list(DefinitionFile(formats.Config, path).message.invariants)


def _read_bytes(path: str | os.PathLike[str]) -> bytes:
    """One byte past the limit is enough to refuse the file."""
    if path == "-":
        return sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    with open(path, "rb") as file:
        return file.read(MAX_FILE_BYTES + 1)


def _validate(kind: type[_Format[Message]], document: MappingNode) -> _Format[Message]:
    try:
        return kind.model_validate(document)
    except ValidationError as failure:
        raise _explain(failure.errors()[0], document, kind.__name__.lower()) from None


def _explain(error: ErrorDetails, document: MappingNode, format_name: str) -> DocumentError:
    place = [part for part in error["loc"] if part != "[key]"]
    if not place:
        subject = f"the {format_name}"
    elif isinstance(place[-1], int):
        subject = f"item {place[-1] + 1} of `{place[-2]}`"
    else:
        subject = f"`{place[-1]}`"
    problem = _PROBLEM_BY_ERROR_TYPE.get(error["type"], "is not valid. See the file formats page").format(
        **error.get("ctx", {})
    )
    return DocumentError(_line_of(place, document), f"{subject} {problem}")


def _line_of(place: Sequence[str | int], document: MappingNode) -> int:
    """The line of a value, or of the nearest thing around it that is in the file."""
    line = document.line
    value: Any = document
    for part in place:
        if isinstance(value, ListNode) and isinstance(part, int):
            line = value.lines[part]
            value = value[part]
        elif isinstance(value, MappingNode) and (key := _find_key(value, part)) is not None:
            line = value.lines[key]
            value = value[key]
        else:
            break
    return line


def _find_key(mapping: MappingNode, name: str | int) -> str | None:
    """The key as the file spells it."""
    wanted = str(name)
    if wanted in mapping:
        return wanted
    return next((key for key in mapping if plain_word(key) == plain_word(wanted)), None)
