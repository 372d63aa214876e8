"""The `cel` check: feeds a change to an expression."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from google.protobuf import json_format

from takeback.invariant.v1.facts_pb2 import Facts, StatementFacts
from takeback.invariant.v1.invariant_pb2 import EffectiveInvariant, Invariant
from takeback.invariant.v1.verdict_pb2 import Verdict
from takeback.type.v1.change_pb2 import ENTRY_KIND_FILE, LAYOUT_STATEMENTS, Change
from takeback.type.v1.statement_pb2 import Statement
from takeback_invariant import findings
from takeback_invariant.cel.evaluator import ExpressionError, Subject
from takeback_invariant.cel.facts import change_facts, count_changes, count_statements, statement_facts
from takeback_invariant.cel.workers import DEFAULT_SECONDS, Workers
from takeback_invariant.changes import Changes, full_path

# The list must fit in a worker's memory. Totals are counted page by page, so they have no limit.
MAX_LISTED = 100_000
_READS_LIST = re.compile(r"\bchanges\b")


def may_read_ignored(rule: Invariant) -> bool:
    """CEL reaches a field only by spelling its name, so this is never wrongly false."""
    return "ignored" in rule.cel


def check_expression(workers: Workers, changes: Changes, effective: EffectiveInvariant) -> Verdict:
    rule = effective.invariant
    seconds = rule.timeout.ToMilliseconds() / 1000 or DEFAULT_SECONDS
    subject = workers.subject(rule.cel)
    pages = changes.pages(effective.resources, mark_ignored=may_read_ignored(rule))

    def offenders() -> Iterator[bytes]:
        for paths in map(_paths, pages):
            failed = workers.failures(rule.cel, Facts(changes=map(change_facts, paths)), seconds)
            yield from (full_path(paths[position]) for position in failed)

    if subject is Subject.EACH_CHANGE:
        return findings.from_paths(rule, offenders())

    facts = Facts()
    for page in pages:
        facts.statements.extend(_statements(changes, page))
        count_changes(facts.total, _paths(page))
        if subject is Subject.WHOLE and _READS_LIST.search(rule.cel):
            if facts.total.paths > MAX_LISTED:
                raise ExpressionError(f"`changes` holds at most {MAX_LISTED:,} paths; use `change` or `total` instead")
            facts.changes.extend(map(change_facts, _paths(page)))
    count_statements(facts.total, facts.statements)
    failed = workers.failures(rule.cel, facts, seconds)
    if not failed:
        return findings.passed(rule)
    if subject is Subject.WHOLE:
        return findings.violated(rule, f"`{findings.one_line(rule.cel, 120)}` is false")
    first = facts.statements[failed[0]]
    more = f" and {len(failed) - 1:,} more" if len(failed) > 1 else ""
    verdict = findings.violated(rule, f"`{findings.one_line(first.sql, 120)}`{more} ran on {first.resource}")
    verdict.resource = first.resource
    return verdict


def _paths(page: Iterable[Change]) -> list[Change]:
    return [change for change in page if change.layout != LAYOUT_STATEMENTS]


def _statements(changes: Changes, page: Iterable[Change]) -> Iterator[StatementFacts]:
    for change in page:
        if change.layout == LAYOUT_STATEMENTS and change.new_entry.kind == ENTRY_KIND_FILE:
            statement = json_format.Parse(changes.new_content(change), Statement(), ignore_unknown_fields=True)
            yield statement_facts(change.resource, statement)
