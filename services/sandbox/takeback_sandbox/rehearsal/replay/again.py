"""Runs recordings on another state of a copy as their clients did, for work that cannot be done a second time."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from takeback.sandbox.v1.recording_pb2 import RecordedTransaction
from takeback.type.v1.statement_pb2 import COMMIT_NEED_ALONE
from takeback_sandbox.databases.postgres.connection import PostgresConnection
from takeback_sandbox.rehearsal.recording.file import header_of, read_records
from takeback_sandbox.rehearsal.replay.ids import IdCheck, waste
from takeback_sandbox.rehearsal.replay.requests import Sender, send


def run_again(url: str, recordings: Sequence[Path], stop: threading.Event) -> None:
    """Raises `DifferenceError` if a client would have got other rows. Counts may differ, as they are reviewed anew."""
    sender = Sender(math.inf)
    for index in range(len(recordings)):
        with ExitStack() as connections:
            _run_one(url, recordings[index:], sender, connections, stop)


def _run_one(url: str, recordings: Sequence[Path], sender: Sender, opened: ExitStack, stop: threading.Event) -> None:
    connection = opened.enter_context(closing(PostgresConnection(url, stop)))
    IdCheck(header_of(recordings[0]).sequences, recordings).before(connection)
    last = RecordedTransaction()
    records = read_records(recordings[0])
    for record in records:
        if record.HasField("request"):
            sender.replay(connection, record.request, records)
            continue
        if connection.in_transaction:
            connection.script("COMMIT")
        if record.HasField("wasted"):
            waste(connection, record.wasted)
        elif record.HasField("transaction"):
            original = record.transaction
            if (original.session, original.settings) != (last.session, last.settings):
                connection.script("RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL")
                for setting in original.settings:
                    send(connection, setting)
            if original.commit != COMMIT_NEED_ALONE:
                connection.script("BEGIN")
            last = original
    if connection.in_transaction:
        connection.script("COMMIT")
