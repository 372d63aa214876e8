"""Checks a rule as its author wrote it, and fills in the defaults."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from google.protobuf.unknown_fields import UnknownFieldSet

from takeback.invariant.v1 import invariant_pb2 as pb
from takeback_invariant.cel.evaluator import ExpressionError
from takeback_invariant.cel.evaluator_pool import EvaluatorPool
from takeback_invariant.checks.protect import protected_paths
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.globs import GlobError
from takeback_shared.ids import DEFAULT_NAMESPACE, full_name
from takeback_shared.reasons import Reason

MAX_RULE_BYTES = 32 << 10
MAX_INLINE_RULES = 100
MAX_TIMEOUT_SECONDS = 3600


def rule_name(given: str) -> str:
    """Without the default namespace, since a rule's scope already tells it from others of its name."""
    return full_name(given, "rule").removeprefix(f"{DEFAULT_NAMESPACE}/")


def project_name(given: str) -> str:
    """Empty stands for the global scope."""
    return full_name(given, "project") if given else ""


def refuse_unknown_fields(rule: pb.Invariant) -> None:
    """A field from a newer release may be a kind of check, and must not turn the rule into guidance unnoticed."""
    if len(UnknownFieldSet(rule)):
        raise _invalid(rule, "it has a field that this server does not know. Upgrade the server")


class RuleValidator:
    def __init__(self, evaluators: EvaluatorPool) -> None:
        self._evaluators = evaluators

    def validate_stored(self, given: pb.Invariant) -> pb.Invariant:
        rule = self._validate(given, pb.SCOPE_PROJECT if given.project else pb.SCOPE_GLOBAL)
        rule.project = project_name(given.project)
        return rule

    def validate_inline(self, given: Sequence[pb.Invariant], scope: pb.Scope.ValueType) -> list[pb.Invariant]:
        if scope not in (pb.SCOPE_ACTION, pb.SCOPE_PLAN):
            raise InvalidArgumentError(
                Reason.INVALID_SCOPE, "Inline rules belong to an action or a plan. Set the scope."
            )
        if len(given) > MAX_INLINE_RULES:
            raise InvalidArgumentError(
                Reason.INVALID_INVARIANT,
                f"There are {len(given)} rules, and the limit is {MAX_INLINE_RULES}. Merge some.",
            )
        rules = [self._validate(rule, scope) for rule in given]
        uses = Counter(rule.name for rule in rules)
        for rule in rules:
            if uses[rule.name] > 1:
                raise _invalid(rule, "another rule beside it has the same name. Rename one")
            if rule.project:
                raise _invalid(rule, "a rule inside an action or plan has no project. Remove `project`", "project")
        return rules

    def _validate(self, given: pb.Invariant, scope: pb.Scope.ValueType) -> pb.Invariant:
        refuse_unknown_fields(given)
        rule = pb.Invariant()
        rule.CopyFrom(given)
        rule.ClearField("update_time")
        rule.name = rule_name(rule.name)
        rule.text = rule.text.strip()
        rule.resource = rule.resource.strip().lower()
        rule.scope = scope
        rule.severity = rule.severity or pb.SEVERITY_REQUIRED
        rule.time = rule.time or pb.CHECK_TIME_EACH_DECISION
        if rule.resource:
            full_name(rule.resource, "resource")  # Refuses a malformed name.
        _check_form(rule)
        try:
            # Compiling a check is what finds its mistakes.
            if rule.HasField("protect"):
                protected_paths(tuple(rule.protect.globs))
            elif rule.HasField("cel"):
                self._evaluators.subject(rule.cel)
        except GlobError as failure:
            raise _invalid(rule, str(failure), "protect") from None
        except ExpressionError as failure:
            raise _invalid(rule, f"{failure}. Correct the expression", "cel") from None
        return rule


def _check_form(rule: pb.Invariant) -> None:
    check = rule.WhichOneof("check") or ""
    source = rule.cel or rule.command or rule.sql
    if rule.ByteSize() > MAX_RULE_BYTES:
        raise _invalid(
            rule, f"it is larger than {MAX_RULE_BYTES >> 10} KiB. Shorten it, or split it into several rules"
        )
    if rule.severity not in pb.Severity.values():
        raise _invalid(rule, "its severity is unknown. Use `required` or `informational`", "severity")
    if rule.time not in pb.CheckTime.values():
        raise _invalid(rule, "its time is unknown. Use `each_decision` or `before_apply`", "time")
    if not check and not rule.text:
        raise _invalid(rule, "it has neither a text nor a check. Add `text`, `protect`, `cel`, `command` or `sql`")
    if check in ("cel", "command", "sql") and not source.strip():
        raise _invalid(rule, f"its `{check}` is empty. Fill it in, or remove it", check)
    if "\0" in source + rule.text:
        field = check if "\0" in source else "text"
        raise _invalid(rule, "it holds a NUL character. Remove it", field)
    if rule.HasField("timeout") and check in ("", "protect"):
        raise _invalid(rule, "only `cel`, `command` and `sql` checks have a timeout. Remove `timeout`", "timeout")
    if rule.HasField("timeout") and not 0 < rule.timeout.ToMilliseconds() <= MAX_TIMEOUT_SECONDS * 1000:
        raise _invalid(rule, "its timeout is out of range. Give one from a millisecond to an hour", "timeout")


def _invalid(rule: pb.Invariant, problem: str, field: str = "name") -> InvalidArgumentError:
    """With the rule's name and the field, a client can point to the line of its file."""
    name = rule_name(rule.name)
    return InvalidArgumentError(
        Reason.INVALID_INVARIANT, f"Rule {name} is invalid: {problem}.", invariant=name, field=field
    )
