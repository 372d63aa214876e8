"""The checker passes a sound system that is killed, and fails each kind of fault that is planted here."""

import itertools
import sqlite3
from contextlib import closing

import pytest

from takeback_shared.ids import new_id
from tests.crashes import operations as op
from tests.crashes.checker import Checker
from tests.crashes.disks import Disks
from tests.crashes.model import Sql, Write
from tests.crashes.resources import Resources
from tests.crashes.victim import KilledError, MismatchError, Victim

_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    folder = tmp_path_factory.mktemp("victim")
    with Victim(folder / "home", folder) as running:
        yield running


@pytest.fixture
def checker(victim, tmp_path):
    """Its plan has written a file and a row."""
    made = Checker(victim, Disks(), Resources(tmp_path, "copy_on_write", "sqlite"), f"n{next(_numbers)}")
    made.perform(op.Open(in_place=False, script=(Write(next(_numbers), size=300_000), Sql(2))))
    yield made
    made.close()


def run_sql(file, statement, *values):
    with closing(sqlite3.connect(file, isolation_level=None, timeout=60)) as connection:
        connection.execute(statement, values)


@pytest.mark.slow
def test_an_apply_that_is_killed_and_so_is_its_recovery_passes(checker, victim, monkeypatch):
    points = ["sandbox.apply.displaced", "sandbox.apply.undo", "sandbox.sqlite.committed"]
    monkeypatch.setattr(victim, "trap", lambda point: point in points and not points.remove(point))
    checker.perform(op.Apply(0))
    assert points == []
    assert checker.resources.leftovers() == []
    assert checker.resources.facts()["real rows"] == {0: 2}
    assert checker.caller.outcomes["requests killed, and then there"] == 1


def test_a_request_that_is_lost_or_done_twice_fails(checker, victim, monkeypatch):
    really = victim.call

    def lose(method, **fields):
        return (
            really("GetPlan", plan_id=fields["plan_id"]) if method == "CreateCheckpoint" else really(method, **fields)
        )

    def forget_id(method, **fields):
        if method != "SubmitStep":
            return really(method, **fields)
        really(method, **fields | {"request_id": new_id()})
        raise KilledError

    monkeypatch.setattr(victim, "call", lose)
    with pytest.raises(MismatchError, match=r"was acknowledged.*checkpoint_created"):
        checker.perform(op.Checkpoint(0))
    monkeypatch.setattr(victim, "call", forget_id)
    with pytest.raises(MismatchError, match=r"was killed.*decisions.*statements"):
        checker.perform(op.Step(0, Sql(4)))


def test_a_stray_file_a_changed_row_or_a_leftover_in_the_resources_fails(checker, tmp_path):
    (stray := checker.resources.folder / ".takeback-apply-1").mkdir()
    with pytest.raises(MismatchError, match="takeback-apply-1"):
        checker.perform(op.Checkpoint(0))
    stray.rmdir()
    run_sql(tmp_path / "app.db", "UPDATE totals SET n = 7")
    with pytest.raises(MismatchError, match=r"real rows is \{0: 7\}, not \{0: 0\}"):
        checker.perform(op.Cancel(0))
    run_sql(tmp_path / "app.db", "CREATE VIEW takeback_apply_1 AS SELECT 1")
    assert checker.resources.leftovers() == [("takeback_apply_1",)]


def test_damaged_content_or_rewritten_history_fails(checker, victim):
    pack = max((victim.home.path / "checkpoint/packs").iterdir())
    pack.write_bytes(bytes(pack.stat().st_size))
    with pytest.raises(MismatchError, match="CONTENT_DAMAGED"):
        checker.audit()
    forget = "DELETE FROM events WHERE plan_id = ? AND number = 2"
    run_sql(victim.home.path / "databases/plan.db", forget, checker.seen.plans[0])
    with pytest.raises(MismatchError, match=r"events of plan \w+ were not only appended to"):
        checker.perform(op.Cancel(0))
