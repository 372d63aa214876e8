"""Pairs each statement that a client sends with the server's answer, in the simple and the extended protocol."""

from __future__ import annotations

import json
from collections import deque
from dataclasses import dataclass, field

from takeback.sandbox.v1.recording_pb2 import RecordedRequest
from takeback_sandbox.databases.sql_lexer import Dialect, split_statements
from takeback_sandbox.rehearsal.proxy import wire
from takeback_sandbox.rehearsal.proxy.run import Prepared, Run
from takeback_sandbox.rehearsal.proxy.session import LOCK_MODES, Session
from takeback_sandbox.rehearsal.proxy.wire import MessageBuffer, ProtocolError
from takeback_sandbox.rehearsal.recording.shapes import as_text, shape_of

_LOCK_REPORT = b"TB001"


@dataclass
class _Parsing:
    name: bytes
    replaced: Prepared | None


@dataclass
class _Describing:
    statement: Prepared | None


@dataclass
class _Ready:
    """Stands for the end of a query or a Sync."""

    during_copy: Run | None = None
    """The server passes over a Sync that comes while it reads `COPY` data."""


@dataclass
class _Names:
    statements: dict[bytes, Prepared] = field(default_factory=dict)
    portals: dict[bytes, Run] = field(default_factory=dict)


class Exchange:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._from_client = MessageBuffer()
        self._from_server = MessageBuffer()
        self._names = _Names()
        self._awaited: deque[_Parsing | _Describing | Run | _Ready] = deque()
        self._has_failed = False
        self._has_begun_request = False
        """Whether the client has sent part of one, such as a Bind, to which no answer is awaited."""

    @property
    def running(self) -> list[Run]:
        """What the server has yet to answer."""
        return [each for each in self._awaited if isinstance(each, Run)]

    @property
    def is_idle(self) -> bool:
        return not self._awaited

    def from_client(self, data: bytes) -> bytes:
        messages = []
        for message in self._from_client.feed(data):
            if self.is_idle:
                self._session.before_request()
            self._sent(message)
            self._has_begun_request = message[:1] not in (b"Q", b"S")
            messages.append(message)
        return b"".join(messages)

    def from_server(self, data: bytes) -> bytes:
        return b"".join([message for message in self._from_server.feed(data) if self._received(message)])

    def end(self) -> None:
        for run in self.running:
            run.close()
        self._session.end()

    def _sent(self, message: bytes) -> None:
        names = self._names
        match message[:1]:
            case b"Q":
                self._query(wire.first_text(message))
            case b"P":
                name, sql, types = wire.read_parse(message)
                self._awaited.append(_Parsing(name, names.statements.get(name)))
                names.statements[name] = Prepared(sql, shape_of(sql), types)
            case b"B":
                self._bind(wire.read_bind(message))
            case b"D":
                self._awaited.append(_Describing(self._named(message[5:6], message[6:-1])))
            case b"E":
                self._start(names.portals.get(wire.first_text(message)) or Run.unknown())
            case b"C" if message[5:6] == b"S":
                names.statements.pop(message[6:-1], None)
            case b"C":
                self._close_portal(message[6:-1])
            case b"S":
                copying = self._copying()
                if copying is None or not copying.copy_has_begun:
                    self._awaited.append(_Ready(copying))
            case b"d" | b"c" | b"f":
                if copying := self._copying():
                    copying.add_copy_data(message[5:] if message[:1] == b"d" else None)
            case b"F":
                self._session.note_unknown_request()
                self._awaited.append(_Ready())

    def _query(self, text: bytes) -> None:
        statements = [(text, shape_of(text))]
        if statements[0][1].has_semicolon:
            parts = (
                each.encode(errors="surrogateescape") for each in split_statements(as_text(text), Dialect.POSTGRESQL)
            )
            statements = [(sql, shape_of(sql)) for sql in parts]
        for sql, shape in statements:
            if shape.text:
                run = Run(Prepared(sql, shape, []), RecordedRequest(sql=sql), formats=None)
                run.is_in_script = len(statements) > 1
                self._start(run)
        self._awaited.append(_Ready())

    def _bind(self, bind: wire.Bind) -> None:
        self._close_portal(bind.portal)
        statement = self._names.statements.get(bind.statement)
        if statement is None:  # SQL's own PREPARE has made it.
            self._names.portals[bind.portal] = Run.unknown()
            return
        for parameter, type_id in zip(bind.parameters, statement.types, strict=False):
            if 0 < type_id < wire.FIRST_USER_TYPE:  # Any other has another id in the real database, which infers it.
                parameter.type_id = type_id
        request = RecordedRequest(sql=statement.sql, parameters=bind.parameters)
        self._names.portals[bind.portal] = Run(statement, request, bind.result_formats)

    def _close_portal(self, name: bytes) -> None:
        if run := self._names.portals.pop(name, None):
            run.is_over = True

    def _named(self, kind: bytes, name: bytes) -> Prepared | None:
        if kind == b"S":
            return self._names.statements.get(name)
        portal = self._names.portals.get(name)
        return portal.statement if portal else None

    def _start(self, run: Run) -> None:
        self._session.before_run(run)
        self._awaited.append(run)

    def _copying(self) -> Run | None:
        return next((each for each in self._awaited if isinstance(each, Run) and each.takes_copy_data), None)

    def _received(self, message: bytes) -> bool:
        """Returns whether the client is to get it."""
        first = self._awaited[0] if self._awaited else None
        match message[:1], first:
            case b"D", Run() as run:
                run.add_row(message, self._session.catalog)
            case b"d", Run() as run:
                run.add_copied_row(message[5:])
            case b"C" | b"s" | b"I", Run() as run:
                self._awaited.popleft()
                self._session.answered(run, wire.first_text(message).decode() if message[:1] == b"C" else "")
            case b"C", _:
                raise ProtocolError("the server has run a statement that Takeback did not see")
            case b"1", _Parsing():
                self._awaited.popleft()
            case b"T" | b"n", _Describing(statement):
                self._awaited.popleft()
                if statement is not None and message[:1] == b"T":
                    statement.fields = wire.read_fields(message)
            case b"T", Run() as run:
                run.statement.fields = wire.read_fields(message)
            case b"G", Run() as run:
                self._begin_copy(run)
            case b"E", _:
                self._has_failed = True
                code = wire.read_report(message).get(b"C", b"").decode()
                self._session.failed(first if isinstance(first, Run) else None, code)
            case b"N", _:
                return not self._is_lock_report(message, first)
            case b"K", _:
                self._session.backend_pid = int.from_bytes(message[5:9])
            case b"Z", _:
                self._ready(is_idle=message[5:6] == b"I")
        return True

    def _begin_copy(self, run: Run) -> None:
        run.copy_has_begun = True
        self._awaited = deque(
            each for each in self._awaited if not (isinstance(each, _Ready) and each.during_copy is run)
        )

    def _is_lock_report(self, message: bytes, first: object) -> bool:
        report = wire.read_report(message)
        if report.get(b"C") != _LOCK_REPORT:
            return False
        try:
            held = json.loads(report[b"M"])
            if isinstance(first, Run) and held is not None:
                self._session.note_definition(first, [(int(table), LOCK_MODES.index(mode)) for table, mode in held])
        except (ValueError, TypeError):  # A step has raised it.
            return False
        return True

    def _ready(self, *, is_idle: bool) -> None:
        """After an error, the server has passed over all up to here."""
        skipped = []
        while self._awaited and not isinstance(first := self._awaited.popleft(), _Ready):
            skipped.append(first)
        for each in reversed(skipped):
            if isinstance(each, Run):
                each.close()
                if not self._has_failed:
                    raise ProtocolError("the server has divided a script in another way than Takeback")
            elif isinstance(each, _Parsing) and each.name and each.replaced is not None:
                self._names.statements[each.name] = each.replaced
        self._has_failed = False
        if is_idle and self.is_idle and not self._has_begun_request:
            self._names.portals.clear()
        self._session.ready(is_in_transaction=not is_idle)
