"""The rules for a step that the plan service checks on accepting it, and the sandbox service again on running it."""

from __future__ import annotations

import re
from collections.abc import Iterable

from takeback.type.v1.step_pb2 import Step
from takeback_shared.contracts.limits import is_too_long
from takeback_shared.ids import short_name

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def is_variable_name(name: str) -> bool:
    return _VARIABLE_NAME.fullmatch(name) is not None


def reads_input(step: Step) -> bool:
    return step.stdin or step.HasField("terminal")


def folder_problem(step: Step) -> str:
    """Empty if there is none."""
    folder = step.folder
    if folder.startswith(b"/") or b".." in folder.split(b"/") or b"\0" in folder or is_too_long(folder):
        return "has a `folder` that cannot be inside its resource. Give one relative to the top folder, without `..`"
    return ""


def is_open_ended(step: Step) -> bool:
    """Whether the default time limit does not apply: a server and a person at a terminal take as long as they like."""
    return (step.background or step.HasField("terminal")) and not step.HasField("timeout")


def choose_resource(asked: str, fitting: Iterable[str]) -> str | None:
    """The short name of the resource that a step works on, among those of the right kind for its tool.

    A step may name it in full, by its short name, or not at all if only one fits. None unless exactly one matches.
    """
    matches = [name for name in fitting if asked.lower() in ("", name, short_name(name))]
    if len(matches) != 1:
        return None
    return short_name(matches[0])
