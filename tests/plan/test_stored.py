"""The JSON that the plan service stores. Add lines to stored.jsonl for new keys, and never change one that is there."""

import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from takeback_plan.domain.state import Notes, Position, Stored, Work
from takeback_plan.domain.turns import Turn

KINDS = {"plans.work": Work, "runs.notes": Notes, "marks.position": Position, "turns.body": Turn}
ROWS = [json.loads(line) for line in Path(__file__).with_name("stored.jsonl").read_text().splitlines()]


def read(column, stored):
    return KINDS[column].model_validate_json(json.dumps(stored))


def keys_in(value):
    if isinstance(value, Stored):
        for name in value.model_fields_set:
            yield from [(type(value), name), *keys_in(getattr(value, name))]
    elif isinstance(value, list | tuple):
        for item in value:
            yield from keys_in(item)


def keys_of(kind):
    subclasses = kind.__subclasses__()
    return set().union(*map(keys_of, subclasses)) if subclasses else {(kind, name) for name in kind.model_fields}


def test_what_was_stored_is_read_and_written_again_alike():
    for column, stored in ROWS:
        assert json.loads(read(column, stored).model_dump_json(exclude_unset=True)) == stored
    assert read(*ROWS[0]).position.conflicts[0].path == b"a\xfb\xff"


def test_every_key_has_an_example():
    assert keys_of(Stored) == {key for row in ROWS for key in keys_in(read(*row))}


def test_a_key_from_a_newer_release_is_refused_and_not_dropped():
    with pytest.raises(ValidationError, match="newer"):
        read("marks.position", {"newer": 1})
