"""Steps that a correction keeps together end up as they would one at a time."""

import logging
import os
import random
from collections import Counter
from contextlib import contextmanager

import grpc
import pytest

from takeback.invariant.v1.verdict_pb2 import CheckDecisionsRequest, ListVerdictsRequest
from takeback.invariant.v1.verdict_pb2_grpc import VerdictServiceStub
from takeback_checkpoint.changes import effects
from takeback_checkpoint.rpc import content
from takeback_checkpoint.store.objects import ObjectStore
from takeback_invariant.cel.evaluator import ExpressionError
from takeback_invariant.checks.expression import check_expression
from takeback_shared.errors import error_for
from tests.support.plans import refused, sh, status, write
from tests.support.sandboxes import walk
from tests.support.sqlite_trace import traced_statements

RULES = [{"name": "keep", "protect": {"globs": ["LICENSE"]}}, {"name": "few", "cel": "total.paths < 50"}]
FILES = {"input": "0\n", "a": "a\n", "d/b": "b\n", ".gitignore": "*.o\n"}


@contextmanager
def counted_calls(caplog):
    calls = Counter()
    caplog.clear()
    with caplog.at_level(logging.DEBUG, "takeback_shared.rpc.interceptor"):
        yield calls
    calls.update(each.fields["method"].rpartition("/")[2] for each in caplog.records if hasattr(each, "fields"))


def lacks_list_effects(*_):
    raise error_for(grpc.StatusCode.UNIMPLEMENTED, "UNIMPLEMENTED", "Method not found!")


def notes(count):
    return [write(f"notes/{number}", f"{number}\n", f"note{number}") for number in range(count)]


def random_script(seed):
    chance = random.Random(seed)
    script = [write("input", "1\n", "first")]
    for number in range(24):
        path = chance.choice(["a", "d/b", "d/c", "d/e/f", f"new{number}"])
        plain = [
            write(path, f"{number}\n"),
            write(path, "same\n"),
            {"read_file": {"path": b".gitignore"}},
            sh(f"echo {number} >> log", reads=["log"]),
            sh(f"echo {number} > z; sleep 0.02; echo {number} > y; chmod 750 y", reads=[]),
            sh(f"rm -f {path}", reads=[]),
            sh(f"mkdir -p made/{number}/in; echo > made/{number}/in/file", reads=[]),
            sh(f"echo {number} > failed; exit 3", reads=[], allow_failure=True),
        ]
        others = [
            sh("cat input >> copy", reads=["input", "copy"]),
            sh("rm -rf made", reads=[]),
            sh(f"echo {number} > built.o", reads=[]),
            sh(f"echo {number} > x; sleep 0.02; touch a", reads=[]),
            sh(f"ln -sf {number} link", reads=[]),
            sh(f"echo '*.{number}' >> .gitignore", reads=[".gitignore"]),
        ]
        script.append({**chance.choice(plain if chance.random() < 0.8 else others), "name": f"step{number}"})
    return script


def workspace_of(plan):
    return plan.api.services.home / "sandbox/workspaces" / plan.id / "sandboxes/app/files"


def state_of(plan):
    """The workspace's entries, and the order of the times of the files that steps wrote."""
    top = workspace_of(plan)
    found = walk(top)
    times = {path: (top / os.fsdecode(path)).stat().st_mtime_ns for path, held in found.items() if held[0] == "file"}
    written = [path for path in times if FILES.get(path.decode(), "").encode() != found[path][2]]
    return found, sorted(written, key=lambda path: (times[path], path))


def account_of(plan):
    """All that the plan shows of its present line, less ids and clock times."""
    checkpoints = {each.checkpoint_id: each for each in plan.checkpoints()}
    listed = plan.api.services.stub(VerdictServiceStub).ListVerdicts(
        ListVerdictsRequest(plan_id=plan.id, page_size=999)
    )
    stored_verdicts = {each.verdict_id for each in listed.verdicts}
    account = []
    for step in plan.steps():
        run = step.run
        own = [checkpoints[each] for each in (run.before_checkpoint_id, run.after_checkpoint_id) if each]
        assert {each.decision_id for each in own} == {step.decision_id}
        assert [each.parent_id for each in own[1:]] == [each.checkpoint_id for each in own[:-1]]
        assert {each.verdict_id for each in run.verdicts} <= stored_verdicts
        assert all(each.to_checkpoint_id == run.after_checkpoint_id for each in run.verdicts)
        account.append(
            {
                "run": (step.name, status(step), bool(run.kept_from), run.exit_code, step.output, run.attempt),
                "paths": [path.rpartition(b"app/")[2] for path in run.changed_paths],
                "checkpoints": [(each.type, each.metadata.extra.diff_path_count) for each in own],
                "verdicts": [(each.invariant, each.outcome) for each in run.verdicts],
                "events": [each.type for each in plan.events() if each.decision_id == step.decision_id],
            }
        )
    return account


def states_after_each_step(plan):
    states = [state_of(plan)]
    for step in reversed(plan.steps()):
        plan.rollback(step.run.after_checkpoint_id or step.run.before_checkpoint_id)
        states.append((state_of(plan), plan.steps()[-1].name))
    return states


@pytest.mark.parametrize(
    ("seed", "strategy"),
    [
        (1, "copy_on_write"),
        pytest.param(2, "git_worktree", marks=pytest.mark.slow),
        pytest.param(3, "git_worktree", marks=pytest.mark.slow),
        pytest.param(4, "copy_on_write", marks=pytest.mark.slow),
    ],
)
def test_a_batch_gives_what_keeping_one_at_a_time_gives(api, caplog, monkeypatch, seed, strategy):
    """The checkpoint service of an older release makes the plan service keep them one at a time."""
    plans = [api.run(*random_script(seed), files=FILES, strategy=strategy, invariants=RULES) for _ in range(2)]
    together, alone = plans
    with counted_calls(caplog) as calls:
        kept = together.correct("first", write("input", "2\n", "again")).kept
    assert calls["MergeCheckpoints"] < len(kept) / 2
    monkeypatch.setattr(content, "first_effects", lacks_list_effects)
    with counted_calls(caplog) as calls:
        alone.correct("first", write("input", "2\n", "again"))
    assert calls["KeepEffects"] == 0
    assert together.standing == alone.standing == "execute complete"
    assert account_of(together) == account_of(alone)
    assert states_after_each_step(together) == states_after_each_step(alone)


def test_more_kept_steps_take_no_more_calls_commits_or_reads_of_trees(own_api, caplog, monkeypatch):
    reads = Counter()
    locate = ObjectStore.locate
    monkeypatch.setattr(ObjectStore, "locate", lambda *given: reads.update(["objects"]) or locate(*given))
    work = []
    for count in (4, 24):
        later = [write(f"{count}/{number}", f"{number}") for number in range(count)]
        plan = own_api.run(write("a", "1", "first"), *later, invariants=RULES[:1])
        own_api.services.restart("checkpoint")
        reads.clear()
        with counted_calls(caplog) as calls, traced_statements(timers=False) as statements:
            assert len(plan.correct("first", write("a", "2"), dry_run=True).kept) == count
            assert len(plan.correct("first", write("a", "2")).kept) == count
        work.append((calls, [statement for statement, _ in statements].count("COMMIT"), reads["objects"]))
    assert work[0] == work[1]
    assert calls["KeepEffects"] == calls["CheckDecisions"] == 1


def test_batches_follow_each_other_in_a_plan_of_submitted_steps(api_on_each_database, caplog, monkeypatch):
    monkeypatch.setattr("takeback_plan.decision.keep_many.RUNS_AT_ONCE", 3)
    plan = api_on_each_database.run(invariants=RULES[:1])
    for step in (write("a", "1", "first"), *notes(7)):
        plan.step(step)
    with counted_calls(caplog) as calls:
        assert len(plan.undo("first", replay=True).kept) == 7
    assert (calls["KeepEffects"], calls["MergeCheckpoints"]) == (2, 1)
    assert plan.standing == "execute waiting input"
    assert plan.files() == {f"notes/{number}": f"{number}\n" for number in range(7)}


def test_batches_are_seldom_tried_while_no_step_can_be_in_one(api, caplog):
    plan = api.run(write("a", "1", "first"), *(write(f"{number}.o", "") for number in range(12)), files=FILES)
    with counted_calls(caplog) as calls:
        assert len(plan.correct("first", write("a", "2")).kept) == 12
    assert calls["KeepEffects"] == 4


def test_a_command_rule_sees_each_kept_step_in_the_workspace(api):
    rule = {"name": "apart", "command": "! { test -e bad && test -e notes/1; }"}
    plan = api.run(write("a", "1", "first"), *notes(3), invariants=[rule])
    plan.correct("first", write("bad", ""))
    assert [status(each) for each in plan.steps()] == ["succeeded", "succeeded", "reverted"]


def test_a_rule_that_fails_at_a_step_of_a_batch_reverts_that_step(api, monkeypatch):
    plan = api.run(write("a", "1", "first"), *notes(5), invariants=RULES)
    last = plan["note4"].decision_id
    third = plan["note2"].decision_id

    def fails_at_the_third(evaluators, changes, effective):
        if changes._request.decision_id == third:
            raise ExpressionError("the expression took too long")
        return check_expression(evaluators, changes, effective)

    monkeypatch.setattr("takeback_invariant.checker.check_expression", fails_at_the_third)
    plan.correct("first", write("a", "2"))
    assert [status(each) for each in plan.steps()] == ["succeeded", "succeeded", "succeeded", "reverted"]
    assert plan.files() == {"a": "2", "notes/0": "0\n", "notes/1": "1\n"}
    assert any("one at a time" in each.message for each in plan.events("progress"))
    never_reached = [each for each in plan.checkpoints() if each.decision_id == last][-1]
    with refused("CHECKPOINT_NOT_FOUND", "never reached"):
        plan.rollback(never_reached.checkpoint_id)
    monkeypatch.undo()
    assert plan.execute() == "execute complete"
    assert len(plan.files()) == 6


def test_a_batch_that_cannot_be_checked_fails_at_a_step_by_name(own_api):
    plan = own_api.run(write("a", "1", "first"), *notes(3), invariants=RULES[:1])
    own_api.services.stop("invariant")
    plan.undo("first", replay=True)
    assert plan.view.error.reason == "CHECK_FAILED"
    assert plan.names([plan.view.error.decision_id]) == ["note0"]
    assert plan.files() == {}


@pytest.mark.slow
@pytest.mark.parametrize("point", ["judged", "written", "recorded"])
def test_the_next_worker_finishes_a_batch_with_the_same_checkpoints(own_api, fork_server, point):
    plan = own_api.run(write("a", "1", "first"), *(sh(f"echo {name} >> log", name, ["log"]) for name in "xyz"))
    last = plan["z"].decision_id
    own_api.services.stop("plan")
    assert fork_server.run_until_fault(
        own_api.services, "plan", f"plan.batch.{point}", lambda: plan.correct("first", write("a", "2"))
    )
    own_api.services.start("plan")
    assert plan.settled() == "execute complete"
    assert plan.files() == {"a": "2", "log": "x\ny\nz\n"}
    assert plan["z"].run.kept_from
    assert len([each for each in plan.checkpoints() if each.decision_id == last]) == 4


def test_only_rules_that_need_no_workspace_are_checked_together_and_for_one_plan(api):
    check = api.services.stub(VerdictServiceStub).CheckDecisions
    rule = {"invariant": {"name": "tests", "command": "true"}, "resources": ["local/app"]}
    with refused("INVALID_CHECK", "needs a workspace"):
        check(CheckDecisionsRequest(invariants=[rule]))
    with refused("INVALID_CHECK", "one plan"):
        check(CheckDecisionsRequest())


def test_wide_steps_are_kept_alone_and_large_answers_come_in_parts(api, caplog, monkeypatch):
    monkeypatch.setattr(effects, "_ENOUGH_BYTES", 500)
    wide = sh("seq 201 | xargs touch", "wide", reads=[])
    plan = api.run(write("a", "1", "first"), *notes(6), wide, write("y", ""), write("z", ""))
    expected = plan.files() | {"a": "2"}
    assert len(plan.correct("first", write("a", "2"), dry_run=True).kept) == 9
    with counted_calls(caplog) as calls:
        assert len(plan.correct("first", write("a", "2")).kept) == 9
    assert calls["ListEffects"] > 2
    assert plan["wide"].run.changed_path_count == 201
    assert plan.files() == expected
