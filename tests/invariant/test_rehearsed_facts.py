"""What a CEL rule sees of a rehearsal's journal entry."""

from takeback.type.v1.statement_pb2 import Statement
from takeback_invariant.cel.facts import statement_facts


def facts_of(statements, deleted, **more):
    entry = Statement(
        rehearsal={"statements": [{"sql": sql, "row_count": count} for sql, count in statements]},
        tables=[{"table": f"public.{table}", "unlisted_row_count": count} for table, count in deleted.items()],
        **more,
    )
    return [(each.deleted_rows, list(each.tables), list(each.schema_changes)) for each in statement_facts("db", entry)]


def test_each_statement_has_the_rows_that_it_counted():
    statements = [("-- why\n/* and */ delete from a", 2), ('DELETE FROM "B"', 3), ("CREATE TABLE c ()", None)]
    assert facts_of(statements, {"a": 2, "B": 3}, schema_changes=["+ c"]) == [
        (2, ["public.a"], []),
        (3, ["public.B"], []),
        (0, [], ["+ c"]),
    ]


def test_rows_that_no_statement_counted_are_charged_to_each():
    both = ["public.a", "public.b"]
    assert facts_of([("DELETE FROM a", 1), ("DO $$ $$", None)], {"a": 1, "b": 50}) == [(51, both, []), (50, both, [])]


def test_a_count_that_was_rolled_back_hides_no_cascade():
    statements = [("DELETE FROM a", 60), ("ROLLBACK TO s", None), ("DELETE FROM b", 1)]
    assert [rows for rows, _, _ in facts_of(statements, {"a": 119, "b": 1})] == [120, 120, 120]


def test_an_entry_with_only_queries_still_shows_its_rows():
    assert facts_of([], {"a": 4}) == [(4, ["public.a"], [])]
