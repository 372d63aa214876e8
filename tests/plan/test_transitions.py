"""A plan's state changes only through `domain/transitions`, which needs no store and no service."""

import ast
from pathlib import Path

import pytest

import takeback_plan
from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.plan_pb2 import Failure, Plan
from takeback_plan.domain.intents import Rollback
from takeback_plan.domain.records import PlanDraft
from takeback_plan.domain.state import ExecutorState
from takeback_plan.domain.transitions import claims, commands, lifecycle
from takeback_shared.errors import NotFoundError

PACKAGE = Path(takeback_plan.__file__).parent
PARTS_OF_A_PLAN = {"public", "executor", "position", "plan"}
CHANGING_METHODS = {"CopyFrom", "MergeFrom", "ClearField", "append", "extend", "remove", "update", "clear", "pop"}


def changed_objects(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                yield node.value
            case ast.Call(func=ast.Attribute(attr=method, value=changed)) if method in CHANGING_METHODS:
                yield changed


def changes_to_a_plan(source):
    names = [ast.unparse(each) for each in changed_objects(ast.parse(source))]
    return [name for name in names if PARTS_OF_A_PLAN & set(name.split("."))]


def test_only_transitions_change_a_plan():
    others = [path for path in PACKAGE.rglob("*.py") if path.parent.name != "transitions"]
    found = {str(path.relative_to(PACKAGE)): changes_to_a_plan(path.read_text()) for path in others}
    assert {name: changes for name, changes in found.items() if changes} == {}


@pytest.mark.parametrize(
    "line", ["tx.plan.executor.dirty = True", "plan.epoch += 1", "public.warnings.append('')", "del plan.public.x[:]"]
)
def test_a_change_elsewhere_would_be_found(line):
    assert changes_to_a_plan(line)


def test_an_intent_that_fails_leaves_the_plan_as_it_stood():
    plan = PlanDraft(Plan(plan_id="p", phase=plan_pb2.PHASE_EXECUTE), ExecutorState(lineage_id="p"), epoch=0, by="me")
    lifecycle.fail(plan, Failure(reason="STEP_FAILED", message="It failed."))
    before = lifecycle.saved_status(plan)

    accepted = commands.start_intent(plan, Rollback(checkpoint_id="c"), "Rolling back.")
    claims.claim(plan)
    assert plan.public.state == plan_pb2.PLAN_STATE_PROCESSING

    commands.fail_intent(plan, NotFoundError("CHECKPOINT_NOT_FOUND", "It is gone."))
    assert lifecycle.saved_status(plan) == before
    assert plan.executor.intent is None
    assert plan.executor.dirty
    assert [(each.event_number, each.error_code) for each in plan.results] == [(accepted.number, "NOT_FOUND")]
