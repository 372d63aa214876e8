"""Checks on real workspaces, through the sandbox and checkpoint services."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import grpc
import psycopg
import pytest

from takeback.checkpoint.v1.checkpoint_pb2 import CreateWorkspaceSnapshotRequest
from takeback.invariant.v1 import verdict_pb2 as pb
from takeback.invariant.v1.verdict_pb2_grpc import VerdictServiceStub
from takeback_checkpoint.changes import compare
from takeback_invariant.checks import change_reader
from takeback_shared.enums import enum_word
from takeback_shared.errors import AbortedError, NotFoundError
from takeback_shared.ids import new_id
from tests.checkpoint.driver import record_calls
from tests.invariant.builders import BEFORE_APPLY, check_request, edit, effective_rule
from tests.shared.scripted import eventually
from tests.support.sandboxes import WorkspaceHandle, add_resource, git, make_folder
from tests.support.shared_stack import running_stack

SERVICES = ("sandbox", "checkpoint", "invariant")


class CheckedWorkspace(WorkspaceHandle):
    """Takes decisions as the plan service does: run a tool, take a checkpoint, check the difference."""

    def __init__(self, stack, **locations):
        super().__init__(stack, *(add_resource(stack, f"{new_id()}/{name}", at) for name, at in locations.items()))
        self.first = self.snapshot_with_changes()
        self.before = self.first
        self.after = self.first

    def snapshot_with_changes(self):
        request = CreateWorkspaceSnapshotRequest(request_id=new_id(), workspace=self.ref, plan_id=self.plan_id)
        return self.checkpoints.CreateWorkspaceSnapshot(request)

    def run(self, command="", sql=""):
        if sql:
            self.sql(sql)
        else:
            self.shell(command)
        self.before = self.after
        self.after = self.snapshot_with_changes()

    def check(self, *rules, whole=False):
        """Checks the last decision's effect, or the whole change as Apply does."""
        if whole:
            start = self.first.checkpoint
            fields = {"time": BEFORE_APPLY, "first_page": None}
        else:
            start = self.before.checkpoint
            fields = {
                "first_page": pb.ChangePage(changes=self.after.changes, next_page_token=self.after.next_page_token)
            }
        end = self.after.checkpoint
        request = check_request(
            rules,
            workspace=self.ref,
            plan_id=self.plan_id,
            from_checkpoint_id=start.checkpoint_id,
            to_checkpoint_id=end.checkpoint_id,
            from_tree_id=start.tree_id,
            to_tree_id=end.tree_id,
            **fields,
        )
        return list(self.services.stub(VerdictServiceStub).CheckInvariants(request).verdicts)

    def recorded(self):
        return list(
            self.services.stub(VerdictServiceStub).ListVerdicts(pb.ListVerdictsRequest(plan_id=self.plan_id)).verdicts
        )


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    with running_stack(tmp_path_factory.mktemp("workspaces") / "home", *SERVICES) as stack:
        yield stack


@pytest.fixture
def app(tmp_path):
    return make_folder(tmp_path / "app", {"conf/key": "secret\n"})


@pytest.fixture
def workspace(services, app):
    with closing(CheckedWorkspace(services, app=app)) as opened:
        yield opened


@pytest.fixture(params=["sqlite", "postgresql"])
def accounts(request, tmp_path):
    """The location of a database with 30 accounts."""
    path = tmp_path / "accounts.db"
    if request.param == "sqlite":
        url = f"sqlite:///{path}"
        connection = sqlite3.connect(path)
    else:
        url = request.getfixturevalue("postgres").new_database()
        connection = psycopg.connect(url)
    with closing(connection):
        connection.execute("CREATE TABLE accounts (id integer PRIMARY KEY, balance integer, note text)")
        connection.execute("INSERT INTO accounts VALUES " + ", ".join(f"({number}, 10, NULL)" for number in range(30)))
        connection.commit()
    return url


def outcomes(verdicts):
    return [enum_word(pb.Outcome, verdict.outcome) for verdict in verdicts]


def test_cancelling_a_check_ends_its_command_and_frees_the_workspace(services, workspace):
    workspace.run("echo 2 > a")
    mark = f"600.{os.getpid()}"
    request = check_request([effective_rule(command=f"exec sleep {mark}")], [edit("a")], workspace=workspace.ref)

    def sleeping():
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "cmdline").read_bytes() == f"sleep\0{mark}\0".encode():
                    return True
        return False

    with grpc.insecure_channel(services.address("invariant")) as channel:
        call = VerdictServiceStub(channel).CheckInvariants.future(request, timeout=600)
        eventually(sleeping)
        call.cancel()
    eventually(lambda: not sleeping())
    assert workspace.shell("cat a") == "2"


def test_each_kind_of_rule_is_checked_and_read_back_after_a_restart(stack_on_each_database, app):
    workspace = CheckedWorkspace(stack_on_each_database.start(*SERVICES), app=app)
    rules = [
        effective_rule("paths", ["conf/key"]),
        effective_rule("size", cel="change.after.size < 8"),
        effective_rule("content", command="grep -q secret conf/key"),
        effective_rule("guidance", text="Be brief"),
    ]
    workspace.run("echo 'something else' > conf/key")
    broken = workspace.check(*rules)
    assert outcomes(broken) == ["violated"] * 3
    workspace.run("echo secret > conf/key; touch new")

    stack_on_each_database.restart("invariant", "checkpoint")
    fixed = workspace.check(*rules, whole=True)
    assert outcomes(fixed) == ["passed", "passed", "passed", "unchecked"]
    assert workspace.recorded() == broken + fixed


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        ("sed -i s/secret/public/ conf/key", ["conf/key"]),
        ("ln conf/key alias; echo more >> alias", ["conf/key"]),
        ("chmod +x conf/key", ["conf/key"]),
        ("mv conf moved", ["conf/key"]),
        ("chmod 777 conf", ["conf"]),
        ("mv conf moved; ln -s moved conf", ["conf", "conf/key"]),
        ("touch conf/key conf/other; cp conf/key copy", []),
    ],
)
def test_protect_sees_the_effect_of_any_command(workspace, command, paths):
    workspace.run(command)
    assert list(workspace.check(effective_rule(protect=["conf/key"]))[0].paths) == [
        f"app/{path}".encode() for path in paths
    ]


def test_a_change_is_checked_to_its_last_page(workspace):
    workspace.run("mkdir bulk; cd bulk; seq 1100 | xargs touch; rm ../conf/key")
    assert workspace.after.next_page_token
    rules = [
        effective_rule("a", ["key"]),
        effective_rule("b", cel="!change.removed"),
        effective_rule("c", cel="total.paths != 1102"),
    ]
    for whole in (False, True):
        found = workspace.check(*rules, whole=whole)
        assert outcomes(found) == ["violated"] * 3
        assert [list(verdict.paths) for verdict in found] == [[b"app/conf/key"], [b"app/conf/key"], []]


def test_the_rules_fetch_each_page_once_even_if_the_pages_outgrow_memory(workspace, monkeypatch):
    monkeypatch.setattr(change_reader, "MAX_PAGE_SIZE", 1)
    monkeypatch.setattr(change_reader, "_IN_MEMORY_BYTES", 100)
    listings = record_calls(monkeypatch, compare, "page")
    workspace.run("seq 60 | xargs touch")
    listings.clear()
    rules = [effective_rule("a", ["60"]), effective_rule("b", cel="total.added == 60"), effective_rule("c", ["9"])]
    assert outcomes(workspace.check(*rules, whole=True)) == ["violated", "passed", "violated"]
    assert len(listings) == 60


def test_an_expression_can_tell_what_git_ignores(services, app):
    git(app, "init", "-q")
    (app / ".gitignore").write_text("*.log\n")
    with closing(CheckedWorkspace(services, app=app)) as workspace:
        workspace.run("touch build.log; git add conf")
        rules = [effective_rule("a", cel="change.ignored"), effective_rule("b", ["*"])]
        found = workspace.check(*rules) + workspace.check(rules[0])
    assert outcomes(found) == ["passed", "violated", "passed"]
    assert list(found[1].paths) == [b"app/build.log"]
    assert found[2].reused_verdict_id == ""


def test_what_a_command_writes_is_discarded_and_its_pass_is_reused(workspace):
    workspace.run("touch new")
    tests = effective_rule(command="test -f new && rm -r conf && touch trace")
    first, second = workspace.check(tests) + workspace.check(tests)
    assert outcomes([first, second]) == ["passed", "passed"]
    assert second.reused_verdict_id == first.verdict_id
    assert workspace.snapshot().tree_id == workspace.after.checkpoint.tree_id


@pytest.mark.parametrize(
    ("fields", "outcome", "summary"),
    [
        ({"command": "seq 9999; printf '\\377\\0'; exit 3"}, "violated", "exited with 3 in app"),
        ({"command": "sleep 60", "timeout": {"nanos": 50_000_000}}, "errored", "`sleep 60` ran out of time in app"),
        ({"command": "no-such-program"}, "errored", "`no-such-program` was not found in app"),
        ({"command": "true", "on": ["absent"]}, "errored", "absent"),
    ],
)
def test_a_command_that_fails_blocks_and_is_run_again(workspace, fields, outcome, summary):
    for verdict in workspace.check(effective_rule(**fields)) + workspace.check(effective_rule(**fields)):
        assert outcomes([verdict]) == [outcome]
        assert verdict.blocking
        assert verdict.reused_verdict_id == ""
        assert summary in verdict.summary
        if outcome == "violated":
            assert len(verdict.output) == 16 << 10
            assert verdict.output[-7:] == b"9999\n\xff\0"


def test_a_command_runs_in_each_resource_that_it_covers(services, app):
    with closing(CheckedWorkspace(services, app=app, docs=make_folder(app.parent / "docs", {}))) as workspace:
        (verdict,) = workspace.check(effective_rule(command="test -d conf", on=["app", "docs"]))
    assert verdict.outcome == pb.OUTCOME_VIOLATED
    assert verdict.resource == "docs"


def test_a_fenced_or_lost_workspace_is_an_error_and_no_verdict(workspace):
    rules = [effective_rule("a", ["a"]), effective_rule("b", command="true")]
    workspace.ref.epoch = 2
    workspace.run("true")
    workspace.ref.epoch = 1
    with pytest.raises(AbortedError) as stale:
        workspace.check(*rules)
    workspace.ref.epoch = 2
    workspace.close()
    with pytest.raises(NotFoundError) as lost:
        workspace.check(*rules)
    assert stale.value.reason == "STALE_EPOCH"
    assert lost.value.reason == "WORKSPACE_LOST"
    assert workspace.recorded() == []


def test_a_query_sees_the_plans_changes_and_names_the_rows(services, accounts):
    solvent = effective_rule(sql="SELECT * FROM accounts WHERE balance < 0 ORDER BY id", on=["db"])
    with closing(CheckedWorkspace(services, db=accounts)) as workspace:
        assert outcomes(workspace.check(solvent) + workspace.check(solvent)) == ["passed", "passed"]
        workspace.run(sql="UPDATE accounts SET balance = -5 WHERE id = 7")
        (one,) = workspace.check(solvent)
        workspace.run(sql=f"UPDATE accounts SET balance = -1, note = '{'x' * 300}'")
        many, failed = workspace.check(solvent, effective_rule(sql="SELECT * FROM absent", on=["db"]))
        assert not any(verdict.reused_verdict_id for verdict in workspace.recorded())
    assert one.summary == "rule keep was broken: its query found 1 row in db, first id=7, balance=-5, note=NULL"
    assert "found 30 rows" in many.summary
    assert len(many.rows.rows) == 20
    assert many.rows.truncated
    assert len(many.rows.rows[0].cells[2].text) == 200
    assert failed.outcome == pb.OUTCOME_ERRORED
    assert failed.blocking
    assert "absent" in failed.summary


def test_an_expression_sees_statements_and_their_rows(services, app, accounts):
    truths = [
        "[total.inserted_rows, total.updated_rows, total.deleted_rows, total.paths] == [1, 2, 31, 1]",
        "statements.map(s, s.deleted_rows) == [0, 0, 3, 28]",
        "statements[0].tables[0].endsWith('accounts') && size(statements[3].schema_changes) > 0",
        "change.path == 'new'",
    ]
    with closing(CheckedWorkspace(services, app=app, db=accounts)) as workspace:
        workspace.run("touch new")
        workspace.run(sql="INSERT INTO accounts VALUES (99, 1, 'new')")
        workspace.run(sql="UPDATE accounts SET balance = 0 WHERE id < 2")
        workspace.run(sql="DELETE FROM accounts WHERE id < 3")
        workspace.run(sql="DROP TABLE accounts")
        rules = [effective_rule(cel=each, on=["app", "db"]) for each in [*truths, "statement.deleted_rows < 3"]]
        found = workspace.check(*rules, whole=True)
    assert outcomes(found) == ["passed"] * 4 + ["violated"]
    assert found[-1].summary == "rule keep was broken: `DELETE FROM accounts WHERE id < 3` and 1 more ran on db"
