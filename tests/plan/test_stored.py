"""The JSON that the plan service stores. Add lines to stored.jsonl for new keys, and never change one that is there."""

import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from takeback_plan.domain.position import Position
from takeback_plan.domain.state import ExecutorState, RunState
from takeback_plan.domain.turns import Turn
from takeback_shared.db.stored import Stored, added
from tests.support.plans import refused

KINDS = {"plans.work": ExecutorState, "runs.notes": RunState, "marks.position": Position, "turns.body": Turn}
ROWS = [json.loads(line) for line in Path(__file__).with_name("stored.jsonl").read_text().splitlines()]


def read(column, stored):
    return KINDS[column].decode(json.dumps(stored), "It")


def keys_in(value):
    if isinstance(value, Stored):
        for name in value.model_fields_set:
            yield from [(type(value), name), *keys_in(getattr(value, name))]
    elif isinstance(value, list | tuple):
        for item in value:
            yield from keys_in(item)


def keys_of(kind):
    subclasses = [each for each in kind.__subclasses__() if each.__module__.startswith("takeback_plan.")]
    return set().union(*map(keys_of, subclasses)) if subclasses else {(kind, name) for name in kind.model_fields}


def test_what_was_stored_is_read_and_written_again_alike():
    for column, stored in ROWS:
        assert json.loads(read(column, stored).model_dump_json(exclude_unset=True)) == stored
    assert read(*ROWS[0]).position.conflicts[0].path == b"a\xfb\xff"


def test_every_key_has_an_example():
    assert keys_of(Stored) == {key for row in ROWS for key in keys_in(read(*row))}


@pytest.mark.parametrize(
    ("newer", "named"),
    [
        ({"hosted": True}, "the field `hosted`"),
        ({"position": {"base": {"image": "x"}}}, "the field `position.base.image`"),
        ({"intent": {"kind": "apply", "paths": ["a"]}}, "the field `intent.apply.paths`"),
        ({"intent": {"kind": "squash"}}, "the kind 'squash' of `intent`"),
        (
            {"position": {"conflicts": [{"resource": "app", "path": "", "reason": "", "status": "deferred"}]}},
            "the value 'deferred' of `position.conflicts.0.status`",
        ),
    ],
)
def test_what_a_newer_release_stored_is_refused_by_name(newer, named):
    with refused("FORMAT_UNKNOWN", f"does not know {named}"):
        read("plans.work", {"lineage_id": "", **newer})


def test_damage_is_not_blamed_on_a_newer_release():
    with pytest.raises(ValidationError, match="depth"):
        read("marks.position", {"depth": "deep"})


def test_a_hint_from_a_newer_release_is_written_back():
    position = read("marks.position", {"hint_cost": {"cents": 3}})
    assert json.loads(position.replace(depth=2).encode())["hint_cost"] == {"cents": 3}


def test_an_added_field_is_stored_only_while_it_is_in_use():
    class Newer(Position):
        hosts: list[str] = added([])

    newer = Newer()
    assert newer.encode() == Position().encode()
    newer.hosts.append("example.org")
    assert Newer.decode(newer.encode(), "It").hosts == ["example.org"]
    assert Newer().hosts == []
