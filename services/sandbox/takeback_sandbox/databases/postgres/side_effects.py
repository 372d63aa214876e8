"""Finds what a statement may reach, directly or not: code that writes, and effects that no rollback undoes.

It goes by names, through the source of functions, views, triggers, rules and defaults. So it errs towards finding
too much, but cannot see a name that is put together at run time.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from takeback_sandbox.databases.engine import Code, StatementCapabilities
from takeback_sandbox.databases.postgres.connection import PostgresConnection, array
from takeback_sandbox.databases.postgres.estimates import ANALYZE, analyzes_only_new_tables
from takeback_sandbox.databases.refusals import guarded_setting, needs_rehearsal, refusal
from takeback_sandbox.databases.sql_lexer import WRITING_VERBS, Dialect, ParsedSql, TokenKind, tokenize

_SIDE_EFFECTS = re.compile(
    r"setval|dblink\w*|pg_(terminate|cancel)_backend|pg_reload_conf|pg_rotate_logfile|pg_promote|pg_switch_wal"
    r"|pg_stat\w*_reset\w*|pg_(create|drop|copy)_\w*(slot|restore_point)|pg_replication_\w+_(advance|setup)"
    r"|pg_logical_(emit_message|slot_get\w+)|pg_(start_|stop_)?backup(_start|_stop)?|pg_wal_replay_(pause|resume)"
    r"|pg_(try_)?advisory_lock(_shared)?|pg_background_launch|http(_get|_post|_put|_patch|_delete|_head)"
)
_SERVER_FILES = re.compile(r"lo_(import|export)|pg_read_(binary_)?file|pg_ls_dir|pg_file_(write|rename|unlink)")
_COPY = re.compile(r"\bcopy\b[^;]*?\b(to|from)\s+(program\b|stdin\b|stdout\b|e?'|%L)", re.IGNORECASE)
_WRITES = WRITING_VERBS - {"replace"}
_ROW_LOCKS = (("for", "update"), ("key", "update"))
_BEFORE_A_STATEMENT = ("", ";", "begin", "then", "else", "loop")
_ANALYZES = "ANALYZE's change to the row estimates"
_ONLY_DEFINES = {"function", "procedure", "view", "trigger", "rule", "policy", "extension", "server", "foreign"}

# For each name: what it is called in a message if it is itself a side effect, its source with the names that it leads
# to, and whether it is a function, and one that is volatile and has no source.
_LOOK_UP = """
SELECT pg_catalog.json_agg(found) FROM (
  SELECT CASE WHEN NOT l.lanpltrusted AND l.lanispl THEN 'the ' || l.lanname || ' function ' || p.proname END AS effect,
         pg_catalog.concat(p.prosrc, ' ', pg_catalog.pg_get_function_sqlbody(p.oid)) AS source,
         p.proname::text AS function, false AS volatile
  FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = p.prolang
  WHERE p.oid >= 16384 AND p.proname = ANY ({names}) AND l.lanname NOT IN ('c', 'internal')
  UNION ALL
  SELECT NULL, '', p.proname::text, true FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = p.prolang
  WHERE p.proname = ANY ({names}) AND p.provolatile = 'v' AND l.lanname NOT IN ('sql', 'plpgsql')
  UNION ALL
  SELECT CASE WHEN c.relkind = 'f' THEN 'the use of the foreign table ' || c.relname END, pg_catalog.concat_ws(' ',
    (SELECT pg_catalog.string_agg(pg_catalog.pg_get_ruledef(oid), ' ') FROM pg_catalog.pg_rewrite
     WHERE ev_class = c.oid AND ({writes} OR c.relkind = 'v' AND ev_type = '1')),
    (SELECT pg_catalog.string_agg(inhrelid::pg_catalog.regclass::text, ' ') FROM pg_catalog.pg_inherits
     WHERE inhparent = c.oid),
    (SELECT pg_catalog.string_agg(tgfoid::pg_catalog.regproc::text, ' ') FROM pg_catalog.pg_trigger
     WHERE {writes} AND tgrelid = c.oid AND NOT tgisinternal AND tgenabled <> 'D'),
    (SELECT pg_catalog.string_agg(pg_catalog.pg_get_expr(adbin, adrelid), ' ') FROM pg_catalog.pg_attrdef
     WHERE {writes} AND adrelid = c.oid),
    (SELECT pg_catalog.string_agg(conrelid::pg_catalog.regclass::text, ' ') FROM pg_catalog.pg_constraint
     WHERE {writes} AND confrelid = c.oid AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd')))),
    '', false
  FROM pg_catalog.pg_class c WHERE c.oid >= 16384 AND c.relname = ANY ({names})
) found
"""


def capabilities_of(connection: PostgresConnection, sql: ParsedSql) -> StatementCapabilities:
    first = sql.at(0)
    if _runs_no_code(sql):
        return StatementCapabilities([], writes=True)
    effects: set[str] = set()
    reached = _names([sql.text], in_strings=first == "do")
    looked_up: set[str] = set()
    code: set[Code] = set()
    volatile: set[str] = set()
    writes = False
    while True:
        if not writes and reached & _WRITES:
            writes = True
            looked_up = set()
        if not (names := reached - looked_up):
            break
        looked_up |= names
        found = connection.value(_LOOK_UP.format(names=array(sorted(names)), writes=writes)) or ()
        effects.update(row["effect"] for row in found if row["effect"])
        code.update(Code(row["function"], row["source"]) for row in found if row["source"])
        volatile.update(row["function"] for row in found if row["volatile"])
        reached |= _names([row["source"] for row in found], in_strings=True)
    if first == "do" and (untrusted := sorted(name for name in sql.names if re.fullmatch(r"pl\w+u", name))):
        effects.add(f"code in {untrusted[0]}")
    if _ANALYZES in reached and not analyzes_only_new_tables(connection, sql):
        effects.add(_ANALYZES)
    called = [name.removesuffix("(") for name in reached if name.endswith("(")]
    effects.update(filter(_SIDE_EFFECTS.fullmatch, called))
    writes = sql.may_write or (writes and first != "explain")
    return StatementCapabilities(sorted(effects), writes, frozenset(reached), frozenset(code), frozenset(volatile))


def _runs_no_code(sql: ParsedSql) -> bool:
    if sql.at(0) in ("drop", "comment", "grant", "revoke"):
        return True
    if sql.at(0) not in ("create", "alter"):
        return False
    for word in map(sql.at, range(1, 5)):  # The kind of object may follow words such as OR REPLACE.
        if word in _ONLY_DEFINES:
            return True
        if word in ("table", "materialized"):
            return False
    return False


def _names(sources: Iterable[str], in_strings: bool, depth: int = 0) -> set[str]:
    """The names in some code. One that is called is also there with `(` after it, and ANALYZE as `_ANALYZES`."""
    names = set()
    for source in sources:
        if in_strings and _COPY.search(source):
            raise needs_rehearsal("it runs COPY, which reads or writes a file or a program", "Use INSERT or SELECT")
        tokens = list(tokenize(source, Dialect.POSTGRESQL))
        words = ["", *(token.bare for token in tokens), ""]
        for earlier, token, later in zip(words, tokens, words[2:], strict=False):
            if token.kind is TokenKind.STRING and in_strings and depth < 3:
                inner = _names([token.text], in_strings, depth + 1)
                # Unlike the functions' names, this word is common in text that is only data.
                if words[1] != "do" and "execute" not in words:
                    inner.discard(_ANALYZES)
                names |= inner
            elif token.kind in (TokenKind.WORD, TokenKind.QUOTED) and (earlier, token.bare) not in _ROW_LOCKS:
                # Code could switch it off and on again between two readings of the settings.
                if in_strings and token.text == "track_counts":
                    raise guarded_setting(token.text)
                names.add(token.text)
                if token.bare in ANALYZE and earlier in _BEFORE_A_STATEMENT:
                    names.add(_ANALYZES)
                if later == "(":
                    if _SERVER_FILES.fullmatch(token.text):
                        raise refusal(f"{token.text} reaches the database server's files", "Leave it out")
                    names.add(f"{token.text}(")
    return names
