"""Finds what a statement did to the schema, from the catalog rows that differ between the two snapshots."""

from __future__ import annotations

from typing import NamedTuple

from takeback_sandbox.databases.postgres.connection import Connection, array
from takeback_sandbox.databases.postgres.snapshots import before, now
from takeback_sandbox.databases.postgres.tables import RELATIONS
from takeback_sandbox.databases.schema import SchemaChange, SchemaObject, describe


class _Kind(NamedTuple):
    """SQL for one catalog, as `o`. Only `detail` may use functions that look things up, since they know no past."""

    source: str
    identity: str
    kind: str
    name: str
    fingerprint: str
    detail: str
    parent: str = "''"
    storage: str = "NULL"


def _part_of(catalog: str, column: str) -> str:
    return f"{catalog} o JOIN {RELATIONS} r ON r.oid = o.{column} AND r.schema !~ '^pg_toast'"


_IN_SCHEMA = "(SELECT regexp_replace(nspname, '^pg_temp_[0-9]+$', 'pg_temp') FROM pg_namespace WHERE oid = {}) || '.'"
_RELATION = "'r' || r.oid"
_KINDS = (
    _Kind("pg_namespace o WHERE o.nspname !~ '^pg_' AND", "'n' || o.oid", "'schema'", "o.nspname",
          "o.nspowner, o.nspacl", "'with privileges ' || o.nspacl::text"),
    _Kind("pg_extension o WHERE", "'x' || o.oid", "'extension'", "o.extname", "o.extversion", "o.extversion"),
    _Kind("pg_type o WHERE o.typtype IN ('d', 'e', 'r') AND", "'t' || o.oid", "'type'",
          _IN_SCHEMA.format("o.typnamespace") + " || o.typname", "o.typnotnull, o.typdefault, o.typowner, o.typacl",
          "'as ' || format_type(nullif(o.typbasetype, 0), o.typtypmod)"),
    _Kind("pg_enum o JOIN pg_type t ON t.oid = o.enumtypid WHERE", "'e' || o.oid", "'enum value'",
          "t.typname || '.' || o.enumlabel", "0", "NULL", "'t' || t.oid"),
    _Kind(f"{RELATIONS} o LEFT JOIN pg_index i ON i.indexrelid = o.oid WHERE o.schema !~ '^pg_toast' AND",
          "'r' || o.oid",
          """CASE lower(o.relkind) WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' WHEN 'i' THEN 'index'
             WHEN 's' THEN 'sequence' WHEN 'c' THEN 'type' WHEN 'f' THEN 'foreign table' ELSE 'table' END""",
          "o.name",
          """o.relowner, o.relacl, o.reloptions, o.relpersistence, o.relrowsecurity, o.relforcerowsecurity,
             o.relreplident, o.relispartition""",
          """concat_ws(', ', substring(pg_get_indexdef(o.oid) FROM ' (ON .*)'),
               CASE WHEN i.indisunique THEN 'unique' END, CASE WHEN o.relpersistence = 'u' THEN 'unlogged' END,
               CASE WHEN o.relrowsecurity THEN 'with row security' END,
               'partition ' || pg_get_expr(o.relpartbound, o.oid), 'with options ' || o.reloptions::text,
               'with privileges ' || o.relacl::text,
               'owned by ' || nullif(pg_get_userbyid(o.relowner), session_user))""",
          "coalesce('r' || i.indrelid, '')", "CASE WHEN o.relkind = 'r' THEN o.relfilenode::int8 END"),
    _Kind(_part_of("pg_attribute", "attrelid")
          + " WHERE o.attnum > 0 AND NOT o.attisdropped AND r.relkind IN ('r', 'p', 'f', 'c') AND",
          "'a' || r.oid || '.' || o.attnum", "'column'", "r.name || '.' || o.attname",
          "o.atttypid, o.atttypmod, o.attnotnull, o.attidentity, o.attgenerated, o.attcollation, o.attacl",
          """concat_ws(' ', format_type(o.atttypid, o.atttypmod), CASE WHEN o.attnotnull THEN 'not null' END,
               CASE WHEN o.attidentity <> '' OR o.attgenerated <> '' THEN 'generated' END,
               'with privileges ' || o.attacl::text)""", _RELATION),
    _Kind(_part_of("pg_attrdef", "adrelid")
          + " JOIN pg_attribute a ON (a.attrelid, a.attnum) = (o.adrelid, o.adnum) WHERE",
          "'d' || r.oid || '.' || o.adnum", "'default'", "'of ' || r.name || '.' || a.attname", "o.adbin",
          "pg_get_expr(o.adbin, o.adrelid)", "'a' || r.oid || '.' || o.adnum"),
    _Kind(f"pg_constraint o LEFT JOIN {RELATIONS} r ON r.oid = o.conrelid WHERE", "'k' || o.oid", "'constraint'",
          "concat_ws(' on ', o.conname, r.name)", "o.convalidated, o.condeferrable, o.condeferred",
          "pg_get_constraintdef(o.oid)", f"coalesce({_RELATION}, 't' || o.contypid)"),
    _Kind(_part_of("pg_rewrite", "ev_class") + " WHERE", "'w' || o.oid",
          "CASE o.rulename WHEN '_RETURN' THEN 'definition' ELSE 'rule' END",
          "CASE o.rulename WHEN '_RETURN' THEN 'of ' ELSE o.rulename || ' on ' END || r.name",
          "o.ev_action, o.ev_enabled",
          "CASE o.rulename WHEN '_RETURN' THEN pg_get_viewdef(r.oid) ELSE pg_get_ruledef(o.oid) END", _RELATION),
    _Kind("pg_proc o WHERE", "'f' || o.oid", "CASE o.prokind WHEN 'p' THEN 'procedure' ELSE 'function' END",
          _IN_SCHEMA.format("o.pronamespace") + " || o.proname",
          "o.prosrc, o.prosqlbody, o.proowner, o.proacl, o.prosecdef, o.provolatile, o.proconfig",
          "'(' || pg_get_function_identity_arguments(o.oid) || ')'"),
    _Kind(_part_of("pg_trigger", "tgrelid") + " WHERE NOT o.tgisinternal AND", "'g' || o.oid", "'trigger'",
          "o.tgname || ' on ' || r.name", "o.tgenabled, o.tgfoid, o.tgtype, o.tgqual, o.tgargs",
          """concat_ws(', ', substring(pg_get_triggerdef(o.oid) FROM ' ((?:BEFORE|AFTER|INSTEAD OF) .*)'),
               CASE o.tgenabled WHEN 'D' THEN 'disabled' END)""", _RELATION),
    _Kind(_part_of("pg_policy", "polrelid") + " WHERE", "'p' || o.oid", "'policy'", "o.polname || ' on ' || r.name",
          "o.polroles, o.polqual, o.polwithcheck",
          """concat_ws(' ', 'using ' || pg_get_expr(o.polqual, r.oid),
               'with check ' || pg_get_expr(o.polwithcheck, r.oid))""", _RELATION),
)  # fmt: skip


def _listing(with_detail: bool) -> str:
    """The objects whose rows this transaction may have written or removed."""
    parts = [
        f"""SELECT {order} AS rank, age(o.xmin) <= 0 AS ours, {kind.identity} AS identity, {kind.kind} AS kind,
              ({kind.name})::text AS name, {kind.parent} AS parent, md5(ROW({kind.fingerprint})::text) AS fingerprint,
              CASE WHEN {with_detail} AND age(o.xmin) <= 0 THEN {kind.detail} END AS detail,
              ({kind.storage})::int8 AS storage
            FROM {kind.source} (age(o.xmin) <= 0 OR NOT o.xmax = '0')"""
        for order, kind in enumerate(_KINDS)
    ]
    return f"""
        SELECT json_agg(json_build_array(identity, ours, storage, kind, name, parent, fingerprint,
                                         btrim(regexp_replace(coalesce(detail, ''), '\\s+', ' ', 'g')))
                        ORDER BY rank, length(identity), identity)
        FROM ({" UNION ALL ".join(parts)}) objects
    """


_BEFORE, _NOW = _listing(with_detail=False), _listing(with_detail=True)


class CatalogChange(NamedTuple):
    schema: SchemaChange
    dropped: set[int]
    replaced: set[int]
    """The tables that got new storage: emptied, or written anew."""
    dropped_columns: list[tuple[int, str]]
    """Each with its table, which is still there."""


def catalog_change(connection: Connection) -> CatalogChange:
    old = {identity: rest for identity, _, *rest in before(connection, _BEFORE) or ()}
    # Another session may start to change a row between the two queries.
    new = {identity: rest for identity, ours, *rest in now(connection, _NOW) or () if ours or identity in old}
    stored = {identity for identity, (storage, *_) in old.items() if storage}
    return CatalogChange(
        describe(*({identity: SchemaObject(*row[1:]) for identity, row in side.items()} for side in (old, new))),
        {int(identity[1:]) for identity in stored - new.keys()},
        {int(identity[1:]) for identity in stored & new.keys() if old[identity][0] != new[identity][0]},
        _dropped_columns(connection, old.keys() - new.keys()),
    )


def _dropped_columns(connection: Connection, gone: set[str]) -> list[tuple[int, str]]:
    columns = sorted(identity for identity in gone if identity.startswith("a"))
    if not columns:
        return []
    query = f"""SELECT json_agg(json_build_array(attrelid::int8, attname) ORDER BY attrelid, attnum)
                FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
                WHERE relkind IN ('r', 'p') AND 'a' || attrelid || '.' || attnum = ANY ({array(columns)})"""
    return [(oid, name) for oid, name in before(connection, query) or () if f"r{oid}" not in gone]
