"""Checks steps, and says what they are."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence

from takeback.sandbox.v1.resource_pb2 import RESOURCE_KIND_POSTGRESQL, RESOURCE_KIND_SQLITE, Resource
from takeback.type.v1.step_pb2 import Shell, Step
from takeback_shared.contracts.hosts import Host, parse_hosts
from takeback_shared.contracts.limits import PATH_LIMIT, is_too_long
from takeback_shared.contracts.programs import call_name, wrapping_problem
from takeback_shared.contracts.steps import choose_resource, folder_problem, is_variable_name, reads_input
from takeback_shared.contracts.tools import TOOLS
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.globs import GlobError, check_globs
from takeback_shared.ids import short_name
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason
from takeback_shared.text import as_typed, one_line

READING_TOOLS = tuple(name for name, tool in TOOLS.items() if tool.read_only)
# A step comes back inside its decision, beside its output, and the whole must fit in one message.
MAX_STEP_BYTES = 8 << 20
MAX_TIMEOUT_SECONDS = 30 * 86400


def tool_of(step: Step) -> str:
    return step.WhichOneof("tool") or ""


def is_checkpointable(step: Step) -> bool:
    """Whether it may change anything. An undo, a rebase and a revert have no tool, and do."""
    return tool_of(step) not in READING_TOOLS


def path_of(step: Step) -> bytes | None:
    """The path that a file tool is given."""
    tool = tool_of(step)
    if tool in ("shell", "sql", "call"):
        return None
    return bytes(getattr(step, tool).path)


def is_database(resource: Resource) -> bool:
    return resource.kind in (RESOURCE_KIND_POSTGRESQL, RESOURCE_KIND_SQLITE)


def database_names(resources: Iterable[Resource]) -> set[str]:
    return {short_name(resource.name) for resource in resources if is_database(resource)}


def has_own_hosts(step: Step, resources: Iterable[Resource]) -> bool:
    """Whether it asks for a host that none of the resources lists."""
    listed = [Host.parse(host) for resource in resources for host in resource.allow_hosts]
    return not all(host.is_among(listed) for host in parse_hosts(step.allow_hosts))


def command_line(shell: Shell) -> str:
    return shell.command or as_typed(word.decode(errors="replace") for word in shell.argv)


def is_wrapped(step: Step) -> bool:
    """Whether it starts a wrapped program, or is one of such a program's calls."""
    return step.HasField("wrapping") or step.HasField("call")


def describe(step: Step) -> str:
    if step.HasField("call"):
        return one_line(call_name(step.call))
    if (path := path_of(step)) is not None:
        return one_line(f"{tool_of(step)} {path_in_message(path)}")
    return one_line(step.sql.statement if step.HasField("sql") else command_line(step.shell))


def without_input(step: Step) -> Step:
    """For a run that no caller attends."""
    unattended = Step()
    unattended.CopyFrom(step)
    unattended.ClearField("stdin")
    unattended.ClearField("terminal")
    return unattended


def check_step(step: Step, label: str = "The step", at: str = "") -> None:
    """Refuses a step that could never run, whatever the plan. `at` is its place in an action, as in `steps[0].`."""
    if problem := _problem(step):
        field, cause = problem
        raise InvalidArgumentError(Reason.INVALID_STEP, f"{label} {cause}.", field=at + field)
    path = path_of(step)
    if path is not None and (path.startswith(b"/") or posixpath.normpath(path).split(b"/")[0] == b".."):
        raise InvalidArgumentError(
            Reason.PATH_OUTSIDE_SANDBOX,
            f"{label} names {path_in_message(path)}, which is outside the sandbox. "
            "Give a path inside the resource, relative to its top folder.",
            field=f"{at}{tool_of(step)}.path",
        )


def check_background(step: Step, is_live: bool, label: str = "The step", at: str = "") -> None:
    if step.background and not is_live:
        raise InvalidArgumentError(
            Reason.INVALID_STEP,
            f"{label} is to run in the background, which only a live plan allows. Make the plan with `live`.",
            field=f"{at}background",
        )


def resource_for(step: Step, resources: Sequence[Resource], label: str = "The step", at: str = "") -> str:
    """The short name of the one resource that the step works on."""
    kind = "database" if step.HasField("sql") else "file resource"
    fitting = [resource.name for resource in resources if is_database(resource) == step.HasField("sql")]
    if chosen := choose_resource(step.resource, fitting):
        return chosen
    choices = ", ".join(short_name(name) for name in fitting)
    if not fitting:
        problem = f"needs a {kind}, and the plan has none. Use a project that has one"
    elif step.resource:
        problem = f"names {step.resource!r}, which is not a {kind} of the plan. Use one of {choices}"
    else:
        problem = f"fits more than one resource. Set its `resource` to one of {choices}"
    raise InvalidArgumentError(Reason.INVALID_STEP, f"{label} {problem}.", field=f"{at}resource")


def _problem(step: Step) -> tuple[str, str] | None:
    """The field that is wrong, and why."""
    tool = tool_of(step)
    if not tool:
        return "tool", f"has no tool. Give it one of {', '.join(TOOLS)}"
    if tool == "call":
        return tool, f"is a `call`, which only a wrapped program makes. Give it one of {', '.join(TOOLS)}"
    if step.ByteSize() > MAX_STEP_BYTES:
        return tool, f"is larger than {MAX_STEP_BYTES >> 20} MiB. Split it into several"
    if not 0 <= step.confidence <= 1:
        return "confidence", f"has confidence {step.confidence}. Give a number from 0 to 1"
    if step.HasField("timeout") and not 0 < step.timeout.seconds + step.timeout.nanos / 1e9 <= MAX_TIMEOUT_SECONDS:
        return "timeout", "has a timeout that is not positive, or is over 30 days. Give another, or none"
    if tool == "shell":
        return _shell_problem(step)
    if step.background or reads_input(step):
        return tool, "is not a command, so it cannot have `background`, `stdin` or `terminal`. Leave those out"
    if step.HasField("wrapping"):
        return "wrapping", "is not a command, so it cannot have `wrapping`. Leave that out"
    if step.folder:
        return "folder", "is not a command, so it cannot have `folder`. Put that in its path"
    if step.allow_hosts:
        return "allow_hosts", "is not a command, so it cannot have `allow_hosts`. Leave that out"
    if tool == "sql":
        if step.sql.statement.strip():
            return None
        return tool, "has an empty statement. Give one SQL statement"
    path = path_of(step) or b""
    if b"\0" in path or (not path and tool != "list_files"):
        return f"{tool}.path", "has a path that is empty or holds a NUL byte. Give a path inside the resource"
    if is_too_long(posixpath.normpath(path)):
        return f"{tool}.path", f"has a path that is too long. {PATH_LIMIT}"
    if tool == "edit_file" and not step.edit_file.old_text:
        return "edit_file.old_text", "has no text to replace. Give `old_text`, or use write_file"
    return None


def _shell_problem(step: Step) -> tuple[str, str] | None:
    if bool(step.shell.command.strip()) == bool(step.shell.argv):
        return "shell", "needs either a command or a program with its arguments. Give exactly one"
    if any("\0" in text for text in (step.shell.command, *step.env.values())) or b"\0" in b"".join(step.shell.argv):
        return "shell", "has a NUL byte in its command or environment, which no process can be given. Remove it"
    for name in (*step.env, *step.secrets):
        if not is_variable_name(name):
            field = "env" if name in step.env else "secrets"
            return field, f"has the variable name {name!r}. Use letters, digits and `_`, and no digit first"
    if problem := folder_problem(step):
        return "folder", problem
    if step.HasField("wrapping") and (problem := wrapping_problem(step)):
        return "wrapping", problem
    try:
        parse_hosts(step.allow_hosts)
    except ValueError as mistake:
        return "allow_hosts", f"has a mistake in `allow_hosts`: {mistake}"
    try:
        check_globs(step.reads.globs)
    except GlobError as mistake:
        return "reads", f"has a mistake in `reads`: {mistake}"
    return None
