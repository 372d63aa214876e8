"""Finds what a statement did to the schema, from the catalog rows that differ between the two snapshots."""

from __future__ import annotations

from typing import Any, NamedTuple

from takeback_sandbox.databases.postgres.connection import PostgresConnection, array, literal
from takeback_sandbox.databases.postgres.snapshots import before, now
from takeback_sandbox.databases.postgres.tables import RELATIONS
from takeback_sandbox.databases.schema import SchemaChange, SchemaObject, describe


class _CatalogQuery(NamedTuple):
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
_CATALOG_QUERIES = (
    _CatalogQuery(
        source="pg_namespace o WHERE o.nspname !~ '^pg_' AND",
        identity="'n' || o.oid",
        kind="'schema'",
        name="o.nspname",
        fingerprint="o.nspowner, o.nspacl",
        detail="'with privileges ' || o.nspacl::text",
    ),
    _CatalogQuery(
        source="pg_extension o WHERE",
        identity="'x' || o.oid",
        kind="'extension'",
        name="o.extname",
        fingerprint="o.extversion",
        detail="o.extversion",
    ),
    _CatalogQuery(
        source="pg_type o WHERE o.typtype IN ('d', 'e', 'r') AND",
        identity="'t' || o.oid",
        kind="'type'",
        name=(_IN_SCHEMA.format("o.typnamespace") + " || o.typname"),
        fingerprint="o.typnotnull, o.typdefault, o.typowner, o.typacl",
        detail="'as ' || format_type(nullif(o.typbasetype, 0), o.typtypmod)",
    ),
    _CatalogQuery(
        source="pg_enum o JOIN pg_type t ON t.oid = o.enumtypid WHERE",
        identity="'e' || o.oid",
        kind="'enum value'",
        name="t.typname || '.' || o.enumlabel",
        fingerprint="0",
        detail="NULL",
        parent="'t' || t.oid",
    ),
    _CatalogQuery(
        source=f"{RELATIONS} o LEFT JOIN pg_index i ON i.indexrelid = o.oid WHERE o.schema !~ '^pg_toast' AND",
        identity="'r' || o.oid",
        kind="""CASE lower(o.relkind) WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' WHEN 'i' THEN 'index'
             WHEN 's' THEN 'sequence' WHEN 'c' THEN 'type' WHEN 'f' THEN 'foreign table' ELSE 'table' END""",
        name="o.name",
        fingerprint="""o.relowner, o.relacl, o.reloptions, o.relpersistence, o.relrowsecurity, o.relforcerowsecurity,
             o.relreplident, o.relispartition""",
        detail="""concat_ws(', ', substring(pg_get_indexdef(o.oid) FROM ' (ON .*)'),
               CASE WHEN i.indisunique THEN 'unique' END, CASE WHEN o.relpersistence = 'u' THEN 'unlogged' END,
               CASE WHEN o.relrowsecurity THEN 'with row security' END,
               'partition ' || pg_get_expr(o.relpartbound, o.oid), 'with options ' || o.reloptions::text,
               'with privileges ' || o.relacl::text,
               'owned by ' || nullif(pg_get_userbyid(o.relowner), session_user))""",
        parent="coalesce('r' || i.indrelid, '')",
        storage="CASE WHEN o.relkind = 'r' THEN o.relfilenode::int8 END",
    ),
    _CatalogQuery(
        source=(
            _part_of("pg_attribute", "attrelid")
            + " WHERE o.attnum > 0 AND NOT o.attisdropped AND r.relkind IN ('r', 'p', 'f', 'c') AND"
        ),
        identity="'a' || r.oid || '.' || o.attnum",
        kind="'column'",
        name="r.name || '.' || o.attname",
        fingerprint="o.atttypid, o.atttypmod, o.attnotnull, o.attidentity, o.attgenerated, o.attcollation, o.attacl",
        detail="""concat_ws(' ', format_type(o.atttypid, o.atttypmod), CASE WHEN o.attnotnull THEN 'not null' END,
               CASE WHEN o.attidentity <> '' OR o.attgenerated <> '' THEN 'generated' END,
               'with privileges ' || o.attacl::text)""",
        parent=_RELATION,
    ),
    _CatalogQuery(
        source=(
            _part_of("pg_attrdef", "adrelid")
            + " JOIN pg_attribute a ON (a.attrelid, a.attnum) = (o.adrelid, o.adnum) WHERE"
        ),
        identity="'d' || r.oid || '.' || o.adnum",
        kind="'default'",
        name="'of ' || r.name || '.' || a.attname",
        fingerprint="o.adbin",
        detail="pg_get_expr(o.adbin, o.adrelid)",
        parent="'a' || r.oid || '.' || o.adnum",
    ),
    _CatalogQuery(
        source=f"pg_constraint o LEFT JOIN {RELATIONS} r ON r.oid = o.conrelid WHERE",
        identity="'k' || o.oid",
        kind="'constraint'",
        name="concat_ws(' on ', o.conname, r.name)",
        fingerprint="o.convalidated, o.condeferrable, o.condeferred",
        detail="pg_get_constraintdef(o.oid)",
        parent=f"coalesce({_RELATION}, 't' || o.contypid)",
    ),
    _CatalogQuery(
        source=(_part_of("pg_rewrite", "ev_class") + " WHERE"),
        identity="'w' || o.oid",
        kind="CASE o.rulename WHEN '_RETURN' THEN 'definition' ELSE 'rule' END",
        name="CASE o.rulename WHEN '_RETURN' THEN 'of ' ELSE o.rulename || ' on ' END || r.name",
        fingerprint="o.ev_action, o.ev_enabled",
        detail="CASE o.rulename WHEN '_RETURN' THEN pg_get_viewdef(r.oid) ELSE pg_get_ruledef(o.oid) END",
        parent=_RELATION,
    ),
    _CatalogQuery(
        source="pg_proc o WHERE",
        identity="'f' || o.oid",
        kind="CASE o.prokind WHEN 'p' THEN 'procedure' ELSE 'function' END",
        name=(_IN_SCHEMA.format("o.pronamespace") + " || o.proname"),
        fingerprint="o.prosrc, o.prosqlbody, o.proowner, o.proacl, o.prosecdef, o.provolatile, o.proconfig",
        detail="'(' || pg_get_function_identity_arguments(o.oid) || ')'",
    ),
    _CatalogQuery(
        source=(_part_of("pg_trigger", "tgrelid") + " WHERE NOT o.tgisinternal AND"),
        identity="'g' || o.oid",
        kind="'trigger'",
        name="o.tgname || ' on ' || r.name",
        fingerprint="o.tgenabled, o.tgfoid, o.tgtype, o.tgqual, o.tgargs",
        detail="""concat_ws(', ', substring(pg_get_triggerdef(o.oid) FROM ' ((?:BEFORE|AFTER|INSTEAD OF) .*)'),
               CASE o.tgenabled WHEN 'D' THEN 'disabled' END)""",
        parent=_RELATION,
    ),
    _CatalogQuery(
        source=(_part_of("pg_policy", "polrelid") + " WHERE"),
        identity="'p' || o.oid",
        kind="'policy'",
        name="o.polname || ' on ' || r.name",
        fingerprint="o.polroles, o.polqual, o.polwithcheck",
        detail="""concat_ws(' ', 'using ' || pg_get_expr(o.polqual, r.oid),
               'with check ' || pg_get_expr(o.polwithcheck, r.oid))""",
        parent=_RELATION,
    ),
)


_WRITTEN_HERE = "age(o.xmin) <= 0"
_TOUCHED_HERE = f"({_WRITTEN_HERE} OR NOT o.xmax = '0')"
_USERS_OWN = "split_part(substr({identity}, 2), '.', 1)::int8 >= 16384"


def _listing(condition: str, with_detail: str) -> str:
    """Both are tests of a catalog's row, and `condition` may have `{identity}` in it."""
    parts = [
        f"""SELECT {order} AS rank, age(o.xmin) <= 0 AS ours, {kind.identity} AS identity, {kind.kind} AS kind,
              ({kind.name})::text AS name, {kind.parent} AS parent, md5(ROW({kind.fingerprint})::text) AS fingerprint,
              CASE WHEN {with_detail} THEN {kind.detail} END AS detail,
              ({kind.storage})::int8 AS storage
            FROM {kind.source} {condition.format(identity=kind.identity)}"""
        for order, kind in enumerate(_CATALOG_QUERIES)
    ]
    return f"""
        SELECT json_agg(json_build_array(identity, ours, storage, kind, name, parent, fingerprint,
                                         btrim(regexp_replace(coalesce(detail, ''), '\\s+', ' ', 'g')))
                        ORDER BY rank, length(identity), identity)
        FROM ({" UNION ALL ".join(parts)}) objects
    """


_BEFORE = _listing(_TOUCHED_HERE, with_detail="false")
_NOW = _listing(_TOUCHED_HERE, with_detail=_WRITTEN_HERE)


class CatalogChange(NamedTuple):
    schema: SchemaChange
    dropped: set[int]
    replaced: set[int]
    """The tables that got new storage: emptied, or written anew."""
    dropped_columns: list[tuple[int, str]]
    """Each with its table, which is still there."""


class CatalogRow(NamedTuple):
    is_ours: bool
    """Whether this transaction wrote it."""
    storage: int | None
    """A table's file."""
    schema_object: SchemaObject


def catalog_change(connection: PostgresConnection) -> CatalogChange:
    old = _by_identity(before(connection, _BEFORE))
    # Another session may start to change a row between the two queries.
    new = {
        identity: row for identity, row in _by_identity(now(connection, _NOW)).items() if row.is_ours or identity in old
    }
    tables = {identity for identity, row in old.items() if row.storage}
    replaced = {identity for identity in tables & new.keys() if old[identity].storage != new[identity].storage}
    return CatalogChange(
        schema=describe(_schema_objects(old), _schema_objects(new)),
        dropped={_oid(identity) for identity in tables - new.keys()},
        replaced={_oid(identity) for identity in replaced},
        dropped_columns=_dropped_columns(connection, old.keys() - new.keys()),
    )


def list_schema(connection: PostgresConnection) -> dict[str, CatalogRow]:
    """All of the users' lasting objects, without their details."""
    return _lasting(connection.value(_listing(_USERS_OWN, with_detail="false")))


def list_schema_in_detail(connection: PostgresConnection, since: str, role: str) -> dict[str, CatalogRow]:
    """The same, with the details of what was written `since` that transaction, as a superuser sees them for `role`."""
    listing = _listing(_USERS_OWN, with_detail=f"age(o.xmin) <= age('{int(since)}'::xid)")
    return _lasting(connection.value(f"SET LOCAL SESSION AUTHORIZATION {literal(role)}; {listing}"))


def _lasting(listing: list[Any] | None) -> dict[str, CatalogRow]:
    return {key: row for key, row in _by_identity(listing).items() if "pg_temp." not in row.schema_object.name}


def _by_identity(listing: list[Any] | None) -> dict[str, CatalogRow]:
    return {
        identity: CatalogRow(is_ours, storage, SchemaObject(*fields))
        for identity, is_ours, storage, *fields in listing or ()
    }


def _schema_objects(rows: dict[str, CatalogRow]) -> dict[str, SchemaObject]:
    return {identity: row.schema_object for identity, row in rows.items()}


def _oid(table_identity: str) -> int:
    return int(table_identity.removeprefix("r"))


def _dropped_columns(connection: PostgresConnection, gone: set[str]) -> list[tuple[int, str]]:
    columns = sorted(identity for identity in gone if identity.startswith("a"))
    if not columns:
        return []
    query = f"""SELECT json_agg(json_build_array(attrelid::int8, attname) ORDER BY attrelid, attnum)
                FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
                WHERE relkind IN ('r', 'p') AND 'a' || attrelid || '.' || attnum = ANY ({array(columns)})"""
    return [(oid, name) for oid, name in before(connection, query) or () if f"r{oid}" not in gone]
