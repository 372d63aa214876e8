"""Writes docs/reference/errors.md from `takeback_shared/reasons.py`.

With --check it writes nothing, and fails if the page is stale, if the source spells a reason as a string, or if a
reason is declared and never used.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import grpc

ROOT = Path(__file__).parents[1]
PAGE = "docs/reference/errors.md"
DECLARATIONS = "shared/takeback_shared/reasons.py"
SOURCE_FOLDERS = ("client", "deploy/local", "services", "shared")

INTRODUCTION = """\
# Errors

<!-- scripts/error_reference.py writes this page from takeback_shared/reasons.py. -->

Every error has a *reason*, which is stable and is for programs, and a one-line *message*, which is for people and may
change. The message names the thing at fault, so it is often more exact than the tables below.

| Where | The reason is in |
|---|---|
| A failed gRPC call | The `google.rpc.ErrorInfo` among the status's details, with the domain `takeback.dev` |
| The Python client | `reason`, of the `TakebackError` that it raises |
| The command line, with `--format json` | `error.reason` |
| A plan or a run that failed | `error.reason`, of the plan or the run |
"""

BARE_STATUSES = """\
## Statuses from gRPC itself

A call can fail before or outside Takeback's code: in gRPC, or in a proxy. Its status then has no `ErrorInfo`, so the
Python client and the services take the name of the status code as its reason.

| Reason | Cause | What to do next |
|---|---|---|
| `DEADLINE_EXCEEDED` | No answer came in time. The work may still have happened. | Send the same request again. |
| `UNIMPLEMENTED` | The server has no such RPC: it is another service, or older. | Check the address and the version. |
| `UNKNOWN` | The call failed, and its status gives no cause. | See the service's log, and that of any proxy. |

Any other code can come in the same way, `CANCELLED` and `INTERNAL` among them. Two are renamed: a bare `UNAVAILABLE`
becomes `SERVICE_UNAVAILABLE`, and a `RESOURCE_EXHAUSTED` for a message's size becomes `MESSAGE_TOO_LARGE`.
"""

_HEADING = re.compile(r"^    # (.+)$", re.MULTILINE)
_DECLARATION = re.compile(r'^    (\w+) = auto\(\)\n(?:    """(.+?)""")?', re.MULTILINE | re.DOTALL)
_LIKE_A_REASON = re.compile(r"[A-Z0-9_]*[A-Z][A-Z0-9_]*")


class DeclaredReason(NamedTuple):
    subject: str
    name: str
    cause: str
    next_step: str


def declared_reasons(source: str) -> list[DeclaredReason]:
    reasons = []
    for declaration in _DECLARATION.finditer(source):
        name, docstring = declaration.groups("")
        cause, _, next_step = " ".join(docstring.split()).partition(" Next: ")
        if not next_step:
            raise SystemExit(f"{DECLARATIONS}: {name} needs a docstring with its cause, `Next:` and what to do.")
        subject = _HEADING.findall(source, 0, declaration.start())[-1]
        reasons.append(DeclaredReason(subject, name, cause, next_step))
    return reasons


def page_text(reasons: Sequence[DeclaredReason]) -> str:
    sections = [INTRODUCTION]
    for subject, group in groupby(reasons, key=lambda reason: reason.subject):
        rows = "".join(f"| `{reason.name}` | {reason.cause} | {reason.next_step} |\n" for reason in group)
        sections.append(f"## {subject}\n\n| Reason | Cause | What to do next |\n|---|---|---|\n{rows}")
    sections.append(BARE_STATUSES)
    return "\n".join(sections)


def source_problems(root: Path, declared: Collection[str]) -> Iterator[str]:
    used = set()
    for folder in SOURCE_FOLDERS:
        for path in sorted((root / folder).rglob("*.py")):
            if path == root / DECLARATIONS:
                continue
            tree = ast.parse(path.read_bytes())
            used.update(_members_used(tree))
            for line in sorted(_lines_with_literals(tree, declared)):
                yield f"{path.relative_to(root)}:{line}: a reason is written as a string. Use a member of `Reason`."
    for name in declared:
        if name not in used:
            yield f"{DECLARATIONS}: nothing uses {name}."


def _members_used(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name("Reason"), attr=name):
                yield name


def _lines_with_literals(tree: ast.AST, declared: Collection[str]) -> set[int]:
    """Finds a declared reason anywhere, and any word in capitals where a reason goes."""
    lines = set()
    for node in ast.walk(tree):
        match node:
            # A few reasons are also the names of status codes, which telemetry spells out.
            case ast.Constant(str(text)) if text in declared and text not in grpc.StatusCode.__members__:
                lines.add(node.lineno)
        for place in _places_for_a_reason(node):
            if _is_spelt_like_a_reason(place):
                lines.add(place.lineno)
    return lines


def _places_for_a_reason(node: ast.AST) -> Sequence[ast.expr]:
    match node:
        case ast.Call(func=function, args=[first, _, *_]) if ast.unparse(function).endswith(("Error", "__init__")):
            return [first]
        case ast.keyword(arg="reason", value=value):
            return [value]
        case ast.Compare(left=ast.Attribute(attr="reason"), comparators=[ast.Tuple(values) | ast.Set(values)]):
            return values
        case ast.Compare(left=ast.Attribute(attr="reason"), comparators=values):
            return values
    return []


def _is_spelt_like_a_reason(node: ast.expr) -> bool:
    match node:
        case ast.Constant(str(text)) | ast.JoinedStr([*_, ast.Constant(str(text))]):
            return _LIKE_A_REASON.fullmatch(text) is not None
    return False


def main(arguments: Sequence[str], root: Path = ROOT) -> None:
    reasons = declared_reasons((root / DECLARATIONS).read_text("utf-8"))
    wanted = page_text(reasons)
    if "--check" not in arguments:
        (root / PAGE).write_text(wanted, "utf-8")
        return
    problems = list(source_problems(root, [reason.name for reason in reasons]))
    if (root / PAGE).read_text("utf-8") != wanted:
        problems.append(f"{PAGE} does not match the reasons. Run .venv/bin/python scripts/error_reference.py")
    if problems:
        raise SystemExit("\n".join(problems))


if __name__ == "__main__":
    main(sys.argv[1:])
