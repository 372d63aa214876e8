"""The database's half of Apply: replays a plan's recordings on the real database, up to the last COMMIT."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from takeback.sandbox.v1.recording_pb2 import Record, RecordedRequest, RecordedTransaction, SequenceRange
from takeback.type.v1.statement_pb2 import COMMIT_NEED_AFTER, COMMIT_NEED_ALONE
from takeback_sandbox import databases
from takeback_sandbox.databases.commit import ReadyCommit
from takeback_sandbox.databases.engine import DatabaseLimits, LockTimeoutError, StatementError
from takeback_sandbox.databases.output import brief
from takeback_sandbox.databases.postgres.connection import ServerError
from takeback_sandbox.databases.replay import retrying
from takeback_sandbox.databases.statement_log import name_at
from takeback_sandbox.entries import Conflict, ConflictError
from takeback_sandbox.rehearsal.recording.file import header_of, read_records
from takeback_sandbox.rehearsal.recording.shapes import Role, shape_of
from takeback_sandbox.rehearsal.replay import standalone
from takeback_sandbox.rehearsal.replay.difference import DifferenceError
from takeback_sandbox.rehearsal.replay.effects import EffectCheck
from takeback_sandbox.rehearsal.replay.ids import IdCheck, waste
from takeback_sandbox.rehearsal.replay.phase_log import Phase, PhaseLog
from takeback_sandbox.rehearsal.replay.requests import Sender
from takeback_sandbox.rehearsal.replay.standalone import StandaloneStatement
from takeback_sandbox.rehearsal.replay.transaction import MergedTransaction

_LIMITS = DatabaseLimits()


@dataclass(frozen=True)
class ApplyJob:
    location: str
    recordings: Sequence[Path]
    drift_percent: float
    workspace_id: str
    phase_count: int
    phase_log: PhaseLog
    on_phase: Callable[[], None]
    """Is called when a phase may have changed the real database."""
    stop: threading.Event


def prepare(job: ApplyJob) -> ReadyCommit:
    """Commits all phases but the last. Raises `ConflictError` if the real database answers otherwise than the copy."""

    def attempt() -> ReadyCommit:
        transaction = MergedTransaction(job.location, _LIMITS, job.stop)
        try:
            _Replay(job, transaction).run()
            return ReadyCommit(transaction)
        except BaseException:
            transaction.close()
            raise

    try:
        return retrying(attempt, job.stop)
    except LockTimeoutError as failure:
        problem = "cannot be committed: another connection held a lock for longer than the lock timeout"
        raise ConflictError([Conflict(b"", problem)]) from failure
    except StatementError as failure:
        raise ConflictError([Conflict(b"", f"cannot be committed: {brief(str(failure), 400)}")]) from failure


class _Replay:
    def __init__(self, job: ApplyJob, transaction: MergedTransaction) -> None:
        self._job = job
        self._transaction = transaction
        self._sender = Sender(job.drift_percent)
        self._headers = [header_of(recording) for recording in job.recordings]
        self._ids = [header.recording_id for header in self._headers]
        self._committed_phases = 0
        self._resume_after = (-1, 0)
        """The recording and the transaction with which the committed phases end."""
        self._interrupted: Phase | None = None
        self._last_written: tuple[str, int] | None = None
        """The last transaction that has written, in the open phase."""
        self._needs_commit = False
        self._sequences_at_commit: Sequence[SequenceRange] = ()

    def run(self) -> None:
        self._take_up_phases()
        for index in range(len(self._job.recordings)):
            try:
                self._replay_recording(index)
            except DifferenceError as difference:
                raise ConflictError([Conflict(name_at(index + 1), str(difference))]) from difference

    def _take_up_phases(self) -> None:
        job = self._job
        for phase in job.phase_log.take_up(job.workspace_id, self._ids, job.phase_count):
            if phase.proof.startswith(standalone.PROOF_PREFIX):
                self._interrupted = phase
                continue
            if phase.proof:
                if not databases.was_committed(job.location, phase.proof):
                    job.phase_log.forget(phase)
                    continue
                self._finish(phase)
            self._committed_phases = phase.number
            self._resume_after = (self._ids.index(phase.recording_id), phase.transaction_number)

    def _replay_recording(self, index: int) -> None:
        header = self._headers[index]
        records = read_records(self._job.recordings[index])
        done_through = self._resume_after[1] if index == self._resume_after[0] else 0
        if index < self._resume_after[0]:
            self._skip(records, until=None)
            return
        self._commit_if_needed()
        effects = EffectCheck(header, self._job.drift_percent)
        ids = IdCheck(header.sequences, self._job.recordings[index:])
        connection = self._transaction.as_takeback()
        if done_through:
            ids.resume(connection)
        else:
            ids.before(connection)
        effects.before(connection, is_resumed=bool(done_through))
        self._replay_transactions(index, self._skip(records, until=done_through + 1), done_through, effects, ids)
        connection = self._transaction.as_takeback()
        connection.script("CLOSE ALL")
        effects.after(connection)
        ids.after(connection)

    def _skip(self, records: Iterator[Record], until: int | None) -> Iterator[Record]:
        """Passes over the committed transactions. Returns the rest, from the one with this number."""
        if until == 1:
            return records
        number = 0
        for record in records:
            number += record.HasField("transaction")
            if number == until:
                return itertools.chain([record], records)
            self._sender.skip(record.request)
        return records

    def _replay_transactions(
        self, index: int, records: Iterator[Record], number: int, effects: EffectCheck, ids: IdCheck
    ) -> None:
        original = RecordedTransaction()
        ids.hold(self._transaction.connection)
        for record in records:
            kind = record.WhichOneof("kind")
            if kind == "request" and original.commit == COMMIT_NEED_ALONE:
                self._run_alone(
                    original, record.request, Phase(self._ids[index], number, self._committed_phases + 1, "")
                )
            elif kind == "request":
                self._replay_request(original, record.request, records)
            elif kind == "wasted":
                self._end_original(ids)
                waste(self._transaction.as_takeback(), record.wasted)
            elif kind == "transaction":
                self._end_original(ids)
                original = record.transaction
                number += 1
                self._sequences_at_commit = original.sequences
                if original.commit == COMMIT_NEED_ALONE:
                    self._check_ids(ids)
                    self._needs_commit = True
                if self._commit_if_needed():
                    effects.note_commit()
                if original.commit == COMMIT_NEED_ALONE:
                    continue
                if not self._transaction.connection.in_transaction:
                    ids.hold(self._transaction.as_takeback())
                self._begin_original(index, number, original)
        self._end_original(ids)

    def _begin_original(self, index: int, number: int, original: RecordedTransaction) -> None:
        self._transaction.begin_original(index, original)
        is_last_phase = self._committed_phases + 1 >= self._job.phase_count
        self._needs_commit = original.commit == COMMIT_NEED_AFTER and not is_last_phase
        if not original.only_reads:
            self._last_written = (self._ids[index], number)

    def _end_original(self, ids: IdCheck) -> None:
        try:
            self._transaction.end_original()
        except ServerError as failure:
            raise DifferenceError(f"now fails at a commit: {brief(str(failure), 400)}") from failure
        self._check_ids(ids)

    def _check_ids(self, ids: IdCheck) -> None:
        """Before a phase is committed, since the end of its recording would be too late."""
        if self._sequences_at_commit:
            ids.check(self._transaction.as_takeback(), self._sequences_at_commit)
        self._sequences_at_commit = ()

    def _replay_request(self, original: RecordedTransaction, request: RecordedRequest, rest: Iterator[Record]) -> None:
        shape = shape_of(request.sql)
        asks_about_the_copy = shape.role is Role.QUERY and shape_of(request.prepare or request.sql).reads_catalog
        if original.only_reads and asks_about_the_copy and shape.start[0] != "declare":
            return
        self._sender.replay(self._transaction.connection, request, rest)
        if not request.error_code:
            self._transaction.note_statement(shape, request)

    def _commit_if_needed(self) -> bool:
        """Returns whether it has ended the open transaction."""
        if not self._needs_commit:
            return False
        self._needs_commit = False
        proof = self._transaction.commit_proof()
        if self._last_written is None:
            self._transaction.commit_phase()
            return True
        phase = Phase(*self._last_written, self._committed_phases + 1, proof)
        self._job.phase_log.begin(self._job.workspace_id, phase, self._job.phase_count)
        self._transaction.commit_phase()
        self._finish(phase)
        self._last_written = None
        return True

    def _run_alone(self, original: RecordedTransaction, request: RecordedRequest, phase: Phase) -> None:
        job = self._job
        with closing(StandaloneStatement(job.location, original, request, _LIMITS, job.stop)) as statement:
            statement.prepare()
            interrupted = self._interrupted
            self._interrupted = None
            proof = interrupted.proof if interrupted else statement.proof()
            try:
                if interrupted:
                    statement.run_again(self._sender, proof)
                else:
                    job.phase_log.begin(job.workspace_id, phase._replace(proof=proof), job.phase_count)
                    statement.run(self._sender)
            except (DifferenceError, LockTimeoutError):
                if statement.take_back(proof):
                    job.phase_log.forget(phase)
                raise
        self._finish(phase)

    def _finish(self, phase: Phase) -> None:
        self._job.on_phase()
        self._job.phase_log.finish(phase)
        self._committed_phases = phase.number
