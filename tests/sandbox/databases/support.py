"""A real database, and sandboxes on it that are driven as the workspace drives them."""

import io
import sqlite3
from contextlib import closing

import psycopg
import pytest
from google.protobuf import json_format

from takeback.sandbox.v1.transfer_pb2 import ApplyOptions
from takeback.type.v1.statement_pb2 import Statement
from takeback_sandbox.databases import DatabaseLimits, open_database_sandbox
from takeback_sandbox.entries import Change, ConflictError
from takeback_sandbox.sandbox import Incoming
from takeback_shared.errors import TakebackError

only_postgresql = pytest.mark.parametrize("user_db", ["postgresql"], indirect=True)
only_sqlite = pytest.mark.parametrize("user_db", ["sqlite"], indirect=True)

_SPELLINGS = {
    "SERIAL": ("serial PRIMARY KEY", "INTEGER PRIMARY KEY"),
    "UUID": ("uuid DEFAULT gen_random_uuid()", "text DEFAULT (lower(hex(randomblob(16))))"),
    "NOW": ("timestamptz DEFAULT now()", "text DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now'))"),
}


class UserDatabase:
    """The user's database, as another client sees it."""

    def __init__(self, url):
        self.url = url
        self.is_postgresql = url.startswith("postgresql")

    def spell(self, sql):
        for name, (for_postgresql, for_sqlite) in _SPELLINGS.items():
            sql = sql.replace(f"<{name}>", for_postgresql if self.is_postgresql else for_sqlite)
        return sql

    def connect(self):
        if self.is_postgresql:
            return psycopg.connect(self.url, autocommit=True)
        return closing(sqlite3.connect(self.url.removeprefix("sqlite:///"), isolation_level=None))

    def do(self, script):
        with self.connect() as connection:
            if self.is_postgresql:
                connection.execute(self.spell(script))
            else:
                connection.executescript(self.spell(script))

    def rows(self, query):
        with self.connect() as connection:
            return connection.execute(query).fetchall()

    def objects(self):
        if self.is_postgresql:
            query = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'v')"
        else:
            query = "SELECT name FROM sqlite_master WHERE type <> 'index'"
        return sorted(name for (name,) in self.rows(query))

    def sessions(self):
        """The process ids of Takeback's connections."""
        query = "SELECT pid FROM pg_stat_activity WHERE application_name = 'takeback' AND datname = current_database()"
        return [pid for (pid,) in self.rows(query)]


class Files(dict):
    def open(self, content_id):
        return io.BytesIO(self[content_id])


class Plan:
    def __init__(self, user_db, folder, url=None, **limits):
        self.real = user_db
        self.folder = folder
        self.files = Files()
        self._url = url or user_db.url
        self._limits = DatabaseLimits(**limits)
        folder.mkdir()
        self.sandbox = open_database_sandbox(self._url, folder, folder.with_name("tickets"), self._limits)

    def restart(self):
        self.sandbox.close()
        self.sandbox = open_database_sandbox(self._url, self.folder, self.folder.with_name("tickets"), self._limits)

    def attempt(self, sql, timeout=20, network=False):
        return self.sandbox.run(self.real.spell(sql), timeout, network)

    def run(self, *statements, **options):
        """Returns the last one's output."""
        for sql in statements:
            result = self.attempt(sql, **options)
            assert result.exit_code == 0, result.output
        return result.output.decode()

    def fails(self, sql, **options):
        before = self.checkpoint()
        result = self.attempt(sql, **options)
        assert result.exit_code == 1, result.output
        assert self.checkpoint() == before, result.output
        return result.output.decode()

    def raises(self, reason, sql, **options):
        before = self.checkpoint()
        with pytest.raises(TakebackError) as raised:
            self.attempt(sql, **options)
        assert raised.value.reason == reason
        assert self.checkpoint() == before
        assert "\n" not in raised.value.message
        return raised.value.message

    def rows(self, query):
        result = self.sandbox.check(query, 20)
        assert result.exit_code == 0, result.output
        return [values(row) for row in result.rows.rows]

    def checkpoint(self):
        state = by_path(self.sandbox.capture("", False).entries)
        for entry, content in self.sandbox.read(state):
            self.files[entry.data] = content if isinstance(content, bytes) else content.read()
        return state

    def restore(self, state):
        needed = changes(self.checkpoint(), state)
        return self.sandbox.prepare_restore(self.sandbox.capture("", False).token, Incoming(needed, self.files))()

    def journal(self):
        return [json_format.Parse(self.files[entry.data], Statement()) for entry in self.checkpoint().values()]

    def effect(self, sql, **options):
        """Runs a statement that must be journalled, and returns its entry."""
        length = len(self.checkpoint())
        self.run(sql, **options)
        (entry,) = self.journal()[length:]
        return entry

    def changed(self, sql):
        """By table, less its schema: each row's values before and after."""
        found = {}
        for table in self.effect(sql).tables:
            found.setdefault(table.table.removeprefix("public."), []).extend(
                tuple(values(getattr(row, side)) if row.HasField(side) else None for side in ("old_row", "new_row"))
                for row in table.rows
            )
        return found

    def prepare(self):
        return self.sandbox.prepare_commit(changes({}, self.checkpoint()), self.files, ApplyOptions())

    def apply(self):
        self.prepare().commit()

    def conflict(self):
        with pytest.raises(ConflictError) as raised:
            self.prepare()
        (conflict,) = raised.value.conflicts
        return conflict


def by_path(listing):
    return {listed.path: listed.entry for listed in listing}


def values(row):
    return tuple(cell.text if cell.HasField("text") else None for cell in row.cells)


def assigned(entry):
    """The `table.column`s of the new cells that are marked as assigned at Apply."""
    return {
        f"{table.table.removeprefix('public.')}.{column}"
        for table in entry.tables
        for row in table.rows
        for column, cell in zip(table.columns, row.new_row.cells, strict=False)
        if cell.assigned_at_apply
    }


def changes(old, new):
    return [Change(path, old.get(path), new.get(path)) for path in sorted(old | new) if old.get(path) != new.get(path)]
