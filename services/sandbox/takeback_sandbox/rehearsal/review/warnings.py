"""What may make a recording's Apply wrong, though none of its answers would show that."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from takeback.type.v1.statement_pb2 import Statement
from takeback_sandbox.rehearsal.recording.shapes import Role, Shape, shape_of
from takeback_shared.contracts.statements import count_rows

WITHOUT_ROWS = "The copy has the schema only, so these counts, losses and times leave out all real rows."
UNCOMPARED_READS = (
    "One connection wrote while another was reading, and Apply cannot compare all that was read. "
    "If those rows have changed since the copy, what was made from them is stale."
)
MADE_FROM_CHANCE = (
    "A client was given random values, such as new UUIDs, and then wrote. Apply assigns new ones, "
    "so anything that the client calculated from them, such as a digest, will not match."
)
FIXTURES = (
    "A step switched off triggers and emptied tables, as Rails does for its fixtures. "
    "If it ran tests, undo it, and give them a database of their own."
)


def was_given_chance(answered: Collection[Shape], entries: Iterable[Statement]) -> bool:
    """Whether the plan may have made the values. `answered` returned columns that are left to chance."""
    if any(shape.role is Role.WRITE for shape in answered):
        return True
    names = {name for shape in answered for name in shape.names}
    for entry in entries:
        if any(count_rows([each]).inserted and each.table.partition(".")[2].lower() in names for each in entry.tables):
            return True
        assigning = (each for each in entry.rehearsal.statements if each.assigned_at_apply)
        if any(shape_of(each.sql.encode()).uses_chance for each in assigning):
            return True
    return False


def loads_fixtures(writes: Collection[Shape]) -> bool:
    empties = any(shape.start[0] == "delete" and "where" not in shape.names for shape in writes)
    return empties and any(" disable trigger all" in shape.text for shape in writes)
