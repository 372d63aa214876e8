"""What a statement may not do, as SQLite's own parser reports it."""

from __future__ import annotations

import apsw

from takeback_sandbox.databases.refusals import refusal
from takeback_sandbox.databases.sqlite.switches import SWITCHES, is_on
from takeback_shared.errors import InvalidArgumentError

JOURNALLED_PRAGMAS = ("user_version", "application_id", "defer_foreign_keys", *SWITCHES)
_INSPECTING_PRAGMAS = {
    "foreign_key_check",
    "foreign_key_list",
    "index_info",
    "index_list",
    "index_xinfo",
    "integrity_check",
    "quick_check",
    "table_info",
    "table_list",
    "table_xinfo",
}
_ACTING_PRAGMAS = {"incremental_vacuum", "optimize", "shrink_memory", "wal_checkpoint"}
_CONTROL = (apsw.SQLITE_TRANSACTION, apsw.SQLITE_SAVEPOINT, apsw.SQLITE_ATTACH, apsw.SQLITE_DETACH)


def refusal_for(
    action: int, first: str | None, second: str | None, may_stop_deferring: bool
) -> InvalidArgumentError | None:
    if action in _CONTROL:
        return refusal("it controls the transaction or its databases", "Leave it out; Apply commits the plan")
    if action == apsw.SQLITE_FUNCTION and second in ("load_extension", "fts3_tokenizer"):
        return refusal(f"{second} loads code into the service", "Leave it out")
    if action == apsw.SQLITE_PRAGMA:
        name = (first or "").lower()
        if name == "defer_foreign_keys" and second is not None and not is_on(second) and not may_stop_deferring:
            return refusal("switching defer_foreign_keys off forgets the violations so far", "Leave it on")
        if name in _ACTING_PRAGMAS or not (second is None or name in _INSPECTING_PRAGMAS or name in JOURNALLED_PRAGMAS):
            return refusal(f"PRAGMA {name} cannot be recorded and rolled back", "Run it after Apply")
    return None
