"""Reads from a statement's text, and from the code that it reaches, which values go into which columns.

A *target* is what an expression is assigned to: `table.column`, `table#2` for an insert without a list of columns,
`new.column` in a trigger, `function(`, or the bare name of an alias or variable. An expression is reduced to *words*:
its names, `function(` for a call, and `row:column` for `NEW.column`. It all goes by names, in lower case, so it errs
towards finding a flow.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from takeback_sandbox.databases.engine import Code, Column
from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql, Token, TokenKind

CLOCK_LITERALS = frozenset({"now", "today", "tomorrow", "yesterday"})
_CLOCK_LITERAL = "'now'"
_CLOCK = {
    *(_CLOCK_LITERAL, "current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"),
    *("current_time(", "current_timestamp(", "localtime(", "localtimestamp(", "age(1)"),
    *("now(", "transaction_timestamp(", "statement_timestamp(", "clock_timestamp(", "timeofday("),
    *("date(0)", "time(0)", "datetime(0)", "julianday(0)", "unixepoch(0)", "strftime(1)"),
}
_CHANCE = {"random(", "randomblob(", "txid_current(", "pg_current_xact_id(", "pg_backend_pid("}
# These give a key that the plan has generated, which is followed by its value.
REPEATS_A_KEY = frozenset({"currval(", "lastval(", "last_insert_rowid("})

_NAMES = (TokenKind.WORD, TokenKind.QUOTED)
_ROWS = ("new", "old", "excluded")
_OPENING = ("(", "[", "case")
_CLOSING = (")", "]", "end")
_ENDS_A_LIST = {
    *(";", "from", "where", "returning", "when", "into", "on", "loop"),
    *("union", "except", "intersect", "group", "order", "limit"),
}
_BEFORE_A_STATEMENT = (";", "declare", "begin", "then", "else", "loop")
_MOST_NESTED_STRINGS = 3

_Expression = Sequence[Token]


@dataclass
class _Inputs:
    """The words of all that is assigned to one target."""

    copied: set[str] = field(default_factory=set)
    """Those that are the whole expression."""
    computed: set[str] = field(default_factory=set)
    tested: set[str] = field(default_factory=set)
    """Those in a condition, which only choose among other values."""


def bare_name(table: str) -> str:
    return table.rpartition(".")[2].lower()


class DataFlow:
    def __init__(self, sql: ParsedSql, code: Iterable[Code] = (), volatile: Iterable[str] = ()) -> None:
        self.inserted: set[str] = set()
        self.updated: set[str] = set()
        self.deleted: set[str] = set()
        self.returned: set[str] = set()
        """The words in RETURNING clauses."""
        self._dialect = sql.dialect
        self._chance = (_CHANCE | {f"{name}(" for name in volatile}) - _CLOCK - REPEATS_A_KEY
        self._inputs: defaultdict[str, _Inputs] = defaultdict(_Inputs)
        self._set: set[str] = set()
        self._read(sql, depth=0)
        self.set_columns = frozenset(self._set)
        """The names on the left of the statement's own SET clauses."""
        for function, source in code:
            body = ParsedSql(source, sql.dialect)
            self._read(body, depth=1)
            if function:
                self._bind(f"{function.lower()}(", body.tokens)

    @property
    def targets(self) -> set[str]:
        return set(self._inputs)

    @property
    def defaulted(self) -> set[str]:
        """The targets that are given DEFAULT, or NULL, which SQLite replaces in a serial key."""
        words = {"default", "null"} if self._dialect is Dialect.SQLITE else {"default"}
        return {target for target, inputs in self._inputs.items() if inputs.copied & words}

    @property
    def row_words(self) -> set[str]:
        """The words by which triggers read the row that fired them."""
        words = {word for inputs in self._inputs.values() for word in inputs.copied | inputs.computed}
        return {word for word in words if word.startswith("row:") or word in _ROWS}

    @cached_property
    def volatile(self) -> set[str]:
        """The targets that take a value from the clock or from chance.

        A comparison with the clock does not count: its result seldom changes, and a reviewer must know when it does.
        """
        return self._spread(self._chance, through_tests=True) | self._spread(_CLOCK, through_tests=False)

    def fed_by(self, words: set[str]) -> set[str]:
        """The targets that are copied or computed from any of these."""
        return self._spread(words, through_tests=False)

    def computed_from(self, words: set[str]) -> set[str]:
        """The same, without mere copies."""
        return self.fed_by({target for target, inputs in self._inputs.items() if inputs.computed & words})

    def columns(self, targets: set[str], table: str, columns: Sequence[Column]) -> set[str]:
        """The names of a table's columns that are among the targets."""
        table = bare_name(table)
        by_name: set[str] = set()
        # Rows that come through a view, from `*` or from CREATE TABLE AS keep the names of their columns.
        if table not in self.inserted | self.updated or f"{table}.*" in self._inputs:
            by_name = set(map(bare_name, targets))
        found = set()
        in_order = [column for column in columns if not (column.derived and self._dialect is Dialect.SQLITE)]
        for index, column in enumerate(in_order):
            name = column.name.lower()
            if name in by_name or targets & {f"{table}.{name}", f"{table}#{index}", f"{table}.*", f"new.{name}"}:
                found.add(column.name)
        return found

    def _spread(self, words: set[str], through_tests: bool) -> set[str]:
        reached = set(words)
        while True:
            found = {
                target
                for target, inputs in self._inputs.items()
                if reached & inputs.copied or reached & inputs.computed or (through_tests and reached & inputs.tested)
            }
            for target in found | reached:
                if "." in target:
                    found |= {"new", f"row:{bare_name(target)}"}
            if found <= reached:
                return reached
            reached |= found

    def _read(self, sql: ParsedSql, depth: int) -> None:
        table = ""
        start = 0
        for index, token in enumerate(sql.tokens):
            word = token.bare
            if word in ("update", "into", "insert", "delete"):
                table = self._read_command(sql, index, table)
            elif word == "set" and table:
                self._read_assignments(sql, index + 1, table)
            elif word == "select":
                self._read_aliases(sql, index + 1)
            elif word == "returning":
                items, _ = _list_at(sql, index + 1)
                self.returned.update(word for item in items for word, _ in _words(item))
            elif word == "(" and index and sql.tokens[index - 1].kind in _NAMES:
                self._read_column_names(sql, index)
            elif word == "=" and depth:
                self._read_variable(sql, start, index)
            elif word in _BEFORE_A_STATEMENT:
                start = index + 1
                table = "" if word == ";" else table
        if depth < _MOST_NESTED_STRINGS and (sql.at(0) == "do" or (depth and "execute" in sql.names)):
            for token in sql.tokens:
                if token.kind is TokenKind.STRING:
                    self._read(ParsedSql(token.text, sql.dialect), depth + 1)

    def _read_command(self, sql: ParsedSql, index: int, table: str) -> str:
        """Returns the table that a following SET is about."""
        word = sql.at(index)
        earlier = sql.at(index - 1) if index else ""
        later = sql.at(index + 1)
        if word == "update" and later not in ("set", "of", "on") and earlier not in ("for", "key", "on"):
            table, _ = _table_at(sql, index + 3 if later == "or" else index + 1)
        elif word == "into" and earlier == "merge":
            table, _ = _table_at(sql, index + 1)
        elif word == "into" and (earlier in ("insert", "replace") or (index > 1 and sql.at(index - 2) == "or")):
            table, after = _table_at(sql, index + 1)
            self._read_insert(sql, after + 2 if sql.at(after) == "as" else after, table)
        elif word == "insert" and earlier == "then" and later != "into":
            self._read_insert(sql, index + 1, table)
        elif word == "delete" and later == "from":
            self.deleted.add(_table_at(sql, index + 2)[0])
        elif word == "delete" and earlier == "then":
            self.deleted.add(table)
        return table

    def _read_insert(self, sql: ParsedSql, index: int, table: str) -> None:
        self.inserted.add(table)
        listed: list[str] = []
        if sql.at(index) == "(" and sql.at(index + 1) not in ("select", "with", "values"):
            names, index = _names_at(sql, index)
            listed = [f"{table}.{name}" for name in names]
        for row in _rows_at(sql, index):
            if any(item[-1].bare == "*" for item in row):
                for target in listed or [f"{table}.*"]:
                    self._bind(target, sql.tokens[index : _end_of_query(sql, index)])
                continue
            for target, item in zip(listed or [f"{table}#{at}" for at in range(len(row))], row, strict=False):
                self._bind(target, item)

    def _read_assignments(self, sql: ParsedSql, index: int, table: str) -> None:
        self.updated.add(table)
        items, _ = _list_at(sql, index)
        for item in items:
            equals = next((at for at, token in enumerate(item) if token.bare == "="), 0)
            if item[0].bare == "(":
                names = [token.text.lower() for token in item[:equals] if token.kind in _NAMES]
                first = sql.skip(index + equals + 1, "row") + 1
                values, _ = _list_at(sql, sql.skip(first, "select"))
            else:
                names = [item[0].text.lower()]
                values = []
            if len(values) != len(names):
                values = [item[equals + 1 :]] * len(names)
            for name, value in zip(names, values, strict=True):
                self._set.add(name)
                self._bind(f"{table}.{name}", value)
            index += len(item) + 1

    def _read_aliases(self, sql: ParsedSql, index: int) -> None:
        items, after = _select_list_at(sql, index)
        for item in items:
            if _has_alias(item):
                self._bind(item[-1].text.lower(), item[:-2] if item[-2].bare == "as" else item[:-1])
            elif item[0].kind in _NAMES and (len(item) == 1 or item[1].bare in ("(", ":")):
                self._bind(item[0].text.lower(), item)
        if sql.at(after) == "into":
            variables, _ = _list_at(sql, sql.skip(after + 1, "strict"))
            for variable, item in zip(variables, items, strict=False):
                self._bind(_variable(variable), item)

    def _read_column_names(self, sql: ParsedSql, index: int) -> None:
        """Those of `name (a, b) AS (query)` and `(query) AS name (a, b)`."""
        before = index - 3 if sql.at(index - 2) == "as" else index - 2
        if before >= 0 and sql.at(before) == ")" and sql.at(index - 1) not in ("values", "and", "or", "in", "over"):
            names, _ = _names_at(sql, index)
            query = _start_of_group(sql, before) + 1
        elif sql.at(index - 2) in ("with", "recursive", ",", "table", "view"):
            names, after = _names_at(sql, index)
            if sql.at(after) != "as":
                return
            query = sql.skip(after + 1, "materialized")
        else:
            return
        for row in _rows_at(sql, query):
            for name, item in zip(names, row, strict=False):
                self._bind(name, item)

    def _read_variable(self, sql: ParsedSql, start: int, index: int) -> None:
        """PL/pgSQL's `name := value`, also with a type, or with a bare `=`."""
        is_plain = index == start + 1 or (index == start + 3 and sql.at(start + 1) == ".")
        if start < index and (is_plain or sql.at(index - 1) == ":"):
            self._bind(_variable(sql.tokens[start:index]), sql.tokens[index + 1 : _end_of_query(sql, index + 1)])

    def _bind(self, target: str, expression: _Expression) -> None:
        inputs = self._inputs[target]
        is_copy = len(expression) == 1 or (len(expression) == 3 and expression[1].bare == ".")
        values = inputs.copied if is_copy else inputs.computed
        for word, is_tested in _words(expression):
            (inputs.tested if is_tested else values).add(word)


def _words(expression: _Expression) -> Iterator[tuple[str, bool]]:
    """Each, and whether it stands in a condition."""
    depth = 0
    condition_depth: int | None = None
    for index, token in enumerate(expression):
        depth += token.depth_change
        if condition_depth is None and token.bare in ("where", "on", "having", "when"):
            condition_depth = depth
        elif condition_depth is not None and (
            depth < condition_depth or (depth == condition_depth and token.bare in ("then", ";"))
        ):
            condition_depth = None
        is_tested = condition_depth is not None
        name = token.text.lower()
        later = expression[index + 1].bare if index + 1 < len(expression) else ""
        if token.kind is TokenKind.STRING and name.strip() in CLOCK_LITERALS:
            yield _CLOCK_LITERAL, is_tested
        elif token.kind not in _NAMES:
            continue
        elif later == "(":
            yield f"{name}(", is_tested
            yield f"{name}({len(_split(expression, index + 2, {';'})[0])})", is_tested
        elif index > 1 and expression[index - 1].bare == "." and expression[index - 2].bare in _ROWS:
            yield f"row:{name}", is_tested
        elif later != "." or name not in _ROWS:
            yield name, is_tested


def _has_alias(item: _Expression) -> bool:
    if len(item) < 2 or item[-1].kind not in _NAMES or item[-1].bare in ("end", "null", "true", "false"):
        return False
    return item[-2].kind is not TokenKind.SYMBOL or item[-2].bare == ")"


def _variable(tokens: _Expression) -> str:
    if len(tokens) > 2 and (tokens[0].bare, tokens[1].bare) == ("new", "."):
        return f"new.{tokens[2].text.lower()}"
    return tokens[0].text.lower()


def _table_at(sql: ParsedSql, index: int) -> tuple[str, int]:
    parts, after = sql.dotted_name(sql.skip(index, "only"))
    return bare_name(".".join(parts)), after


def _split(tokens: Sequence[Token], start: int, enders: set[str]) -> tuple[list[_Expression], int]:
    """The items between commas, up to one of `enders` or the end of the group, and the position of that."""
    items = []
    depth = 0
    index = start
    while index < len(tokens):
        word = tokens[index].bare
        depth += (word in _OPENING) - (word in _CLOSING)
        if depth < 0 or (depth == 0 and word in enders and tokens[index - 1].bare != "distinct"):
            break
        if depth == 0 and word == ",":
            items.append(tokens[start:index])
            start = index + 1
        index += 1
    items.append(tokens[start:index])
    return [item for item in items if item], index


def _list_at(sql: ParsedSql, index: int) -> tuple[list[_Expression], int]:
    return _split(sql.tokens, index, _ENDS_A_LIST)


def _select_list_at(sql: ParsedSql, index: int) -> tuple[list[_Expression], int]:
    if sql.skip(index, "distinct", "on", "(") > index:
        index = _end_of_query(sql, index + 3) + 1
    return _list_at(sql, sql.skip(index, "distinct"))


def _names_at(sql: ParsedSql, index: int) -> tuple[list[str], int]:
    """The names in the parentheses that open at `index`, and the position after those."""
    items, end = _list_at(sql, index + 1)
    return [item[0].text.lower() for item in items], end + 1


def _end_of_query(sql: ParsedSql, index: int) -> int:
    return _split(sql.tokens, index, {";"})[1]


def _start_of_group(sql: ParsedSql, end: int) -> int:
    depth = 0
    for index in range(end, -1, -1):
        depth += sql.tokens[index].depth_change
        if depth == 0:
            return index
    return 0


def _rows_at(sql: ParsedSql, index: int) -> Iterator[list[_Expression]]:
    """The rows of a VALUES list, or the select list of each part of a query."""
    while sql.at(index) == "(":
        index += 1
    while index < len(sql.tokens) and sql.at(index) not in (")", ";", "conflict", "returning", "matched"):
        word = sql.at(index)
        index += 1
        if word == "(":
            index = _end_of_query(sql, index) + 1
        elif word == "select":
            row, index = _select_list_at(sql, index)
            yield row
        elif word == "values":
            while sql.at(index) == "(":
                row, index = _split(sql.tokens, index + 1, {";"})
                yield row
                index = sql.skip(index + 1, ",")
