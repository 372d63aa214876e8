"""Reads what a hook was given: which call it is about, and how that call went."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

from takeback_shared.text import shorten

_SUBJECT_CHARACTERS = 8000
_COMMAND_KEYS = ("command", "cmd")
_PLACE_KEYS = ("file_path", "filePath", "notebook_path", "pattern", "path", "dir_path", "url", "query", "description")
_OUTPUT_KEYS = ("stdout", "stderr", "output", "llmContent")
_PATCH_KEYS = (*_COMMAND_KEYS, "input", "patch", "patchText")
_PATCH_START = "*** Begin Patch"
_PATCHED_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)", re.MULTILINE)
_EXIT_CODE = re.compile(r"^(?:Exit code:?|Exit Code:|Process exited with code) (\d{1,3})$", re.MULTILINE)
_SHELL_LINE = "line"


@dataclass(frozen=True)
class HookInput:
    call_id: str
    """The same for a call's two hooks. Empty if it is about no one call."""
    tool: str = ""
    subject: str = ""
    output: str = ""
    """Only a command's, since that of any other tool may be a file's content."""
    exit_code: int = 0
    event_name: str | None = None
    """What an answer in JSON has to name. None for a shell, which takes plain text."""
    has_own_id: bool = False
    """Whether the program gave the id. Otherwise two calls that are alike share one."""

    @property
    def is_line(self) -> bool:
        return self.event_name is None

    @classmethod
    def of_line(cls, line: bytes, exit_code: int) -> HookInput:
        return cls(_SHELL_LINE, subject=_text(line.decode(errors="replace").strip()), exit_code=exit_code)

    @classmethod
    def of_json(cls, data: bytes) -> HookInput:
        """Raises ValueError unless it is one object."""
        given = json.loads(data)
        if not isinstance(given, dict):
            raise ValueError("it is not an object")
        event_name = _text(given.get("hook_event_name"))
        tool = _text(given.get("tool_name"))
        if not tool:
            return cls("", event_name=event_name)
        arguments = given.get("tool_input")
        own_id = _text(given.get("tool_use_id"))
        call_id = own_id or _digest(tool, arguments)
        subject, is_command = _subject(arguments if isinstance(arguments, dict) else {"input": arguments}, given)
        printed = _printed(given.get("tool_response")) + _printed(given.get("error"))
        exit_code = _exit_code(given, printed if is_command else "")
        return cls(call_id, tool, _text(subject), printed if is_command else "", exit_code, event_name, bool(own_id))


def _digest(tool: str, arguments: object) -> str:
    return hashlib.sha256(json.dumps([tool, arguments], sort_keys=True).encode()).hexdigest()


def _subject(arguments: dict[str, Any], given: dict[str, Any]) -> tuple[str, bool]:
    """Also whether that is a command."""
    for text in _strings(arguments, _PATCH_KEYS):
        if text.lstrip().startswith(_PATCH_START):
            return ", ".join(_relative(path, given) for path in _PATCHED_FILE.findall(text)), False
    if commands := _strings(arguments, _COMMAND_KEYS):
        return commands[0], True
    places = _strings(arguments, _PLACE_KEYS)
    return _relative(places[0], given) if places else "", False


def _relative(path: str, given: dict[str, Any]) -> str:
    folder = given.get("cwd")
    return path.removeprefix(f"{folder}/") if isinstance(folder, str) else path


def _printed(response: object) -> str:
    if isinstance(response, dict):
        return "".join(_strings(response, _OUTPUT_KEYS))
    return response if isinstance(response, str) else ""


def _exit_code(given: dict[str, Any], printed: str) -> int:
    """Most agents report it only in the words that they show their model."""
    if found := _EXIT_CODE.search(printed):
        return int(found[1])
    response = given.get("tool_response")
    has_failed = given.get("error") or (isinstance(response, dict) and response.get("error"))
    return 1 if has_failed else 0


def _strings(fields: dict[str, Any], keys: tuple[str, ...]) -> list[str]:
    return [fields[key] for key in keys if isinstance(fields.get(key), str) and fields[key]]


def _text(value: object) -> str:
    """JSON can hold a NUL and half a surrogate pair, which a stored string cannot."""
    if not isinstance(value, str):
        return ""
    return shorten(value, _SUBJECT_CHARACTERS).encode(errors="replace").decode().replace("\0", "?")
