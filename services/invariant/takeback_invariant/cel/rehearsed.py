"""Shares out what a decision did on a rehearsal copy among its statements, so that a rule can judge each. No I/O.

The server counts the rows that a statement changes itself. What cascades, triggers, code blocks and changes to the
schema do is known only for the whole decision. That is charged to every statement that may have done it, so a limit is
never passed unseen.
"""

from __future__ import annotations

import re
from collections import Counter

from takeback.invariant.v1.facts_pb2 import StatementFacts
from takeback.type.v1.statement_pb2 import RehearsedStatement, Statement
from takeback_shared.contracts.statements import count_rows

_FIRST_WORD = re.compile(r"(?:\s|--[^\n]*+|/\*.*?\*/)*+(\w*)", re.DOTALL)
_WORD = re.compile(r"\w+")
_COUNTED_AS = {"insert": "inserted", "copy": "inserted", "update": "updated", "delete": "deleted"}
_CUT_NOTE = "its text is too long to be shown whole"


def rehearsed_facts(resource: str, entry: Statement) -> list[StatementFacts]:
    statements = [each for each in entry.rehearsal.statements if not each.is_query]
    if not statements:
        statements = [RehearsedStatement(sql=entry.sql)]
    verbs = [_verb(each) for each in statements]
    words = [set(_WORD.findall(each.sql.lower())) for each in statements]
    counts = [
        Counter[str]() if "rollback" in verbs else _own_rows(statement, verb, its_words)
        for statement, verb, its_words in zip(statements, verbs, words, strict=True)
    ]
    total = Counter(count_rows(entry.tables)._asdict())
    unexplained = total - sum(counts, Counter[str]())
    names = {each.table: set(_WORD.findall(each.table.partition(".")[2].lower())) for each in entry.tables}
    unnamed = {table for table, name in names.items() if not any(name <= its_words for its_words in words)}
    only_rows = all(verb in _COUNTED_AS for verb in verbs)

    facts = []
    for statement, verb, its_words, own in zip(statements, verbs, words, counts, strict=True):
        rows = (own + unexplained) & total
        fact = StatementFacts(
            resource=resource,
            sql=statement.sql,
            tables=[table for table, name in names.items() if unexplained or table in unnamed or name <= its_words],
            inserted_rows=rows["inserted"],
            updated_rows=rows["updated"],
            deleted_rows=rows["deleted"],
            schema_changes=entry.schema_changes if only_rows or verb not in _COUNTED_AS else (),
            notes=entry.notes,
        )
        if statement.sql.endswith("…"):
            fact.notes.append(_CUT_NOTE)
        facts.append(fact)
    return facts


def _verb(statement: RehearsedStatement) -> str:
    found = _FIRST_WORD.match(statement.sql)
    assert found is not None
    return found[1].lower()


def _own_rows(statement: RehearsedStatement, verb: str, words: set[str]) -> Counter[str]:
    """An upsert's count does not say which rows were new."""
    if verb not in _COUNTED_AS or "conflict" in words:
        return Counter()
    return Counter({_COUNTED_AS[verb]: statement.row_count})
