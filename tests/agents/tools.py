"""Turns a step into calls of the tools that a request offers."""

import json
import re
import shlex

from tests.agents.steps import Answer, Background, Call, Delegate, Edit, Read, Shell, parts_of

# Codex lets the model go on if a call takes longer. This is the most that a command may ask for.
_CODEX_WAIT_MS = 30_000
_SUBTASK = re.compile(r"<subtask>(.+)</subtask>")


def subagents_step(request):
    """None unless the request comes from a subagent that `Delegate` has started."""
    task = _SUBTASK.search(request.opening)
    if task is None:
        return None
    return Shell(task[1]) if task[0] in request.news else Answer()


def reply_to(request, step):
    """Either text, or a list of calls."""
    if isinstance(step, Answer):
        return step.text
    if not request.tools:
        return _aider_edit(step)
    calls = [each if isinstance(each, Call) else _translator(request.tools)(each) for each in parts_of(step)]
    if "exec" in request.tools:
        return [_as_javascript(calls)]
    return calls


def _translator(tools):
    known = {"Bash": _claude, "exec": _codex, "exec_command": _codex, "run_shell_command": _gemini, "bash": _opencode}
    for name, translate in known.items():
        if name in tools:
            return translate
    raise LookupError(f"No shell tool is among {sorted(tools)}")


def _claude(step):
    match step:
        case Shell(command):
            return Call("Bash", {"command": command})
        case Background(command):
            return Call("Bash", {"command": command, "run_in_background": True})
        case Read(path):
            return Call("Read", {"file_path": path})
        case Delegate(command):
            prompt = f"<subtask>{command}</subtask>"
            return Call("Agent", {"description": "Run a command", "prompt": prompt, "run_in_background": False})
        case Edit(path, old, new):
            return Call("Edit", {"file_path": path, "old_string": old, "new_string": new})


def _codex(step):
    match step:
        case Shell(command):
            return Call("exec_command", {"cmd": command, "yield_time_ms": _CODEX_WAIT_MS})
        case Background(command):
            return Call("exec_command", {"cmd": command, "yield_time_ms": 250})
        case Read(path):
            return _codex(Shell(shlex.join(["cat", path])))
        case Edit(path, old, new):
            return Call("apply_patch", f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\n")


def _gemini(step):
    match step:
        case Shell(command):
            return Call("run_shell_command", {"command": command})
        case Background(command):
            return Call("run_shell_command", {"command": command, "is_background": True})
        case Read(path):
            return Call("read_file", {"file_path": path})
        case Edit(path, old, new):
            return Call("replace", {"file_path": path, "instruction": "Edit it.", "old_string": old, "new_string": new})


def _opencode(step):
    match step:
        case Shell(command):
            return Call("bash", {"command": command})
        case Background(command):
            return Call("bash", {"command": f"({command}) >/dev/null 2>&1 &"})
        case Read(path):
            return Call("read", {"filePath": path})
        case Edit(path, old, new):
            return Call("edit", {"filePath": path, "oldString": old, "newString": new})


def _as_javascript(calls):
    """Codex's default model calls every tool from a script."""
    started = ", ".join(f"tools.{call.name}({json.dumps(call.arguments)})" for call in calls)
    pragma = f"// @exec: {json.dumps({'yield_time_ms': 4 * _CODEX_WAIT_MS})}"
    return Call("exec", f"{pragma}\nfor (const result of await Promise.all([{started}])) text(result);", "functions")


def _aider_edit(step):
    """aider has no tools, and finds edits in the model's text."""
    return f"{step.path}\n```\n<<<<<<< SEARCH\n{step.old}\n=======\n{step.new}\n>>>>>>> REPLACE\n```\n"
