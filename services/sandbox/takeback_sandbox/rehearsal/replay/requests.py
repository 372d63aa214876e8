"""Sends a recorded statement again, and compares the answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from psycopg import pq

from takeback.sandbox.v1.recording_pb2 import Record, RecordedRequest, RecordedRows
from takeback_sandbox.databases.output import brief, count
from takeback_sandbox.databases.postgres.connection import PostgresConnection, ServerError
from takeback_sandbox.rehearsal.recording.answers import RowSummer
from takeback_sandbox.rehearsal.recording.shapes import Role, Shape, shape_of
from takeback_sandbox.rehearsal.recording.values import readable
from takeback_sandbox.rehearsal.replay.assigned import AssignedValues, has_other_references
from takeback_sandbox.rehearsal.replay.difference import DifferenceError, drift_problem

_LEAST_SECONDS = 1800
_SLOWDOWN_ALLOWED = 10
_VERBS = {"INSERT": "insert", "UPDATE": "update", "DELETE": "delete", "MERGE": "change", "COPY": "copy"}


class Answer(NamedTuple):
    tag: str
    rows: RecordedRows


def copy_data_from(records: Iterator[Record]) -> Iterator[bytes]:
    return takewhile(bool, (record.copy_data for record in records))


def send(connection: PostgresConnection, request: RecordedRequest, copy_data: Iterable[bytes] = ()) -> Answer:
    recorded = request.rows
    summer = RowSummer(recorded, binary=request.binary_results)
    width = summer.width
    timeout = max(_LEAST_SECONDS, _SLOWDOWN_ALLOWED * request.microseconds / 1e6)
    values = request.parameters
    tag = b""
    types: list[int] = []
    for result in connection.stream_bound(
        request.sql,
        [value.data if value.HasField("data") else None for value in values],
        [value.type_id for value in values],
        [value.binary for value in values],
        binary_results=request.binary_results,
        copy_data=copy_data,
        timeout=timeout,
    ):
        if isinstance(result, bytes):
            summer.add_encoded(result)
        elif result.status != pq.ExecStatus.SINGLE_TUPLE:
            tag = result.command_status or b""
        elif request.HasField("rows") and not (recorded.is_partial and summer.count == recorded.count):
            if result.nfields < width:
                raise DifferenceError.at(request, "would now return fewer columns")
            types = types or [result.ftype(index) for index in range(width)]
            summer.add([result.get_value(0, index) for index in range(width)], types)
    return Answer(tag.decode(), summer.result())


class Sender:
    """It follows values from answer to statement, so one serves all recordings of a plan, in their order."""

    def __init__(self, drift_percent: float) -> None:
        self._drift_percent = drift_percent
        self._assigned = AssignedValues()
        self._has_stored_the_clock = False
        self._has_backdated = False

    def skip(self, request: RecordedRequest) -> None:
        """An earlier Apply has run it, and what that assigned is not known."""
        self._note_clock(request)
        self._assigned.learn(
            request.rows.assigned_values if request.tag.startswith("INSERT") else (), (), are_new=False
        )

    def replay(self, connection: PostgresConnection, request: RecordedRequest, following: Iterator[Record]) -> None:
        """Raises `DifferenceError`. `following` has the records after the request."""
        shape = shape_of(request.sql)
        self._note_clock(request)
        self._assigned.put_into(request)
        data = copy_data_from(following) if request.has_copy_data else iter(())
        try:
            if request.prepare:
                connection.script("DEALLOCATE ALL")
                send(connection, RecordedRequest(sql=request.prepare))
            answer = send(connection, request, self._assigned.checked_copy_data(request, data))
        except ServerError as failure:
            if failure.code == request.error_code:
                return
            raise DifferenceError.at(request, f"now fails: {brief(str(failure), 400)}") from failure
        if problem := self._problem(request, shape, answer):
            raise DifferenceError.at(request, problem)
        are_new = request.tag.startswith("INSERT") or shape.uses_chance
        self._assigned.learn(request.rows.assigned_values, answer.rows.assigned_values, are_new=are_new)

    def _note_clock(self, request: RecordedRequest) -> None:
        shape = shape_of(request.prepare or request.sql)
        self._has_stored_the_clock |= shape.role is Role.WRITE and shape.uses_clock
        self._has_backdated |= shape.may_backdate

    def _has_other_times(self, rehearsed: RecordedRows, found: RecordedRows) -> bool:
        """Among those that the plan cannot have taken from the clock."""
        if not self._has_stored_the_clock and rehearsed.plain_times_digest != found.plain_times_digest:
            return True
        return not self._has_backdated and rehearsed.times_digest != found.times_digest

    def _problem(self, request: RecordedRequest, shape: Shape, answer: Answer) -> str:
        if request.error_code:
            return f"would no longer fail with {request.error_code}, which its client acted on"
        if shape.tries_lock:
            return _lock_problem(request.rows, answer.rows)
        if request.HasField("rows") and (problem := _rows_problem(request.rows, answer.rows)):
            return problem
        if self._has_other_times(request.rows, answer.rows) or has_other_references(request.rows, answer.rows):
            return "would now return other values"
        if not request.compares_tag or request.tag in ("", answer.tag):
            return ""
        rehearsed = request.tag.rpartition(" ")[2]
        found = answer.tag.rpartition(" ")[2]
        if not (rehearsed.isdigit() and found.isdigit()):
            return f"would now end with {answer.tag}, not {request.tag}"
        verb = _VERBS.get(answer.tag.partition(" ")[0], "take")
        drift = drift_problem(int(rehearsed), int(found), self._drift_percent)
        return f"would now {verb} {count(int(found), 'row')}, {drift}" if drift else ""


def _lock_problem(rehearsed: RecordedRows, found: RecordedRows) -> str:
    """A lock that another of the plan's connections held is free now, since Apply has only one."""
    was_refused = all(readable(value) in ("f", "false", "0") for value in rehearsed.first_row)
    if was_refused or found.digest == rehearsed.digest:
        return ""
    return "would not get its lock, which another connection holds"


def _rows_problem(rehearsed: RecordedRows, found: RecordedRows) -> str:
    if found.count != rehearsed.count:
        return f"would now return {count(found.count, 'row')}, not {rehearsed.count:,}"
    if found.digest == rehearsed.digest:
        return ""
    if found.count == 1:
        for was, now in zip(map(readable, rehearsed.first_row), map(readable, found.first_row), strict=False):
            if was != now:
                return f"would now return {_shown(now)}, not {_shown(was)}"
    return "would now return other values"


def _shown(value: str | None) -> str:
    return "NULL" if value is None else f"'{value}'"
