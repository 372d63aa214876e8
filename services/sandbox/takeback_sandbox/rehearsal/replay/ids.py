"""Keeps a replay from relying on an id that the database has given to another row since it was copied."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from takeback.sandbox.v1.recording_pb2 import RecordedRequest, SequenceRange
from takeback_sandbox.databases.postgres.connection import PostgresConnection, array, literal
from takeback_sandbox.rehearsal.recording.file import read_records
from takeback_sandbox.rehearsal.recording.sequences import Position, positions_of
from takeback_sandbox.rehearsal.recording.shapes import shape_of
from takeback_sandbox.rehearsal.recording.values import (
    LONGEST_MEMBER,
    integers_in,
    integers_in_members,
    integers_in_text,
)
from takeback_sandbox.rehearsal.replay.difference import DifferenceError

_MOST_WASTED_VALUES = 10_000_000
# An event trigger would take the command for a change to the schema.
_MAY_ALTER = """
SELECT pg_catalog.to_json(ARRAY(
  SELECT oid::int8 FROM pg_catalog.pg_class WHERE oid = ANY ({ids}) AND pg_catalog.pg_has_role(relowner, 'USAGE')
  AND NOT EXISTS (SELECT FROM pg_catalog.pg_event_trigger WHERE evtenabled <> 'D' AND evtname !~ '^takeback_')))
"""


class IdCheck:
    """For one recording. `recordings` are that and all after it."""

    def __init__(self, moved: Sequence[SequenceRange], recordings: Sequence[Path]) -> None:
        self._moved = {each.name: each for each in moved}
        self._recordings = recordings
        self._in_step: dict[str, Position] = {}

    def before(self, connection: PostgresConnection) -> None:
        found = positions_of(connection, self._moved)
        self._in_step = {name: each for name, each in found.items() if each.value == self._moved[name].before}
        self._refuse_reliance([each for name, each in self._moved.items() if name not in self._in_step])

    def resume(self, connection: PostgresConnection) -> None:
        """In place of `before`, if part of the recording has run. Only later checks can then tell."""
        self._in_step = positions_of(connection, self._moved)

    def hold(self, connection: PostgresConnection) -> None:
        """Makes the sequences that nobody else has used part of the transaction.

        If that is rolled back they are too, so that the next try gets the rehearsed ids. Any ALTER SEQUENCE does that.
        """
        if not self._in_step:
            return
        allowed = connection.value(_MAY_ALTER.format(ids=array([str(each.oid) for each in self._in_step.values()])))
        for each in self._in_step.values():
            if each.oid in allowed:
                connection.script(f"ALTER SEQUENCE {each.name} INCREMENT BY {each.increment}")

    def after(self, connection: PostgresConnection) -> None:
        self.check(connection, self._moved.values())

    def check(self, connection: PostgresConnection, rehearsed: Iterable[SequenceRange]) -> None:
        """Another client may have drawn from a sequence on the way. `rehearsed` says where each should be by now."""
        expected = {each.name: each for each in rehearsed if each.name in self._in_step}
        found = positions_of(connection, expected)
        self._refuse_reliance([expected[name] for name in found if found[name].value != expected[name].after])

    def _refuse_reliance(self, shifted: Sequence[SequenceRange]) -> None:
        if not shifted:
            return
        for recording in self._recordings:
            for request, numbers in _numbers_in(recording):
                if recording is self._recordings[0] and shape_of(request.sql).names & {"setval", "restart"}:
                    raise DifferenceError.at(request, f"sets a sequence, and {shifted[0].name} has moved meanwhile")
                for number in numbers:
                    if taken := next((each for each in shifted if _was_drawn(number, each)), None):
                        problem = f"may rely on the id {number} from {taken.name}, which would now give another"
                        raise DifferenceError.at(request, problem)


def waste(connection: PostgresConnection, wasted: SequenceRange) -> None:
    """Draws values up to the end of the range, if the sequence is within it. It is never set."""
    position = positions_of(connection, [wasted.name]).get(wasted.name)
    if position is None or not (wasted.is_new or position.value == wasted.before or _was_drawn(position.value, wasted)):
        return
    number = (wasted.after - position.value) // position.increment
    if 0 < number <= _MOST_WASTED_VALUES:
        draw = f"pg_catalog.nextval({literal(wasted.name)})"
        connection.script(f"SELECT pg_catalog.count({draw}) FROM pg_catalog.generate_series(1, {number})")


def _was_drawn(number: int, moved: SequenceRange) -> bool:
    return moved.before < number <= moved.after or moved.after <= number < moved.before


def _numbers_in(recording: Path) -> Iterator[tuple[RecordedRequest, Iterable[int]]]:
    """Those that a client has sent with rows, or was told of a new row."""
    request = RecordedRequest()
    tail = b""
    for record in read_records(recording):
        if record.HasField("request"):
            request = record.request
            tail = b""
            shape = shape_of(request.sql)
            if shape.is_about_rows or shape.start[0] in ("do", "call", "execute") or "restart" in shape.names:
                yield request, _numbers_of(request)
        elif record.HasField("copy_data"):
            yield request, integers_in_text(tail + record.copy_data)
            yield request, integers_in_members(tail + record.copy_data)
            tail = record.copy_data[-LONGEST_MEMBER:]


def _numbers_of(request: RecordedRequest) -> Iterator[int]:
    yield from integers_in_text(request.sql)
    for value in [*request.parameters, *(request.rows.first_row if request.tag.startswith("INSERT") else ())]:
        yield from integers_in(value)
