"""Has a plain INSERT, UPDATE or DELETE say where its rows are, so that finding them takes no scan."""

from __future__ import annotations

from itertools import accumulate

from takeback_sandbox.databases.postgres.connection import PostgresConnection, literal
from takeback_sandbox.databases.sql_lexer import ParsedSql, TokenKind, quote_name

_AFTER_TARGET = {"set", "using", "where", "returning", "values", "select", "default", "overriding", "with", "table"}
# With rules or row security, RETURNING can change what a statement does.
_IS_PLAIN = """
SELECT pg_catalog.to_json(EXISTS (
  SELECT FROM pg_catalog.pg_class WHERE oid = pg_catalog.to_regclass({name}) AND relkind IN ('r', 'p')
  AND NOT relhasrules AND NOT relrowsecurity AND pg_catalog.has_table_privilege(oid, 'SELECT')))
"""


def with_positions(connection: PostgresConnection, sql: ParsedSql, most_rows: int) -> str | None:
    """The statement with each row's table and position as its last two result columns, if that is harmless."""
    if sql.starts_with("insert", "into") or sql.starts_with("delete", "from"):
        start = 2
    elif sql.starts_with("update"):
        start = 1
    else:
        return None
    if min(accumulate(token.depth_change for token in sql.tokens)) < 0:
        return None
    start = sql.skip(start, "only")
    parts, after = sql.dotted_name(start)
    names = sql.tokens[start:after:2]
    if not 0 < len(parts) <= 2 or any(token.kind not in (TokenKind.WORD, TokenKind.QUOTED) for token in names):
        return None
    if not connection.value(_IS_PLAIN.format(name=literal(".".join(map(quote_name, parts))))):
        return None
    after = sql.skip(after, "*")
    after = sql.skip(after, "as")
    alias = names[-1]
    if after < len(sql.tokens) and sql.at(after) not in {*_AFTER_TARGET, "("}:
        alias = sql.tokens[after]
    target = sql.text[alias.start : alias.end]
    text = sql.text[sql.tokens[0].start : sql.tokens[-1].end]
    positions = f"{target}.tableoid, {target}.ctid"
    if _has_returning(sql):
        return f"{text}, {positions}"
    # The change runs to its end however few of its rows are fetched. Too many to list are of no use, so none is sent.
    return f"""WITH takeback_changed AS ({text} RETURNING {positions})
        SELECT * FROM takeback_changed WHERE NOT EXISTS (SELECT FROM takeback_changed OFFSET {most_rows})"""


def _has_returning(sql: ParsedSql) -> bool:
    depth = 0
    for token in sql.tokens:
        depth += token.depth_change
        if token.bare == "returning" and depth == 0:
            return True
    return False
