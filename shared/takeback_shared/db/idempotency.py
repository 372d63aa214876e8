"""Makes a repeated mutation return its first result (AIP-155), by storing that result in the same transaction."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa
from google.protobuf.message import Message

from takeback_shared import clock
from takeback_shared.db.database import Database
from takeback_shared.db.prepared import Prepared
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason

Response = TypeVar("Response", bound=Message)
_KEPT_MICROSECONDS = 7 * 86400 * 1_000_000
# A sweep reads the whole table, so it goes by the clock and not by the number of requests.
_SWEEP_MICROSECONDS = 3600 * 1_000_000
_LOCK = Prepared(
    sa.select(
        sa.func.pg_advisory_xact_lock(sa.func.hashtextextended(sa.bindparam("id", type_=sa.String), 0)).label("locked")
    )
)


def requests_table(metadata: sa.MetaData) -> sa.Table:
    return sa.Table(
        "requests",
        metadata,
        sa.Column("request_id", sa.String, primary_key=True),
        sa.Column("fingerprint", sa.LargeBinary, nullable=False),
        sa.Column("response", sa.LargeBinary, nullable=False),
        sa.Column("create_time", sa.BigInteger, nullable=False),
    )


def request_id_of(request: Any) -> str:
    """The request's id, which may be empty: the caller then gets no protection from repeats."""
    request_id: str = getattr(request, "request_id", "")
    if len(request_id) > 128 or not request_id.isprintable():
        raise InvalidArgumentError(
            Reason.INVALID_REQUEST_ID, "A request id is up to 128 printable characters. Use a ULID."
        )
    return request_id


class RequestLog:
    """The responses to a service's mutations, by request id. Each is kept for a week."""

    def __init__(self, database: Database, table: sa.Table) -> None:
        self._database = database
        self._table = table
        self._select = Prepared(
            sa.select(table.c.fingerprint, table.c.response).where(table.c.request_id == sa.bindparam("id"))
        )
        self._insert = Prepared(table.insert())
        self._next_sweep = 0

    def once(self, request: Message, kind: type[Response], work: Callable[[sa.Connection], Response]) -> Response:
        """Runs `work` in a transaction and returns its response, unless this request has one already."""
        request_id = request_id_of(request)
        with self._database.write() as connection:
            if not request_id:
                return work(connection)
            if not self._database.is_sqlite:
                _LOCK.run(connection, {"id": request_id})
            earlier = self._earlier(connection, request, kind)
            if earlier is not None:
                return earlier
            response = work(connection)
            now = clock.now()
            self._insert.run(
                connection,
                {
                    "request_id": request_id,
                    "fingerprint": _fingerprint(request),
                    "response": response.SerializeToString(),
                    "create_time": now,
                },
            )
            if now >= self._next_sweep:
                self._next_sweep = now + _SWEEP_MICROSECONDS
                connection.execute(self._table.delete().where(self._table.c.create_time < now - _KEPT_MICROSECONDS))
            return response

    def earlier(self, request: Message, kind: type[Response]) -> Response | None:
        """The stored response, for a mutation that has work to do before its transaction."""
        if not request_id_of(request):
            return None
        with self._database.read() as connection:
            return self._earlier(connection, request, kind)

    def _earlier(self, connection: sa.Connection, request: Message, kind: type[Response]) -> Response | None:
        row = self._select.first(connection, {"id": request_id_of(request)})
        if row is None:
            return None
        if row.fingerprint != _fingerprint(request):
            raise InvalidArgumentError(
                Reason.REQUEST_ID_REUSED, "This request id was used for a different request. Send a new id."
            )
        return kind.FromString(row.response)


def _fingerprint(request: Message) -> bytes:
    """Tells requests apart. A worker that takes a plan over repeats one under a new epoch, so that is left out."""
    if "workspace" in request.DESCRIPTOR.fields_by_name:
        copy: Any = type(request)()
        copy.CopyFrom(request)
        copy.workspace.epoch = 0
        copy.workspace.replica = ""
        request = copy
    kind = request.DESCRIPTOR.full_name.encode()
    return hashlib.sha256(kind + request.SerializeToString(deterministic=True)).digest()
