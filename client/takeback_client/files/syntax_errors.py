"""Turns the YAML parser's complaint into a line, a likely cause and a fix."""

from __future__ import annotations

import re

import yaml

from takeback_client.files.characters import ODD_SPACES
from takeback_client.files.nodes import DocumentError

_PROBLEM_BY_LINE_START = {
    "```": "this is a Markdown code fence. Delete it, and the one that closes it",
    "<<<<<<<": "this is a marker from a merge conflict. Resolve the conflict",
}
_LEFT_OPEN = re.compile("quoted scalar|flow (mapping|sequence)|simple key")


def explain_syntax_error(failure: yaml.MarkedYAMLError, lines: list[str]) -> DocumentError:
    """`lines` ends with the empty text after the last line end."""
    index = min(_line_index(failure), len(lines) - 2)
    for number, line in enumerate(lines[: index + 1], start=1):
        for start, problem in _PROBLEM_BY_LINE_START.items():
            if line.startswith(start):
                return DocumentError(number, problem)
    complaint = f"{failure.problem} {failure.context or ''}".strip()
    return DocumentError(index + 1, f"this is not valid YAML ({complaint}). {_advice(complaint, lines[index])}")


def _line_index(failure: yaml.MarkedYAMLError) -> int:
    """For a quote or bracket that is never closed, the line that opens it says more than the end of the file."""
    if failure.context_mark and _LEFT_OPEN.search(failure.context or ""):
        return failure.context_mark.line
    return failure.problem_mark.line if failure.problem_mark else 0


def _advice(complaint: str, line: str) -> str:
    if re.search(f"^ *\t|[{ODD_SPACES}]", line):
        return "Use plain spaces, not tabs or no-break spaces"
    if re.search("alias|anchor|mapping values|cannot start", complaint):
        return "Check the indentation, and quote a value that holds `: ` or starts with a quote or a sign such as `*`"
    if "escape" in complaint or "hexdecimal" in complaint:  # That is how libyaml spells it.
        return "Between double quotes a backslash is an escape: double it, or use single quotes"
    return "Check the indentation, quotes and brackets"
