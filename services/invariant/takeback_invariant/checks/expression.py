"""The `cel` check: feeds a change to an expression."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from google.protobuf import json_format

from takeback.invariant.v1.facts_pb2 import Facts
from takeback.invariant.v1.invariant_pb2 import EffectiveInvariant, Invariant
from takeback.invariant.v1.verdict_pb2 import Verdict
from takeback.type.v1.change_pb2 import ENTRY_KIND_FILE, LAYOUT_STATEMENTS, Change
from takeback.type.v1.statement_pb2 import Statement
from takeback_invariant.cel.evaluator import ExpressionError, ExpressionSubject
from takeback_invariant.cel.evaluator_pool import DEFAULT_SECONDS, EvaluatorPool
from takeback_invariant.cel.facts import change_facts, count_changes, count_statement, statement_facts
from takeback_invariant.checks import verdict_builders
from takeback_invariant.checks.change_reader import ChangeReader
from takeback_shared.paths import full_path
from takeback_shared.text import and_more

# The list must fit in a worker's memory. Totals are counted page by page, so they have no limit.
MAX_LISTED = 100_000
_READS_LIST = re.compile(r"\bchanges\b")
_READS_STATEMENTS = re.compile(r"\bstatements?\b")


def may_read_ignored(rule: Invariant) -> bool:
    """CEL reaches a field only by spelling its name, so this is never wrongly false."""
    return "ignored" in rule.cel


def check_expression(evaluators: EvaluatorPool, changes: ChangeReader, effective: EffectiveInvariant) -> Verdict:
    rule = effective.invariant
    seconds = rule.timeout.ToMilliseconds() / 1000 or DEFAULT_SECONDS
    subject = evaluators.subject(rule.cel)
    pages = changes.pages(effective.resources, mark_ignored=may_read_ignored(rule))

    def offenders() -> Iterator[bytes]:
        for paths in map(_file_changes, pages):
            failed = evaluators.failures(rule.cel, Facts(changes=map(change_facts, paths)), seconds)
            for position in failed:
                yield full_path(paths[position].resource, paths[position].path)

    if subject is ExpressionSubject.EACH_CHANGE:
        return verdict_builders.from_paths(rule, offenders())

    facts = Facts()
    for page in pages:
        for resource, statement in _statements(changes, page):
            if _READS_STATEMENTS.search(rule.cel):
                _require_all_listed(resource, statement)
                facts.statements.extend(statement_facts(resource, statement))
            count_statement(facts.total, statement)
        count_changes(facts.total, _file_changes(page))
        if subject is ExpressionSubject.WHOLE and _READS_LIST.search(rule.cel):
            if facts.total.paths > MAX_LISTED:
                raise ExpressionError(f"`changes` holds at most {MAX_LISTED:,} paths; use `change` or `total` instead")
            facts.changes.extend(map(change_facts, _file_changes(page)))
    failed = evaluators.failures(rule.cel, facts, seconds)
    if not failed:
        return verdict_builders.passed(rule)
    if subject is ExpressionSubject.WHOLE:
        return verdict_builders.violated(rule, f"`{verdict_builders.quote(rule.cel, 120)}` is false")
    first = facts.statements[failed[0]]
    statements = and_more([f"`{verdict_builders.quote(first.sql, 120)}`"], len(failed))
    verdict = verdict_builders.violated(rule, f"{statements} ran on {first.resource}")
    verdict.resource = first.resource
    return verdict


def _file_changes(page: Iterable[Change]) -> list[Change]:
    return [change for change in page if change.layout != LAYOUT_STATEMENTS]


def _statements(changes: ChangeReader, page: Iterable[Change]) -> Iterator[tuple[str, Statement]]:
    for change in page:
        if change.layout == LAYOUT_STATEMENTS and change.new_entry.kind == ENTRY_KIND_FILE:
            statement = json_format.Parse(changes.new_content(change), Statement(), ignore_unknown_fields=True)
            yield change.resource, statement


def _require_all_listed(resource: str, statement: Statement) -> None:
    if statement.rehearsal.unlisted_count:
        raise ExpressionError(
            f"one step ran more different statements on {resource} than can be listed; split it, or use `total` instead"
        )
