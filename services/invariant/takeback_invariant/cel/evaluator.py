"""Type-checks and evaluates expressions. Only worker processes do so, and load the runtime."""

from __future__ import annotations

import enum
import functools
import re
from typing import TYPE_CHECKING, Any

from takeback.invariant.v1.facts_pb2 import ChangeFacts, Facts, StatementFacts, TotalFacts

if TYPE_CHECKING:
    from cel_expr_python import cel  # type: ignore[import-untyped]

_LITERAL_REGEX = re.compile(r"""\bmatches\((?:[\w.]+,)?\s*([rR]?(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'))\s*\)""")
_POSITION = re.compile(r"<input>:(\d+):(\d+): (.*)")


class ExpressionError(Exception):
    """Why an expression is invalid or gave no answer, as a phrase."""


class ExpressionSubject(enum.Enum):
    """What an expression is evaluated for, which follows from the variables that it uses."""

    WHOLE = enum.auto()
    EACH_CHANGE = enum.auto()
    EACH_STATEMENT = enum.auto()


def subject(source: str) -> ExpressionSubject:
    about, _ = _compile(source)
    return about


def failures(source: str, serialized_facts: bytes) -> list[int]:
    """The positions of the changes or statements for which the expression is false; [0] if it is for the whole."""
    about, expression = _compile(source)
    facts = Facts.FromString(serialized_facts)
    cases: list[dict[str, Any]]
    if about is ExpressionSubject.EACH_CHANGE:
        cases = [{"change": change} for change in facts.changes]
    elif about is ExpressionSubject.EACH_STATEMENT:
        cases = [{"statement": statement} for statement in facts.statements]
    else:
        cases = [{"changes": list(facts.changes), "statements": list(facts.statements), "total": facts.total}]
    return [position for position, variables in enumerate(cases) if not _holds(expression, variables)]


@functools.lru_cache(maxsize=256)
def _compile(source: str) -> tuple[ExpressionSubject, cel.Expression]:
    everything = _environment(*ExpressionSubject)
    try:
        result_type = everything.compile(source).return_type().name()
        # The type checker does not look inside regular expressions, so each literal one is tried out.
        trials = [everything.compile(f"''.matches({literal})") for literal in _LITERAL_REGEX.findall(source)]
    except RuntimeError as failure:
        raise ExpressionError(_explain(failure)) from None
    if result_type != "BOOL":
        raise ExpressionError(f"the expression gives {result_type.lower()}, not true or false")
    _refuse_null(everything, source)
    for trial in trials:
        _holds(trial, {})
    # It is about the subject whose variables are enough to compile it.
    for about in ExpressionSubject:
        try:
            return about, _environment(about).compile(source)
        except RuntimeError:
            continue
    raise ExpressionError("`change` and `statement` each stand alone, and cannot be used with another variable")


def _refuse_null(environment: cel.Env, source: str) -> None:
    """No fact is ever null, so `change.after != null` would look like a guard and always pass."""
    try:
        # The longer word is harmless in a string or a comment, and undeclared anywhere else.
        environment.compile(re.sub(r"\bnull\b", "null_", source))
    except RuntimeError:
        raise ExpressionError("nothing is ever null; use `added` or `removed` for a path that holds nothing") from None


@functools.cache
def _environment(*subjects: ExpressionSubject) -> cel.Env:
    from cel_expr_python import cel

    change = cel.Type(ChangeFacts.DESCRIPTOR.full_name)
    statement = cel.Type(StatementFacts.DESCRIPTOR.full_name)
    total = cel.Type(TotalFacts.DESCRIPTOR.full_name)
    variables = {
        ExpressionSubject.WHOLE: {
            "changes": cel.Type.List(change),
            "statements": cel.Type.List(statement),
            "total": total,
        },
        ExpressionSubject.EACH_CHANGE: {"change": change},
        ExpressionSubject.EACH_STATEMENT: {"statement": statement},
    }
    return cel.NewEnv(variables={name: kind for about in subjects for name, kind in variables[about].items()})


def _holds(expression: cel.Expression, variables: dict[str, Any]) -> bool:
    try:
        result = expression.eval(data=variables).value()
    except RuntimeError as failure:
        raise ExpressionError(_explain(failure)) from None
    if not isinstance(result, bool):
        raise ExpressionError(_explain(result))
    return result


def _explain(failure: object) -> str:
    """The runtime's first line, without its status codes."""
    line = re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", str(failure).partition("\n")[0])
    if "Iteration budget" in line:
        return "the expression looped more than 10,000 times; write it over `change` or `total`, which need no loop"
    if found := _POSITION.search(line):
        row, column, problem = found.groups()
        problem = problem.replace(" (in container '')", "").replace("takeback.invariant.v1.", "")
        return f"at {row}:{column} of the expression, {problem}"
    return f"the expression failed ({line})"
