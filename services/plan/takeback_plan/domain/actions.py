"""Checks actions, and binds their arguments."""

from __future__ import annotations

import re
from collections.abc import Mapping

from takeback.plan.v1.action_pb2 import (
    ACTOR_TYPE_EXTERNAL,
    ACTOR_TYPE_LLM,
    ACTOR_TYPE_SCRIPT,
    ARGUMENT_TYPE_BOOLEAN,
    ARGUMENT_TYPE_INTEGER,
    ARGUMENT_TYPE_NUMBER,
    ARGUMENT_TYPE_STRING,
    Action,
    Argument,
)
from takeback.type.v1.step_pb2 import Step
from takeback_plan.domain.profiles import profile_name
from takeback_plan.domain.steps import check_background, check_step
from takeback_shared.contracts.limits import MAX_STEPS
from takeback_shared.contracts.steps import is_variable_name, reads_input
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.ids import full_name
from takeback_shared.reasons import Reason
from takeback_shared.text import one_line

# A plan's definition holds its action beside its rules and arguments, and must fit in one message.
_MAX_ACTION_BYTES = 12 << 20
_MAX_ARGUMENT_BYTES = 256 << 10
_MODEL = re.compile(r"[a-z][a-z0-9-]{0,39}:[!-~]{1,200}")
_FORMS = {
    ARGUMENT_TYPE_STRING: (re.compile(r"[^\0]*"), "text without NUL"),
    ARGUMENT_TYPE_INTEGER: (re.compile(r"[+-]?[0-9]+"), "a whole number"),
    ARGUMENT_TYPE_NUMBER: (re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"), "a number"),
    ARGUMENT_TYPE_BOOLEAN: (re.compile(r"true|false", re.IGNORECASE | re.ASCII), "true or false"),
}


def checked_action(given: Action) -> Action:
    """The action as it is stored, with full names and defaults. Its rules are the invariant service's to check."""
    action = Action()
    action.CopyFrom(given)
    action.name = full_name(given.name, "action")
    action.automation_profile = profile_name(given.automation_profile)
    action.actor.type = given.actor.type or ACTOR_TYPE_SCRIPT
    if problem := _size_problem(action) or _actor_problem(action) or _arguments_problem(action):
        field, cause = problem
        raise InvalidArgumentError(Reason.INVALID_ACTION, f"Action {action.name} {cause}.", field=field)
    for index, argument in enumerate(action.arguments):
        argument.type = argument.type or ARGUMENT_TYPE_STRING
        if argument.HasField("default_value"):
            argument.default_value = _checked_value(
                argument, argument.default_value, Reason.INVALID_ACTION, field=f"arguments[{index}].default_value"
            )
    for index, step in enumerate(action.steps):
        _check_scripted_step(step, action.live, step_label(index, step), f"steps[{index}].")
    return action


def _check_scripted_step(step: Step, is_live: bool, label: str, at: str) -> None:
    check_step(step, label, at)
    check_background(step, is_live, label, at)
    if step.HasField("wrapping"):
        raise InvalidArgumentError(
            Reason.INVALID_STEP,
            f"{label} is a wrapped program, and a script has nobody to attend it. Leave out `wrapping`.",
            field=f"{at}wrapping",
        )
    if reads_input(step) and not step.background:
        raise InvalidArgumentError(
            Reason.INVALID_STEP,
            f"{label} reads input, and a script has nobody to give it. Leave out `stdin` and `terminal`.",
            field=f"{at}stdin",
        )


def step_label(index: int, step: Step) -> str:
    return f"Step {index + 1}" + (f" ({one_line(step.name)})" if step.name else "")


def bind_arguments(action: Action, given: Mapping[str, str]) -> dict[str, str]:
    """Names match in any letter case, as each becomes a variable in capitals."""
    declared = [argument.name for argument in action.arguments]
    spellings = {name.upper(): name for name in declared}
    values = {spellings.get(name.upper(), name): value for name, value in given.items()}
    if len(values) < len(given):
        raise InvalidArgumentError(Reason.INVALID_ARGUMENTS, "An argument is given in two spellings. Keep one of them.")
    if unknown := sorted(set(values) - set(declared)):
        hint = f"Its arguments are {', '.join(declared)}" if declared else "Leave it out"
        raise InvalidArgumentError(
            Reason.INVALID_ARGUMENTS, f"Action {action.name} has no argument {unknown[0]!r}. {hint}."
        )
    bound = {}
    for argument in action.arguments:
        if argument.name in values:
            bound[argument.name] = _checked_value(argument, values[argument.name], Reason.INVALID_ARGUMENTS)
        elif argument.HasField("default_value"):
            bound[argument.name] = argument.default_value
        elif argument.required:
            raise InvalidArgumentError(
                Reason.INVALID_ARGUMENTS,
                f"Action {action.name} needs the argument {argument.name}. Give it a value.",
                argument=argument.name,
            )
    if sum(len(value.encode()) for value in bound.values()) > _MAX_ARGUMENT_BYTES:
        raise InvalidArgumentError(
            Reason.INVALID_ARGUMENTS,
            f"The arguments hold over {_MAX_ARGUMENT_BYTES >> 10} KiB. Put that data in a file.",
        )
    return bound


def with_arguments(step: Step, arguments: Mapping[str, str]) -> Step:
    """The step as it runs: a command gets the plan's arguments in its environment, unless it sets them itself."""
    if not arguments or not step.HasField("shell"):
        return step
    bound = Step(env={f"ARG_{name.upper()}": value for name, value in arguments.items()})
    bound.MergeFrom(step)
    return bound


def _checked_value(argument: Argument, value: str, reason: str, **place: str) -> str:
    form, wanted = _FORMS[argument.type]
    if not form.fullmatch(value):
        raise InvalidArgumentError(reason, f"Argument {argument.name} is {one_line(value)!r}. Give {wanted}.", **place)
    return value.lower() if argument.type == ARGUMENT_TYPE_BOOLEAN else value


def _size_problem(action: Action) -> tuple[str, str] | None:
    if len(action.steps) > MAX_STEPS:
        return (
            "steps",
            f"has {len(action.steps):,} steps, and the limit is {MAX_STEPS:,}. Split it, or let one command do more",
        )
    if action.ByteSize() > _MAX_ACTION_BYTES:
        return "steps", f"is larger than {_MAX_ACTION_BYTES >> 20} MiB. Split it, or keep large content in the resource"
    return None


def _actor_problem(action: Action) -> tuple[str, str] | None:
    actor = action.actor.type
    if actor not in (ACTOR_TYPE_SCRIPT, ACTOR_TYPE_EXTERNAL, ACTOR_TYPE_LLM):
        return "actor.type", "has an unknown actor. Use script, external or llm"
    if actor == ACTOR_TYPE_SCRIPT:
        if action.steps:
            return None
        return "steps", "has no steps. Give it `steps`, or an `actor` that proposes them"
    if action.steps:
        return "actor", "has both steps and an actor that proposes its own. Remove one of them"
    if actor == ACTOR_TYPE_LLM and not (action.actor.model and action.prompt.strip()):
        return "actor", "has an llm actor. Give it a `model` and a `prompt`"
    if actor == ACTOR_TYPE_LLM and not _MODEL.fullmatch(action.actor.model):
        return "actor.model", "does not name its `model` as PROVIDER:NAME. Give one such as anthropic:claude-sonnet-5-5"
    return None


def _arguments_problem(action: Action) -> tuple[str, str] | None:
    seen = set()
    for index, argument in enumerate(action.arguments):
        field = f"arguments[{index}]"
        if not is_variable_name(argument.name):
            return field, f"has an argument named {argument.name!r}. Use letters, digits and `_`, and no digit first"
        if argument.name.upper() in seen:
            return field, f"has two arguments that become ARG_{argument.name.upper()}. Rename one"
        if argument.type and argument.type not in _FORMS:
            return field, f"gives {argument.name} an unknown type. Use string, integer, number or boolean"
        seen.add(argument.name.upper())
    return None
