"""What a rehearsal's statements did and what their Apply will do, in words, so that every review agrees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from takeback.type.v1.statement_pb2 import (
    COMMIT_NEED_AFTER,
    COMMIT_NEED_ALONE,
    Rehearsal,
    RehearsedStatement,
    Statement,
)
from takeback_shared.contracts.statements import count_rows, describe_cell, describe_column, needs_phases, phases_of
from takeback_shared.text import and_more, counted, one_line

NOT_ATOMIC = "One transaction cannot hold it all. If Apply stops, the phases that it has committed stay."
LEAVES_OUT_UNLISTED = "These locks and times leave out the statements that are not listed."
# From the weakest mode to the strongest.
_BLOCKED_BY_MODE = {
    "ROW EXCLUSIVE": "writes to the same rows",
    "SHARE UPDATE EXCLUSIVE": "schema changes and VACUUM",
    "SHARE": "writes",
    "SHARE ROW EXCLUSIVE": "writes",
    "EXCLUSIVE": "writes",
    "ACCESS EXCLUSIVE": "reads and writes",
}
_STRENGTHS = {mode: strength for strength, mode in enumerate(_BLOCKED_BY_MODE)}
_COMMITS = {COMMIT_NEED_AFTER: "a commit must follow", COMMIT_NEED_ALONE: "runs outside any transaction"}
_MOST_KINDS = 6
_SQL_IN_A_PHASE = 70


class HeldLock(NamedTuple):
    table: str
    mode: str
    seconds: float
    """What the statements from there to the commit took in the rehearsal."""

    @property
    def strength(self) -> int:
        """A mode that only a newer release knows counts as the strongest."""
        return _STRENGTHS.get(self.mode, len(_STRENGTHS))

    @property
    def blocks(self) -> str:
        return _BLOCKED_BY_MODE.get(self.mode, "other use")

    @property
    def stops_traffic(self) -> bool:
        """Whether ordinary writes to any of the table's rows wait for it."""
        return self.strength >= _STRENGTHS["SHARE"]


class ApplyOutlook(NamedTuple):
    """What it means to apply some entries of one database's journal."""

    totals: str
    warnings: list[str]
    losses: list[str]
    locks: list[HeldLock]
    """The gravest first."""
    phases: list[str]
    """Empty if one transaction holds it all."""
    unlisted_count: int
    """How many statements its locks and times leave out."""


def outlook_of(entries: Sequence[Statement]) -> ApplyOutlook:
    return ApplyOutlook(
        totals=describe_totals(entries),
        warnings=list(dict.fromkeys(warning for entry in entries for warning in entry.rehearsal.warnings)),
        losses=[*_lost_values(entries), *_deleted_rows(entries)],
        locks=_held_locks(entries),
        phases=list(map(_describe_phase, phases_of(entries))) if needs_phases(entries) else [],
        unlisted_count=sum(entry.rehearsal.unlisted_count for entry in entries),
    )


def describe_totals(entries: Sequence[Statement]) -> str:
    """Such as `3 statements in 1.2 s, 1 schema change, 100,000 rows updated`."""
    listed = [each for entry in entries for each in entry.rehearsal.statements]
    unlisted = sum(entry.rehearsal.unlisted_count for entry in entries)
    number = _times(each for each in listed if not each.is_query) + unlisted
    phrases = [f"{counted(number, 'statement')} in {'over ' if unlisted else ''}{describe_seconds(_seconds(listed))}"]
    if schema_changes := sum(len(entry.schema_changes) for entry in entries):
        phrases.append(counted(schema_changes, "schema change"))
    rows = count_rows(table for entry in entries for table in entry.tables)._asdict()
    phrases += [f"{counted(count, 'row')} {kind}" for kind, count in rows.items() if count]
    return ", ".join(phrases)


def describe_seconds(seconds: float) -> str:
    if seconds < 0.001:
        return "<1 ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:,.0f} min"


def time_taken(statement: RehearsedStatement) -> str:
    return describe_seconds(_seconds([statement]))


def facts_about(statement: RehearsedStatement, *, with_locks: bool = True) -> list[str]:
    """All but its text and its time."""
    facts = []
    if statement.times > 1:
        facts.append(f"{statement.times:,} times")
    if statement.HasField("row_count"):
        facts.append(counted(statement.row_count, "row"))
    if statement.parameters:
        values = (f"${number} = {describe_cell(cell)}" for number, cell in enumerate(statement.parameters, 1))
        facts.append(f"{'first ' if statement.times > 1 else ''}with {', '.join(values)}")
    if statement.assigned_at_apply:
        facts.append("has values assigned at Apply")
    for lock in statement.locks:
        if with_locks and HeldLock(lock.table, lock.mode, 0).stops_traffic:
            facts.append(f"locks {lock.table} ({lock.mode})")
    if statement.commit in _COMMITS:
        facts.append(_COMMITS[statement.commit])
    return facts


def describe_kinds(statements: Iterable[RehearsedStatement]) -> str:
    """Such as `410 ALTER TABLE, 190 INSERT`."""
    kinds: Counter[str] = Counter()
    for statement in statements:
        kinds[_kind_of(statement.sql)] += statement.times
    commonest = kinds.most_common(_MOST_KINDS)
    others = kinds.total() - sum(number for _, number in commonest)
    return and_more([f"{number:,} {kind}" for kind, number in commonest], len(commonest) + others)


def describe_queries(rehearsal: Rehearsal) -> str:
    """Empty if it has none."""
    queries = [each for each in rehearsal.statements if each.is_query]
    if not queries:
        return ""
    return f"{counted(_times(queries), 'statement')} that only read, in {describe_seconds(_seconds(queries))}"


def describe_unlisted(count: int) -> str:
    return f"{counted(count, 'more statement')} ran, too many to list. Apply runs them too."


def describe_lock(lock: HeldLock) -> str:
    return f"{lock.table}: {lock.mode} blocks {lock.blocks} for {describe_hold(lock)}"


def describe_hold(lock: HeldLock) -> str:
    return "a moment" if lock.seconds < 0.001 else f"about {describe_seconds(lock.seconds)}"


def _kind_of(sql: str) -> str:
    code = " ".join(line for line in sql.splitlines() if not line.lstrip().startswith("--"))
    words = [word for word in code[:100].upper().split() if word not in ("UNIQUE", "OR", "REPLACE")]
    length = 2 if words[:1] in (["CREATE"], ["ALTER"], ["DROP"]) else 1
    return one_line(" ".join(words[:length]), 30)


def _times(statements: Iterable[RehearsedStatement]) -> int:
    return sum(each.times for each in statements)


def _seconds(statements: Iterable[RehearsedStatement]) -> float:
    return sum(each.duration.ToMicroseconds() for each in statements) / 1e6


def _lost_values(entries: Iterable[Statement]) -> list[str]:
    columns = (column for entry in entries for column in entry.columns)
    return [describe_column(column) for column in columns if column.value_count or column.incomplete]


def _deleted_rows(entries: Iterable[Statement]) -> list[str]:
    deleted: Counter[str] = Counter()
    for table in (table for entry in entries for table in entry.tables):
        deleted[table.table] += count_rows([table]).deleted
    return [f"{table}: {counted(number, 'row')} deleted" for table, number in deleted.most_common() if number]


def _held_locks(entries: Iterable[Statement]) -> list[HeldLock]:
    """For each table its strongest mode, and the longest time for which one transaction holds that."""
    gravest: dict[str, HeldLock] = {}
    for transaction in _transactions(entries):
        until_commit = 0.0
        for statement in reversed(transaction):
            until_commit += _seconds([statement])
            for lock in statement.locks:
                held = HeldLock(lock.table, lock.mode, until_commit)
                gravest[lock.table] = max(gravest.get(lock.table, held), held, key=_gravity)
    return sorted(gravest.values(), key=_gravity, reverse=True)


def _gravity(lock: HeldLock) -> tuple[int, float]:
    return lock.strength, lock.seconds


def _transactions(entries: Iterable[Statement]) -> Iterator[list[RehearsedStatement]]:
    """As Apply runs them. They have the queries too, since locks are held while those run."""
    current: list[RehearsedStatement] = []
    for statement in (each for entry in entries for each in entry.rehearsal.statements):
        if statement.commit == COMMIT_NEED_ALONE:
            yield current
            current = []
        current.append(statement)
        if statement.commit:
            yield current
            current = []
    yield current


def _describe_phase(phase: Sequence[RehearsedStatement]) -> str:
    last = one_line(phase[-1].sql, _SQL_IN_A_PHASE)
    size = f"{counted(_times(phase), 'statement')} in {describe_seconds(_seconds(phase))}"
    if phase[-1].commit == COMMIT_NEED_ALONE:
        return f"{size}, outside any transaction: {last}"
    return f"{size}: {last}" if len(phase) == 1 else f"{size}, up to: {last}"
